//! Debezium's connectors on one Kafka Connect worker, tuned in its favour.
//!
//! The worker outlives its connectors, so its start is not timed and later runs find it compiled.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use rowcall_harness::{Port, Postgres, Process, Sandbox, Signal, install, unique};
use serde_json::{Map, Value};

use crate::{
    backlog::{Backlog, Firing},
    bench::Bench,
    drain::Drain,
    report::Figures,
};

type Settings = &'static [(&'static str, &'static str)];

/// The heap that Kafka's own start script gives a worker, with the collector that wastes least CPU.
const JVM: &[&str] = &["-Xms256m", "-Xmx2g", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-Djava.io.tmpdir=."];

const WORKER: &str = "
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
config.storage.replication.factor=1
offset.storage.replication.factor=1
offset.storage.partitions=1
status.storage.replication.factor=1
status.storage.partitions=1
plugin.discovery=service_load
";

const CONNECTOR: Settings = &[
    ("connector.class", "io.debezium.connector.postgresql.PostgresConnector"),
    ("plugin.name", "pgoutput"),
    ("database.hostname", "127.0.0.1"),
    ("database.user", "postgres"),
    ("database.password", Postgres::PASSWORD),
    ("database.sslmode", "disable"),
    ("publication.name", Backlog::PUBLICATION),
    ("publication.autocreate.mode", "disabled"),
];

const COMMON: Settings = &[
    ("snapshot.mode", "no_data"),
    // Optional work that a user in search of speed would turn off.
    ("extended.headers.enabled", "false"),
    ("statistics.metrics.enabled", "false"),
];

pub const FOR_THROUGHPUT: Settings = &[
    ("max.batch.size", "8192"),
    ("max.queue.size", "32768"),
    ("poll.interval.ms", "10"),
    ("producer.override.batch.size", "1000000"),
    ("producer.override.linger.ms", "50"),
    ("producer.override.compression.type", "lz4"),
];

pub const FOR_LATENCY: Settings = &[("poll.interval.ms", "1"), ("producer.override.linger.ms", "0")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    AtLeastOnce,
    ExactlyOnce,
}

impl Delivery {
    pub const BOTH: [Self; 2] = [Self::AtLeastOnce, Self::ExactlyOnce];

    /// Those that the options ask for.
    pub fn chosen(bench: &Bench) -> impl Iterator<Item = Self> {
        Self::BOTH.into_iter().filter(|_| !bench.options.no_peer)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::AtLeastOnce => "Debezium, at least once",
            Self::ExactlyOnce => "Debezium, exactly once",
        }
    }
}

pub struct Worker {
    pub process: Process,
    delivery: Delivery,
    port: Port,
}

impl Worker {
    pub fn start(bench: &Bench, delivery: Delivery) -> Self {
        let (tools, sandbox, port) = (install(&["debezium"]), Sandbox::new("connect"), Port::reserve());
        let (group, brokers, address) = (unique("connect-"), bench.kafka.brokers(), port.address());
        let support = if delivery == Delivery::ExactlyOnce { "enabled" } else { "disabled" };
        let storage =
            ["config", "offset", "status"].map(|kind| format!("{kind}.storage.topic={group}-{kind}\n"));
        let properties = format!(
            "{WORKER}{}bootstrap.servers={brokers}\ngroup.id={group}\nlisteners=http://{address}\n\
             exactly.once.source.support={support}\nplugin.path={}\n",
            storage.concat(),
            tools.join("plugins").display()
        );
        let mut java = Command::new(tools.join("bin/java"));
        java.current_dir(sandbox.path()).args(JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        java.arg("-cp").arg(tools.join("connect/*")).arg("org.apache.kafka.connect.cli.ConnectDistributed");
        java.arg(sandbox.write("worker.properties", properties));
        let worker = Self { process: sandbox.spawn(&mut java, Signal::SIGKILL), delivery, port };
        worker.process.wait_until("Kafka Connect to start", || worker.call("GET /health", "").is_ok());
        worker
    }

    /// Reads a backlog from a slot that was made before it.
    pub fn drain(&self, bench: &Bench, backlog: &Backlog, slot: &str) -> Figures {
        let (changes, expected) = (backlog.changes(), backlog.expected(Firing::Every));
        let drain = Drain::new(bench, &create_topic(bench, slot));
        self.connect(bench, backlog, slot, FOR_THROUGHPUT);
        let figures = drain.time(&self.process, changes, expected);
        self.call(&format!("DELETE /connectors/{slot}"), "").expect("the connector to go");
        figures
    }

    /// Starts a connector, which takes its name and its topic's from the slot.
    pub fn connect(&self, bench: &Bench, backlog: &Backlog, slot: &str, tuning: Settings) {
        let port = bench.postgres.port().to_string();
        let own =
            [("database.port", &*port), ("database.dbname", backlog.database.name()), ("slot.name", slot)];
        self.configure(slot, &[CONNECTOR, tuning, &own].concat());
    }

    /// Starts a connector of any kind, whose topics begin with its name.
    pub fn configure(&self, name: &str, settings: &[(&str, &str)]) {
        let support = if self.delivery == Delivery::ExactlyOnce { "required" } else { "requested" };
        let own = [("topic.prefix", name), ("exactly.once.support", support)];
        let settings = settings.iter().chain(COMMON).chain(&own);
        let config: Map<_, _> = settings.map(|&(name, value)| (name.into(), value.into())).collect();
        let request = format!("PUT /connectors/{name}/config");
        self.call(&request, &Value::from(config).to_string()).expect("a connector");
    }

    pub fn call(&self, request: &str, body: &str) -> anyhow::Result<()> {
        let mut stream = TcpStream::connect(self.port.address())?;
        let head = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{request} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        anyhow::ensure!(response.starts_with("HTTP/1.1 2"), "{response}");
        Ok(())
    }
}

/// The topic of the connector that reads `slot`, with as many partitions as rowcall's.
pub fn create_topic(bench: &Bench, slot: &str) -> String {
    let topic = format!("{slot}.public.orders0");
    bench.kafka.create_topic(&topic, bench.options.partitions, &[]);
    topic
}
