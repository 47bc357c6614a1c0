//! Reading rowcall's own topics, committed records only, to a known end.

use std::time::{Duration, Instant};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};
use rowcall_change::{Error, Result};

use super::{
    Cluster,
    cluster::{Complaints, Detached, PATIENCE},
};

/// How far to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Up to the first transaction that is still open. Never waits for a writer.
    Stable,
    /// All that has been written so far, once every transaction in it has ended.
    Complete,
}

/// The shape of a topic that exists.
pub(super) struct Layout {
    pub partitions: usize,
    pub replicas: usize,
}

pub struct Reader {
    pub(super) cluster: Cluster,
    pub(super) committed: Detached<BaseConsumer<Complaints>>,
    /// A `read_committed` client is told the last stable offset in place of the true end.
    pub(super) uncommitted: Detached<BaseConsumer<Complaints>>,
}

/// A consumer that is assigned its partitions and joins no group.
pub(super) fn consumer(
    cluster: &Cluster,
    isolation: &str,
    fetch_wait_ms: &str,
) -> Result<Detached<BaseConsumer<Complaints>>> {
    let group = cluster.group();
    let fixed = [
        ("group.id", group.as_str()),
        ("isolation.level", isolation),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
        ("fetch.wait.max.ms", fetch_wait_ms),
        ("fetch.queue.backoff.ms", "5"),
        ("max.partition.fetch.bytes", "262144"),
        ("queued.min.messages", "20000"),
        ("queued.max.messages.kbytes", "4096"),
    ];
    cluster.client(&cluster.settings(&[], &fixed), Complaints::default()).map(Detached::new)
}

/// For a consumer that reads no records, so that nothing else serves its log lines and tokens.
pub(super) fn serve_queue(consumer: &BaseConsumer<Complaints>) {
    while consumer.poll(Duration::ZERO).is_some() {}
}

pub(super) fn assignment(topic: &str, partition: i32, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    let offset = if offset > 0 { Offset::Offset(offset) } else { Offset::Beginning };
    list.add_partition_offset(topic, partition, offset).expect("the offset is valid");
    list
}

impl Reader {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            cluster: cluster.clone(),
            committed: consumer(cluster, "read_committed", "10")?,
            uncommitted: consumer(cluster, "read_uncommitted", "10")?,
        })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Waits until readers of one of rowcall's own topics can see all that has been committed to it.
    pub fn await_settled(&self, topic: &str) -> Result<()> {
        if self.layout(topic)?.is_some() { self.end(topic, 0, Extent::Complete).map(drop) } else { Ok(()) }
    }

    /// For each partition, an offset that is past all committed so far and that readers can reach.
    pub fn settled_ends(&self, topic: &str) -> Result<Vec<i64>> {
        (0..self.partition_count(topic)? as i32)
            .map(|partition| self.end(topic, partition, Extent::Complete))
            .collect()
    }

    pub(super) fn failure(&self, doing: &str, error: &KafkaError) -> Error {
        // Complaints are delivered by polling.
        let until = Instant::now() + Duration::from_millis(50);
        while Instant::now() < until {
            drop(self.committed.poll(Duration::from_millis(5)));
        }
        self.cluster.failure(doing, error, self.committed.context())
    }

    /// `None` if the topic does not exist.
    pub(super) fn layout(&self, topic: &str) -> Result<Option<Layout>> {
        let failure = |error| self.failure(&format!("looking up the topic `{topic}`"), &error);
        let metadata = self.committed.fetch_metadata(Some(topic), PATIENCE).map_err(failure)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(Layout {
                partitions: found.partitions().len(),
                replicas: found
                    .partitions()
                    .iter()
                    .map(|partition| partition.replicas().len())
                    .min()
                    .unwrap_or(0),
            })),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(failure(KafkaError::MetadataFetch(code))),
        }
    }

    /// The first offset and the end, as `consumer` is told them. A new topic or a new leader
    /// takes a moment to answer.
    fn watermarks(
        &self,
        consumer: &BaseConsumer<Complaints>,
        topic: &str,
        partition: i32,
    ) -> Result<(i64, i64)> {
        let until = Instant::now() + PATIENCE;
        loop {
            match consumer.fetch_watermarks(topic, partition, PATIENCE) {
                Ok(watermarks) => return Ok(watermarks),
                Err(error) if Instant::now() > until => {
                    return Err(self.failure(&format!("finding the end of the topic `{topic}`"), &error));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// Of the first record that was written since then, if there is one.
    pub fn offset_since(&self, topic: &str, partition: i32, millis: i64) -> Result<Option<i64>> {
        let found = self.uncommitted.offsets_for_times(assignment(topic, partition, millis.max(1)), PATIENCE);
        let found = found.map_err(|error| self.failure(&format!("searching the topic `{topic}`"), &error))?;
        Ok(found.elements().first().and_then(|found| found.offset().to_raw()).filter(|offset| *offset >= 0))
    }

    /// The first offset, and the one after the last record whether committed or not.
    pub(super) fn bounds(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        serve_queue(&self.uncommitted);
        self.watermarks(&self.uncommitted, topic, partition)
    }

    /// The offset up to which [`Self::read`] must go to cover `extent`.
    pub(super) fn end(&self, topic: &str, partition: i32, extent: Extent) -> Result<i64> {
        let written = if extent == Extent::Complete { self.bounds(topic, partition)?.1 } else { 0 };
        let until = Instant::now() + PATIENCE;
        loop {
            let (_, stable) = self.watermarks(&self.committed, topic, partition)?;
            if stable >= written {
                return Ok(stable);
            }
            if Instant::now() > until {
                return Err(Error::Unavailable(format!(
                    "another writer's transaction is still open on the topic `{topic}`"
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Visits the committed records in `offsets`, whose end came from [`Self::end`].
    pub(super) fn read(
        &self,
        topic: &str,
        partition: i32,
        offsets: std::ops::Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let doing = format!("reading the topic `{topic}`");
        self.committed
            .assign(&assignment(topic, partition, offsets.start))
            .map_err(|error| self.failure(&doing, &error))?;
        // Markers and compaction leave offsets with no record, so the last one may never come. The
        // end-of-partition event does, and not before the stable end that was found earlier.
        let result = loop {
            match self.committed.poll(PATIENCE) {
                Some(Ok(record)) if rdkafka::Message::offset(&record) >= offsets.end => break Ok(()),
                Some(Ok(record)) => {
                    if let Err(error) = visit(&record) {
                        break Err(error);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break Ok(()),
                Some(Err(error)) => break Err(self.failure(&doing, &error)),
                None => {
                    break Err(self.failure(&doing, &KafkaError::MessageConsumption(Code::OperationTimedOut)));
                }
            }
        };
        self.committed.unassign().map_err(|error| self.failure(&doing, &error))?;
        result
    }
}
