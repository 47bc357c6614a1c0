//! A thin Postgres client, for SQL and for replication alike.
//!
//! A session has no background task, so dropping it closes it. No call waits without a deadline.

mod dial;
mod failure;
mod inbox;
mod login;
mod parameter;
pub mod pipeline;
mod select;
mod session;
mod window;

pub use dial::Transport;
pub use failure::{Failure, ServerError};
pub use inbox::{Inbox, frame};
pub use postgres_protocol::escape::escape_literal as literal;
pub use session::{Mode, Session};
