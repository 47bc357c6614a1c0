//! A throwaway Postgres server, ready for logical replication.
//!
//! Every connection needs a SCRAM password, except the superuser's through the Unix socket, which
//! lies in a private directory and is how the harness itself gets in.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex},
};

use nix::unistd::{Uid, User};

use crate::{
    Authority, Database, Identity, Output, Port, Process, Sandbox, Signal, eventually,
    tools::postgres_programs, unique,
};

const SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", "127.0.0.1"),
    ("wal_level", "logical"),
    ("max_connections", "300"),
    ("max_wal_senders", "100"),
    ("max_replication_slots", "300"),
    ("password_encryption", "scram-sha-256"),
    ("timezone", "UTC"),
    // Tests crash the server, never the machine.
    ("fsync", "off"),
];

/// [`Postgres::PASSWORD`] hashed in 2 rounds: the usual 4,096 slow each login of a debug build.
const QUICK_VERIFIER: &str = "SCRAM-SHA-256$2:cm93Y2FsbC1oYXJuZXNz$\
    GImGxBYDgIB1M8QCUBXc0jZPH5wOODPCiC829XrVtx8=:PMqftaQoX7BRcObqKyVi/RMbT7xfBgTBwNgjKTGsfzo=";

const ACCESS_RULES: &str = "\
local all,replication postgres trust
local all,replication all scram-sha-256
host all,replication all 127.0.0.1/32 scram-sha-256
";

/// Options for a server of one's own.
#[derive(Clone, Debug, Default)]
pub struct PostgresBuilder {
    version: Option<u32>,
    settings: Vec<(String, String)>,
    access_rules: String,
    /// Name and content of files that the settings refer to.
    files: Vec<(&'static str, Vec<u8>)>,
}

impl PostgresBuilder {
    /// A major version, whatever `ROWCALL_TEST_POSTGRES` says.
    pub fn version(mut self, major: u32) -> Self {
        self.version = Some(major);
        self
    }

    /// A line of `postgresql.conf`. Later ones win.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// A line of `pg_hba.conf`, ahead of the harness's own.
    pub fn access_rule(mut self, line: &str) -> Self {
        self.access_rules += &format!("{line}\n");
        self
    }

    /// Offers TLS as `identity`, and trusts the client certificates of `clients`.
    pub fn tls(mut self, identity: &Identity, clients: &Authority) -> Self {
        let files = [
            ("server.crt", &*identity.certificate),
            ("server.key", &identity.key),
            ("root.crt", clients.certificate()),
        ];
        self.files.extend(files.map(|(name, path)| (name, fs::read(path).expect("a certificate"))));
        self.setting("ssl", "on").setting("ssl_ca_file", "root.crt")
    }

    pub fn start(self) -> Postgres {
        let server = Postgres::empty(self);
        let password = server.sandbox.path().join("password");
        write_private(&password, QUICK_VERIFIER.as_bytes());
        let mut initdb = server.server_program("initdb");
        initdb.args([
            "--no-sync",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C",
            "--auth=scram-sha-256",
        ]);
        Output::of(initdb.arg("--pwfile").arg(password)).success();
        write_private(&server.data_directory().join("pg_hba.conf"), server.access_rules().as_bytes());
        for (name, content) in &server.options.files {
            write_private(&server.data_directory().join(name), content);
        }
        server.configure();
        server.start_again();
        server
    }
}

/// A running server, removed when dropped.
#[derive(Debug)]
pub struct Postgres {
    process: Mutex<Option<Process>>,
    options: PostgresBuilder,
    programs: PathBuf,
    port: Port,
    sandbox: Sandbox,
}

impl Postgres {
    /// The password of the superuser `postgres`.
    pub const PASSWORD: &str = "harness-s3cret";

    /// The one server of this process, started on first use. A test that stops the server, changes
    /// its settings or holds a write transaction open for long (which holds up everybody's slot
    /// creation) needs one of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A server of one's own.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    /// A fresh, empty database.
    pub fn database(&self) -> Database {
        let name = unique("db_");
        self.existing_database("postgres").execute(&format!("create database {name}"));
        self.existing_database(&name)
    }

    /// A database that is there already: `postgres`, say, or one that a standby has copied.
    pub fn existing_database(&self, name: &str) -> Database {
        Database::new(name, self.port(), self.socket_directory())
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn socket_directory(&self) -> &Path {
        self.sandbox.path()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.sandbox.path().join("data")
    }

    pub fn major_version(&self) -> u32 {
        let version = fs::read_to_string(self.data_directory().join("PG_VERSION")).expect("a data directory");
        version.trim().parse().expect("a major version")
    }

    /// The postmaster's.
    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("a started server").pid()
    }

    /// The log since the last start.
    pub fn log(&self) -> String {
        self.process.lock().unwrap().as_ref().map(Process::log).unwrap_or_default()
    }

    /// `psql`, `pgbench`, `pg_recvlogical` and so on, set to reach this server as the superuser.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port().to_string());
        command.env("PGUSER", "postgres").env("PGPASSWORD", Self::PASSWORD);
        command
    }

