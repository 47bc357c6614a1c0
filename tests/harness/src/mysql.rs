//! A throwaway MySQL or MariaDB server, whose binary log is ready to be read.
//!
//! The harness itself is root, through a Unix socket in a private directory. URLs are those of a user
//! who has only the grants that rowcall asks for.

use std::{
    path::PathBuf,
    process::Command,
    sync::{LazyLock, Mutex},
};

use nix::unistd::Uid;

use crate::{
    Authority, Identity, MysqlClient, MysqlError, Output, Port, Process, Sandbox, Signal, install,
    mysql_client::Row, unique,
};

const OPTIONS: &str = "--bind-address=127.0.0.1 --skip-name-resolve --log-bin=binlog --relay-log=relay \
    --binlog-format=ROW --binlog-row-metadata=FULL --default-time-zone=+00:00 --character-set-server=utf8mb4 \
    --max-allowed-packet=256M --max-connections=500 --performance-schema=OFF --innodb-doublewrite=OFF \
    --innodb-use-native-aio=OFF --innodb-buffer-pool-load-at-startup=OFF";
/// Tests crash the server, never the machine, so what has been written need not be synced.
const UNSYNCED: &str = "--innodb-flush-log-at-trx-commit=2 --sync-binlog=0";
const OF_MYSQL: &str = "--gtid-mode=ON --enforce-gtid-consistency=ON --mysqlx=OFF --innodb-flush-method=nosync \
    --innodb-redo-log-capacity=32M";
const OF_MARIADB: &str = "--log-slave-updates --innodb-log-file-size=16M --debug-no-sync";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Mysql,
    Mariadb,
}

/// Options for a server of one's own.
#[derive(Clone, Debug)]
pub struct MysqlBuilder {
    flavour: Flavour,
    options: Vec<String>,
}

impl MysqlBuilder {
    /// An option of the server, such as `--max-binlog-size=4096`. Later ones win.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.into());
        self
    }

    /// Offers TLS as `identity`, and trusts the client certificates of `clients`.
    pub fn tls(mut self, identity: &Identity, clients: &Authority) -> Self {
        let files = [("cert", &*identity.certificate), ("key", &identity.key), ("ca", clients.certificate())];
        self.options.extend(files.map(|(name, path)| format!("--ssl-{name}={}", path.display())));
        self
    }

    pub fn start(self) -> Mysql {
        let version = std::env::var("ROWCALL_TEST_MYSQL").ok().filter(|version| !version.is_empty());
        let (component, home) = match self.flavour {
            Flavour::Mysql => ("mysql", format!("mysql-{}", version.as_deref().unwrap_or("default"))),
            Flavour::Mariadb => ("mariadb", "mariadb".into()),
        };
        let (home, sandbox) = (install(&[component]).join(home), Sandbox::new(component));
        Output::of(Command::new("cp").arg("-r").arg(home.join("blank")).arg(sandbox.path().join("data")))
            .success();
        let server = Mysql { process: Mutex::default(), options: self, home, port: Port::reserve(), sandbox };
        server.start_again();
        server.existing_database("mysql").execute(&format!(
            "set sql_log_bin = 0; create user rowcall identified by '{}';
             grant select, replication slave, replication client on *.* to rowcall",
            Mysql::PASSWORD
        ));
        server
    }
}

/// A running server, removed when dropped.
#[derive(Debug)]
pub struct Mysql {
    process: Mutex<Option<Process>>,
    options: MysqlBuilder,
    home: PathBuf,
    port: Port,
    sandbox: Sandbox,
}

impl Mysql {
    /// The password of the user `rowcall`.
    pub const PASSWORD: &str = "harness-s3cret";

