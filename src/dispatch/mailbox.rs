//! The requests topic: what commands ask of a source's owner, and each source's marker.
//!
//! Keys are `<source>/<name>`. The owner removes a request in the transaction that holds its
//! effects. The marker says that the source has state, so losing the state topic is noticed.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
    message::BorrowedMessage,
};
use rowcall_change::Result;

use super::{
    Cluster, Extent, Reader, TopicReport,
    cluster::{Complaints, Detached},
    reader::{assignment, consumer},
    state_log::{decode, parse},
    transactor::Transactor,
    writer::send_versioned,
};
use crate::engine::{Request, Task, random_name};

const MARKER: &str = "marker";

/// What the requests topic holds for one source.
#[derive(Debug, Default)]
pub struct Mailbox {
    pub has_marker: bool,
    /// By key.
    pub requests: BTreeMap<String, Request>,
    /// The keys of the tasks that wait.
    pub tasks: HashSet<String>,
    end: i64,
}

impl Mailbox {
    pub fn marker_key(source: &str) -> String {
        format!("{source}/{MARKER}")
    }

    pub fn read(reader: &Reader, source: &str) -> Result<Self> {
        let topic = reader.cluster.requests_topic();
        if reader.layout(&topic)?.is_none() {
            return Ok(Self::default());
        }
        let mut mailbox = Self { end: reader.end(&topic, 0, Extent::Stable)?, ..Self::default() };
        reader.read(&topic, 0, 0..mailbox.end, |record| {
            let Some((key, name)) = addressed_to(source, record) else { return Ok(()) };
            if name == MARKER {
                mailbox.has_marker = record.payload().is_some();
                return Ok(());
            }
            match request(record)? {
                Some(Request::Task(_)) => drop(mailbox.tasks.insert(key.to_owned())),
                Some(request) => drop(mailbox.requests.insert(key.to_owned(), request)),
                None => drop((mailbox.requests.remove(key), mailbox.tasks.remove(key))),
            }
            Ok(())
        })?;
        Ok(mailbox)
    }
}

/// The record's key and its last part, if it is about this source.
fn addressed_to<'a>(source: &str, record: &'a BorrowedMessage<'_>) -> Option<(&'a str, &'a str)> {
    let key = std::str::from_utf8(record.key()?).ok()?;
    Some((key, key.strip_prefix(source)?.strip_prefix('/')?))
}

fn request(record: &BorrowedMessage<'_>) -> Result<Option<Request>> {
    record.payload().map(|value| parse(record.topic(), decode(record.topic(), value)?)).transpose()
}

/// One source's tasks, as they come.
pub struct RequestFeed {
    source: String,
    /// Tells which of the tasks before its end have been carried out, perhaps under a lost state.
    mailbox: Mailbox,
    consumer: Detached<BaseConsumer<Complaints>>,
}

impl RequestFeed {
    pub fn open(cluster: &Cluster, source: &str, mailbox: Mailbox, offset: i64) -> Result<Self> {
        let consumer = consumer(cluster, "read_committed", "500")?;
        // An offset past the end is from a topic that has since been made anew.
        let offset = if offset > mailbox.end { 0 } else { offset };
        let assigned = consumer.assign(&assignment(&cluster.requests_topic(), 0, offset));
        assigned.map_err(|error| cluster.failure("following the requests", &error, consumer.context()))?;
        Ok(Self { source: source.to_owned(), mailbox, consumer })
    }

    /// The next request with its key and offset, if one has arrived. Never waits.
    pub fn poll(&self) -> Result<Option<(Task, String, i64)>> {
        while let Some(polled) = self.consumer.poll(Duration::ZERO) {
            // The client mends its connections by itself.
            let Ok(record) = polled else { continue };
            if let Some((key, name)) = addressed_to(&self.source, &record)
                && name != MARKER
                && (record.offset() >= self.mailbox.end || self.mailbox.tasks.contains(key))
                && let Some(Request::Task(task)) = request(&record)?
            {
                return Ok(Some((task, key.to_owned(), record.offset())));
            }
        }
        Ok(None)
    }
}

/// Posts requests: all of them on [`Self::finish`], or none.
pub struct Postman {
    transactor: Transactor,
    topic: String,
    buffer: Vec<u8>,
}

impl Postman {
    pub fn new(cluster: &Cluster, topics: &TopicReport) -> Result<Self> {
        // An owner's ids end in a digit, so this fences none.
        let transactor = Transactor::fence(cluster, &[cluster.transactional_id("command.line")], topics)?;
        transactor.begin()?;
        Ok(Self { transactor, topic: cluster.requests_topic(), buffer: Vec::new() })
    }

    pub fn post(&mut self, source: &str, request: &Request) -> Result<()> {
        let json = serde_json::to_vec(request).expect("a request is plain data");
        let key = format!("{source}/{}", random_name());
        send_versioned(&mut self.transactor, &self.topic, key.as_bytes(), Some(&json), &mut self.buffer)
    }

    pub fn finish(mut self, reader: &Reader) -> Result<()> {
        self.transactor.commit()?;
        // They are posted, even if another writer's open transaction hides them for a while.
        drop(reader.await_settled(&self.topic));
        Ok(())
    }
}