    /// Like `pg_ctl stop -m fast`; returns once the server is down.
    #[track_caller]
    pub fn stop_fast(&self) {
        self.stop(Signal::SIGINT);
    }

    /// Like `pg_ctl stop -m immediate`: the next start recovers from a crash.
    #[track_caller]
    pub fn stop_immediate(&self) {
        self.stop(Signal::SIGQUIT);
    }

    /// Starts a stopped server, on the same port, and waits until it answers.
    pub fn start_again(&self) {
        // SIGQUIT, unlike SIGKILL, lets it remove its shared memory.
        let process = self.sandbox.spawn(&mut self.server_program("postgres"), Signal::SIGQUIT);
        let database = self.existing_database("postgres");
        process.wait_until("Postgres to answer", || database.try_execute("select").is_ok());
        *self.process.lock().unwrap() = Some(process);
    }

    pub fn restart(&self) {
        self.stop_fast();
        self.start_again();
    }

    /// A streaming standby, made from a base backup, with this server's settings and then these.
    /// It follows through a physical slot called `slot`, and can synchronise logical slots.
    pub fn standby(&self, slot: &str, settings: &[(&str, &str)]) -> Self {
        let upstream = format!(
            "host=127.0.0.1 port={} user=postgres password={} dbname=postgres",
            self.port(),
            Self::PASSWORD
        );
        let following = [("primary_conninfo", &*upstream), ("primary_slot_name", slot)];
        let standby = self.copy(&["--create-slot", "--slot", slot], &[&following, settings].concat());
        write_private(&standby.data_directory().join("standby.signal"), b"");
        standby.start_again();
        standby
    }

    /// Waits until this standby has replayed all that `primary` has written.
    pub fn catch_up_with(&self, primary: &Self) {
        // Any other database may not have been replayed yet.
        let end = primary.existing_database("postgres").value("select pg_current_wal_lsn()");
        let has_replayed = format!("select pg_last_wal_replay_lsn() >= '{end}'");
        eventually("the standby to catch up", || {
            self.existing_database("postgres").value(&has_replayed) == "t"
        });
    }

    /// An independent server with what this one holds now, as if restored from a backup: the same
    /// system identifier and timeline, and no slots.
    pub fn restored_copy(&self) -> Self {
        let copy = self.copy(&[], &[]);
        copy.start_again();
        copy
    }

    /// Makes a standby a primary.
    pub fn promote(&self) {
        assert_eq!(self.existing_database("postgres").value("select pg_promote(true, 120)"), "t");
    }

    fn empty(options: PostgresBuilder) -> Self {
        let sandbox = Sandbox::new("postgres");
        hand_over(sandbox.path());
        let programs = postgres_programs(options.version);
        Self { process: Mutex::default(), options, programs, port: Port::reserve(), sandbox }
    }

    fn copy(&self, arguments: &[&str], settings: &[(&str, &str)]) -> Self {
        let options =
            settings.iter().fold(self.options.clone(), |options, (name, value)| options.setting(name, value));
        let copy = Self::empty(options);
        let mut backup = self.server_program("pg_basebackup");
        backup
            .env("PGHOST", self.socket_directory())
            .args(["--no-sync", "--checkpoint=fast"])
            .args(arguments);
        Output::of(backup.arg("--pgdata").arg(copy.data_directory())).success();
        copy.configure();
        copy
    }

    fn access_rules(&self) -> String {
        format!("{}{ACCESS_RULES}", self.options.access_rules)
    }

    fn configure(&self) {
        let (port, sockets) = (self.port().to_string(), self.socket_directory().to_string_lossy());
        let own = [("port", &*port), ("unix_socket_directories", &*sockets)];
        let chosen = self.options.settings.iter().map(|(name, value)| (&**name, &**value));
        let settings = SETTINGS.iter().copied().chain(own).chain(chosen);
        let text: String =
            settings.map(|(name, value)| format!("{name} = '{}'\n", value.replace('\'', "''"))).collect();
        write_private(&self.data_directory().join("postgresql.conf"), text.as_bytes());
    }

    fn server_program(&self, name: &str) -> Command {
        let mut command = self.program(name);
        command.env("PGDATA", self.data_directory()).env("LC_ALL", "C").current_dir(self.sandbox.path());
        if let Some(user) = stand_in_for_root() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    #[track_caller]
    fn stop(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("a started server").end_with(signal);
    }
}

/// Postgres refuses to run as root.
fn stand_in_for_root() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").ok().flatten().expect("the user nobody"))
}

fn hand_over(path: &Path) {
    if let Some(user) = stand_in_for_root() {
        nix::unistd::chown(path, Some(user.uid), Some(user.gid)).expect("root may change owners");
    }
}

fn write_private(path: &Path, content: &[u8]) {
    fs::write(path, content).expect("writing a server's file");
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).expect("our own file");
    hand_over(path);
}
