//! The one commit path: starts, dead letters, state and checkpoint in one Kafka transaction.

use std::sync::{Arc, atomic::AtomicBool};

use rowcall_change::Result;

use super::{
    Cache, Cluster, Stored, TopicReport,
    cache::Bookmark,
    producer::{NOW, Payload, Record},
    state_log,
    transactor::{TURNS, Transactor},
};
use crate::{
    clock::now_micros,
    config::Source,
    engine::{Commit, HEAD_KEY, Head, StateWrite},
    failpoint,
};

/// The only writer of one source's starts and state.
pub struct Writer {
    transactor: Transactor,
    source: Arc<Source>,
    state_topic: String,
    requests_topic: String,
    dead_letters_topic: String,
    cache: Option<Arc<Cache>>,
    /// The state topic's next offset. Counted, since nobody else writes there; were it too low, a
    /// cache would only replay more.
    next_offset: i64,
    /// The last commit's marker takes an offset too, but perhaps only after the next one's records.
    awaits_marker: bool,
    /// The open transaction's writes, which the cache may take only once they are committed.
    uncached: Vec<StateWrite>,
    value: Vec<u8>,
}

impl Writer {
    /// Fences the source's former writer. Read the state after this, and pass it to [`Self::resume`].
    pub fn fence(
        cluster: &Cluster,
        source: Arc<Source>,
        topics: &TopicReport,
        cache: Option<Arc<Cache>>,
    ) -> Result<Self> {
        let ids = (1..=TURNS).map(|turn| cluster.transactional_id(&format!("{}.{turn}", source.name)));
        let ids: Vec<_> = ids.collect();
        Ok(Self {
            transactor: Transactor::fence(cluster, &ids, topics)?,
            state_topic: cluster.state_topic(&source.name),
            requests_topic: cluster.requests_topic(),
            dead_letters_topic: cluster.dead_letters_topic(),
            source,
            cache,
            next_offset: 0,
            awaits_marker: false,
            uncached: Vec::new(),
            value: Vec::new(),
        })
    }

    pub fn resume(&mut self, stored: &Stored) {
        self.next_offset = stored.end;
    }

    /// Makes one commit a transaction of its own.
    pub fn commit(&mut self, mut commit: Commit) -> Result<()> {
        self.transaction(|writer| writer.add(&mut commit).map(|()| commit.head.clone())).map(drop)
    }

    /// `fill` adds commits and returns the head of the last.
    pub(super) fn transaction(&mut self, fill: impl FnOnce(&mut Self) -> Result<Head>) -> Result<Head> {
        self.transactor.begin()?;
        let outcome = fill(self).and_then(|head| self.finish(&head).map(|()| head));
        if outcome.is_err() {
            self.transactor.try_to_abort();
        }
        outcome
    }

    pub(super) fn add(&mut self, commit: &mut Commit) -> Result<()> {
        let (bytes, unix_millis) = (Arc::new(std::mem::take(&mut commit.bytes)), now_micros() / 1000);
        for start in &commit.starts {
            self.transactor.send(&Record {
                topic: &self.source.triggers[start.trigger].topic,
                partition: None,
                key: &commit.keys[start.key.clone()],
                value: Payload::Shared(&bytes, start.message.clone()),
                headers: &[
                    (c"content-type", b"application/cloudevents+json"),
                    (c"idempotency-key", &start.id.hex()),
                ],
                unix_millis,
            })?;
        }
        for (id, letter) in &commit.dead_letters {
            self.transactor.send(&Record {
                topic: &self.dead_letters_topic,
                partition: None,
                key: &id.hex(),
                value: letter.as_deref().map_or(Payload::Tombstone, Payload::Copied),
                headers: &[],
                unix_millis,
            })?;
        }
        for (key, value) in &commit.requests {
            send_versioned(
                &mut self.transactor,
                &self.requests_topic,
                key.as_bytes(),
                value.as_deref(),
                &mut self.value,
            )?;
        }
        for write in &commit.state_writes {
            self.send_state(&write.key, write.value.as_deref())?;
        }
        self.uncached.append(&mut commit.state_writes);
        Ok(())
    }

    fn send_state(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.next_offset += 1;
        send_versioned(&mut self.transactor, &self.state_topic, key, value, &mut self.value)
    }

    /// A head that covers all that has been added. A later one in the same transaction replaces it.
    pub(super) fn add_head(&mut self, head: &Head) -> Result<()> {
        self.send_state(HEAD_KEY, Some(&head.encode()))
    }

    fn finish(&mut self, head: &Head) -> Result<()> {
        let bookmark = Bookmark::new(head, self.next_offset);
        self.add_head(head)?;
        self.transactor.flush()?;
        failpoint::pass("before-commit");
        self.transactor.commit()?;
        failpoint::pass("after-commit");
        self.next_offset += i64::from(std::mem::replace(&mut self.awaits_marker, true));
        // The cache takes keys faster in order. The sort is stable, so a key's last write stays last.
        self.uncached.sort_by_cached_key(|write| write.key.first_chunk().copied().map(u64::from_be_bytes));
        let committed = self.uncached.drain(..);
        let Some(cache) = &self.cache else { return Ok(()) };
        for write in committed {
            cache.write(&write.key, write.value.as_deref())?;
        }
        cache.set_bookmark(&bookmark)
    }

    pub(super) fn uncached(&self) -> usize {
        self.uncached.len()
    }

    pub(super) fn abandoned(&self) -> Arc<AtomicBool> {
        self.transactor.abandoned.clone()
    }
}

/// Sends a record of the state or the requests topic.
pub(super) fn send_versioned(
    transactor: &mut Transactor,
    topic: &str,
    key: &[u8],
    value: Option<&[u8]>,
    buffer: &mut Vec<u8>,
) -> Result<()> {
    let value = value.map_or(Payload::Tombstone, |value| {
        state_log::encode(value, buffer);
        Payload::Copied(buffer)
    });
    transactor.send(&Record { topic, partition: Some(0), key, value, headers: &[], unix_millis: NOW })
}
