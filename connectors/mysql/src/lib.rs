//! MySQL and MariaDB as sources: the binary log, or tables that are polled.
//!
//! `url` says where the server is and `client` talks to it. `server` and `catalog` are what it says
//! of itself, and `setup` compares that with the watches. `history` decides whether a checkpoint
//! belongs to its log, `binlog` turns that log into changes, and `table` reads rows as they are now.

mod binlog;
mod bookmark;
mod catalog;
mod client;
mod gtid;
mod history;
mod server;
mod setup;
mod source;
mod sql;
mod standpoint;
mod table;
mod url;
mod values;
mod wire;
mod writers;

use std::rc::Rc;

use rowcall_change::{Connector, Problem};
use secrecy::SecretString;

/// One source, as the configuration gives it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// With `source`, names the lock that shows a reader to be attached.
    pub installation: String,
    pub source: String,
    pub url: SecretString,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    /// Schema (if given), table and column.
    pub exclude_columns: Vec<(Option<String>, String, String)>,
    /// Schema (if given) and table.
    pub accept_unlogged_cascades: Vec<(Option<String>, String)>,
}

/// The reader of the binary log. Checks the URL, without connecting.
pub fn connector(settings: Settings) -> Result<Box<dyn Connector>, Problem> {
    Ok(Box::new(source::Source::new(settings)?))
}

/// The same server, for polling. Checks the URL, without connecting.
pub fn database(settings: Settings) -> Result<Rc<dyn rowcall_poll::Database>, Problem> {
    Ok(Rc::new(url::Address::new(&settings)?))
}
