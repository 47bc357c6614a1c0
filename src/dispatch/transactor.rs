//! Transactions under one name, whose every wait has an end.
//!
//! The coordinator answers a commit before it has written the markers, and until then turns that
//! producer's next transaction away. So two producers can take turns. No transaction begins before
//! the last has been committed, which keeps their order.
//!
//! Fencing holds as it does for one producer, because they are fenced in order and the first takes
//! the first turn: once it has committed, any rival has yet to fence both before it reads the state.
//!
//! Records go out a window at a time, each once the last has been answered. librdkafka keeps one
//! request in flight for a partition anyway, and spins for as long as records wait behind it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rdkafka::{
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    producer::Producer as _,
};
use rowcall_change::{Error, Result};

use super::{
    Cluster, TopicReport,
    cluster::{Complaints, Detached, PATIENCE},
    producer::{Producer, Record},
    window::{self, Window},
};
use crate::engine::SizeLimits;

const TRANSACTION_TIMEOUT_MS: &str = "60000";
/// How often a wait looks up to see whether it is still wanted.
const SLICE: Duration = Duration::from_millis(250);
/// What librdkafka holds for a record beside its key and value, headers included.
const RECORD_OVERHEAD: usize = 256;

/// How many producers of one source take turns.
pub(super) const TURNS: usize = 2;

pub(super) struct Transactor {
    cluster: Cluster,
    /// The first has the turn.
    producers: Vec<Detached<Producer>>,
    /// By then the broker has aborted the transaction by itself.
    longest_wait: Duration,
    window: Window,
    /// Set by another thread to end any wait.
    pub abandoned: Arc<AtomicBool>,
}

impl Transactor {
    /// Fences every earlier producer with one of these ids, and ends its open transaction.
    pub fn fence(cluster: &Cluster, ids: &[String], topics: &TopicReport) -> Result<Self> {
        let is_compressed = ["compression.type", "compression.codec"]
            .iter()
            .all(|name| cluster.property(name).is_none_or(|codec| !codec.eq_ignore_ascii_case("none")));
        let defaults = [
            ("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS),
            ("compression.type", "lz4"),
            // Nothing waits this out: a full window and a commit both flush.
            ("linger.ms", "100"),
            ("batch.num.messages", "100000"),
            // A compressor reads the values where they lie, which saves a window's worth of memory.
            // Without one, TLS would make a record of each.
            ("message.copy.max.bytes", if is_compressed { "0" } else { "65535" }),
        ];
        let (batch_size, largest) =
            (topics.batch_size().min(window::LARGEST).to_string(), SizeLimits::MOST.to_string());
        let queue_kbytes = (SizeLimits::MOST / 1024).to_string();
        let producer = |id: &String| {
            let fixed = [
                ("transactional.id", id.as_str()),
                ("partitioner", "murmur2_random"),
                ("delivery.report.only.error", "true"),
                ("batch.size", &batch_size),
                ("message.max.bytes", &largest),
                ("queue.buffering.max.kbytes", &queue_kbytes),
            ];
            Producer::new(cluster, &cluster.settings(&defaults, &fixed)).map(Detached::new)
        };
        let producers: Vec<_> = ids.iter().map(producer).collect::<Result<_>>()?;
        for producer in producers.iter().map(|producer| producer.client()) {
            // With no connection up, looking for the coordinator would wait for a 500 ms timer. The
            // first answer closes the bootstrap connection; the second comes over one that stays.
            let ask = || producer.client().fetch_metadata(Some(&cluster.requests_topic()), PATIENCE);
            ask().and_then(|_| ask()).and_then(|_| producer.init_transactions(PATIENCE)).map_err(
                |error| cluster.failure("starting a transactional producer", &error, producer.context()),
            )?;
        }
        let timeout_ms = cluster.property("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS);
        Ok(Self {
            cluster: cluster.clone(),
            producers,
            longest_wait: Duration::from_millis(timeout_ms.parse().unwrap_or(0)) + Duration::from_secs(1),
            window: Window::new(topics.partitions),
            abandoned: Arc::default(),
        })
    }

    fn client(&self) -> &impl rdkafka::producer::Producer<Complaints> {
        self.producers[0].client()
    }

    fn failure(&self, doing: &str, error: &KafkaError) -> Error {
        self.cluster.failure(doing, error, self.client().context())
    }

    pub fn begin(&self) -> Result<()> {
        self.client().begin_transaction().map_err(|error| self.failure("beginning a transaction", &error))
    }

    pub fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let size = RECORD_OVERHEAD + record.key.len() + record.value.bytes().map_or(0, <[u8]>::len);
        if self.window.lacks_room_for(size) {
            self.flush()?;
        }
        self.window.add(size);
        self.producers[0].send(record).map_err(|error| self.failure("sending a record", &error))
    }

    /// Waits until the brokers have answered for every record sent.
    pub fn flush(&mut self) -> Result<()> {
        if !self.window.clear() {
            return Ok(());
        }
        self.persist("sending records", |producer| producer.flush(SLICE))
    }

    /// An error leaves the outcome unknown: only the state topic can tell.
    pub fn commit(&mut self) -> Result<()> {
        self.flush()?;
        let began = Instant::now();
        self.persist("committing a transaction", |producer| producer.client().commit_transaction(SLICE))?;
        self.window.committed(began.elapsed());
        self.producers.rotate_left(1);
        Ok(())
    }

    /// Spares consumers the wait for the transaction's timeout, if the broker can be reached.
    pub fn try_to_abort(&self) {
        drop(self.client().abort_transaction(SLICE));
    }

    fn persist(&mut self, doing: &str, attempt: impl Fn(&mut Producer) -> KafkaResult<()>) -> Result<()> {
        let until = Instant::now() + self.longest_wait;
        loop {
            let Err(error) = attempt(&mut self.producers[0]) else { return Ok(()) };
            let may_pass = match &error {
                KafkaError::Transaction(error) => error.is_retriable(),
                other => other.rdkafka_error_code() == Some(Code::OperationTimedOut),
            };
            if !may_pass || Instant::now() > until || self.abandoned.load(Relaxed) {
                return Err(self.failure(doing, &error));
            }
        }
    }
}