    /// This process's one server of that flavour, started on first use. A test that stops the server,
    /// changes its global settings or purges its log needs one of its own.
    pub fn shared(flavour: Flavour) -> &'static Self {
        static MYSQL: LazyLock<Mysql> = LazyLock::new(|| Mysql::builder(Flavour::Mysql).start());
        static MARIADB: LazyLock<Mysql> = LazyLock::new(|| Mysql::builder(Flavour::Mariadb).start());
        if flavour == Flavour::Mysql { &MYSQL } else { &MARIADB }
    }

    pub fn builder(flavour: Flavour) -> MysqlBuilder {
        MysqlBuilder { flavour, options: Vec::new() }
    }

    pub fn flavour(&self) -> Flavour {
        self.options.flavour
    }

    /// A fresh, empty database.
    pub fn database(&self) -> MysqlDatabase {
        let name = unique("db_");
        self.existing_database("mysql").execute(&format!("create database {name}"));
        self.existing_database(&name)
    }

    /// A database that is there already: `mysql`, say, or one that a replica has copied.
    pub fn existing_database(&self, name: &str) -> MysqlDatabase {
        MysqlDatabase { name: name.into(), address: self.address(), socket: self.socket() }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn socket(&self) -> PathBuf {
        self.sandbox.path().join("socket")
    }

    pub fn data_directory(&self) -> PathBuf {
        self.sandbox.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("a started server").pid()
    }

    /// Returns once the server is down. After SIGKILL, the next start recovers from a crash.
    #[track_caller]
    pub fn stop(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("a started server").end_with(signal);
    }

    /// Starts a stopped server, on the same port, and waits until it answers.
    pub fn start_again(&self) {
        let (program, base, own) = match self.flavour() {
            Flavour::Mysql => ("bin/mysqld", self.home.clone(), OF_MYSQL),
            Flavour::Mariadb => ("usr/sbin/mariadbd", self.home.join("usr"), OF_MARIADB),
        };
        // A killed MySQL leaves this, and refuses to start if another process has taken the id in it.
        drop(std::fs::remove_file(self.socket().with_extension("lock")));
        let mut command = Command::new(self.home.join(program));
        command.env("LD_LIBRARY_PATH", self.home.join("libraries")).arg("--no-defaults");
        let paths = [("basedir", base), ("datadir", self.data_directory()), ("socket", self.socket())];
        command.args(paths.map(|(name, path)| format!("--{name}={}", path.display())));
        command.args(["port", "server-id"].map(|name| format!("--{name}={}", self.port())));
        command.env("TMPDIR", self.sandbox.path()).args(Uid::effective().is_root().then_some("--user=root"));
        command.args([OPTIONS, UNSYNCED, own].iter().flat_map(|options| options.split_whitespace()));
        let process = self.sandbox.spawn(command.args(&self.options.options), Signal::SIGKILL);
        let database = self.existing_database("mysql");
        process.wait_until("the server to answer", || database.try_client().is_ok());
        *self.process.lock().unwrap() = Some(process);
    }

    /// Makes this a replica of `primary`, by GTID.
    pub fn follow(&self, primary: &Self) {
        let (port, password) = (primary.port(), Self::PASSWORD);
        self.existing_database("mysql").execute(&match self.flavour() {
            Flavour::Mysql => format!(
                "change replication source to source_host = '127.0.0.1', source_port = {port}, source_user = 'rowcall',
                 source_password = '{password}', source_auto_position = 1, source_ssl = 1; start replica"
            ),
            Flavour::Mariadb => format!(
                "set global gtid_slave_pos = @@gtid_binlog_pos;
                 change master to master_host = '127.0.0.1', master_port = {port}, master_user = 'rowcall',
                 master_password = '{password}', master_use_gtid = slave_pos; start replica"
            ),
        });
    }

    /// Waits until this replica has all that `primary` has, and makes it a primary.
    pub fn promote_after(&self, primary: &Self) {
        let (position, wait) = match self.flavour() {
            Flavour::Mysql => ("gtid_executed", "wait_for_executed_gtid_set"),
            Flavour::Mariadb => ("gtid_binlog_pos", "master_gtid_wait"),
        };
        let position = primary.existing_database("mysql").value(&format!("select @@global.{position}"));
        let promotion = format!("select {wait}('{position}', 120); stop replica; reset replica all");
        assert_eq!(self.existing_database("mysql").value(&promotion), "0", "the replica has not caught up");
    }
}

/// Each call that takes SQL uses a new connection, as root, so it works across restarts.
#[derive(Clone, Debug)]
pub struct MysqlDatabase {
    name: String,
    address: String,
    socket: PathBuf,
}

impl MysqlDatabase {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn url(&self) -> String {
        self.url_through(&self.address)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("mysql://{user}:{password}@{}/{}", self.address, self.name)
    }

    /// Through another `host:port`, such as a [`crate::Proxy`]'s.
    pub fn url_through(&self, address: &str) -> String {
        format!("mysql://rowcall:{}@{address}/{}", Mysql::PASSWORD, self.name)
    }

    /// A lasting connection, for transactions and session settings.
    #[track_caller]
    pub fn client(&self) -> MysqlClient {
        self.try_client().expect("a connection to the server")
    }

    pub fn try_client(&self) -> Result<MysqlClient, MysqlError> {
        MysqlClient::connect(&self.socket, &self.name)
    }

    /// Runs statements, each a transaction unless they say otherwise.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Row> {
        self.client().rows(sql)
    }

    /// The first column of each row, as text; null is empty.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        self.rows(sql)
            .into_iter()
            .filter_map(|row| row.into_iter().next())
            .map(Option::unwrap_or_default)
            .collect()
    }

    /// The one value that the statements give, as text.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let [value] = self.column(sql).try_into().unwrap_or_else(|values| panic!("{values:?} from: {sql}"));
        value
    }
}
