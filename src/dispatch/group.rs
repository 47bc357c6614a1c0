//! The consumer group that spreads sources over replicas.
//!
//! It only decides who should try. Safety never rests on it: an owner fences the last one through
//! the source's transactional id, and then reads the state.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use rowcall_change::{Error, Result};
use tokio::sync::watch;

use super::{Card, Cluster, cluster::Complaints};
use crate::lock::lock;

const TICK: Duration = Duration::from_millis(100);
/// A rebalance can take two rounds, so a source counts as another's only after this much quiet.
const SETTLING: Duration = Duration::from_millis(700);
/// How long a revocation waits for the owner to commit and let go.
const HANDOVER: Duration = Duration::from_secs(4);

/// Whose a source is, as far as this process knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Undecided,
    Theirs,
    Ours,
    /// It was ours, and the broker has been out of reach since. Reading may go on, since a
    /// successor would fence it, but it may not begin.
    Doubtful,
}

struct Entry {
    wanted: bool,
    claim: watch::Sender<Claim>,
    /// Its owner is reading or committing.
    busy: Arc<AtomicBool>,
}

#[derive(Default)]
struct Shared {
    /// By state topic.
    entries: Mutex<BTreeMap<String, Entry>>,
    assigned_at: Mutex<Option<Instant>>,
    consumer: RwLock<Option<Arc<BaseConsumer<Context>>>>,
    /// Settings to reconnect with.
    next_cluster: Mutex<Option<Cluster>>,
    /// Why the broker will not have this member.
    refusal: Mutex<Option<Error>>,
    leaving: AtomicBool,
}

/// This process's membership.
pub struct Group {
    shared: Arc<Shared>,
    thread: std::thread::JoinHandle<()>,
}

impl Group {
    /// If the card `is_lasting`, a restarted process takes its old place at once, without waiting for
    /// its old session to time out.
    pub fn new(cluster: Cluster, card: &Card, is_lasting: bool) -> Self {
        let shared = Arc::<Shared>::default();
        let member = Member { shared: shared.clone(), cluster, id: card.id(), is_static: is_lasting };
        let thread = std::thread::Builder::new().name("group".into()).spawn(move || member.run());
        Self { shared, thread: thread.expect("a thread can be started") }
    }

    pub fn reconnect(&self, cluster: Cluster) {
        *lock(&self.shared.next_cluster) = Some(cluster);
    }

    /// A place for one source, which does not yet ask to own it.
    pub fn seat(&self, state_topic: String) -> Seat {
        let mut entries = lock(&self.shared.entries);
        let new =
            || Entry { wanted: false, claim: watch::Sender::new(Claim::Undecided), busy: Arc::default() };
        let entry = entries.entry(state_topic.clone()).or_insert_with(new);
        Seat {
            shared: self.shared.clone(),
            claim: entry.claim.subscribe(),
            busy: entry.busy.clone(),
            topic: state_topic,
        }
    }

    /// Tells the broker, so that the others need not wait for the session to time out.
    pub fn leave(self) -> std::thread::JoinHandle<()> {
        self.shared.leaving.store(true, Relaxed);
        self.thread
    }
}

/// One source's place in the group.
pub struct Seat {
    shared: Arc<Shared>,
    topic: String,
    pub claim: watch::Receiver<Claim>,
    busy: Arc<AtomicBool>,
}

impl Seat {
    /// Whether this process asks to own the source.
    pub fn want(&self, wanted: bool) {
        if let Some(entry) = lock(&self.shared.entries).get_mut(&self.topic) {
            entry.wanted = wanted;
        }
    }

    /// Fails if the broker has refused this member since the last call, for a reason that a person
    /// must mend.
    pub fn check(&self) -> Result<()> {
        lock(&self.shared.refusal).take().map_or(Ok(()), Err)
    }

    /// Asks the broker whether the source is still ours, so that a process that was frozen does
    /// not fence its successor. A handover waits until the returned guard is dropped.
    pub fn confirm(&self) -> Option<impl Sized + use<>> {
        struct Busy(Arc<AtomicBool>);
        impl Drop for Busy {
            fn drop(&mut self) {
                self.0.store(false, Relaxed);
            }
        }
        let consumer = self.shared.consumer.read().expect("no holder panics").clone()?;
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.topic, 0, Offset::Offset(0)).ok()?;
        // Only a member of the current generation may commit an offset.
        let is_member = consumer
            .commit(&offsets, CommitMode::Sync)
            .inspect_err(|error| tracing::debug!(%error, "not confirmed"))
            .is_ok();
        self.busy.store(true, Relaxed);
        let busy = Busy(self.busy.clone());
        (is_member && *self.claim.borrow() == Claim::Ours).then_some(busy)
    }
}

struct Member {
    shared: Arc<Shared>,
    cluster: Cluster,
    id: String,
    is_static: bool,
}

impl Member {
    fn run(mut self) {
        while !self.shared.leaving.load(Relaxed) {
            if let Some(cluster) = lock(&self.shared.next_cluster).take() {
                self.cluster = cluster;
                *lock(&self.shared.refusal) = None;
            }
            match self.connect() {
                Ok(consumer) => {
                    *self.shared.consumer.write().expect("no holder panics") = Some(consumer.clone());
                    self.take_part(&consumer);
                    *self.shared.consumer.write().expect("no holder panics") = None;
                    self.shared.move_claims(Claim::Ours, Claim::Doubtful);
                }
                Err(error) => {
                    *lock(&self.shared.refusal) = Some(error);
                    std::thread::sleep(SETTLING);
                }
            }
        }
    }

    fn connect(&self) -> Result<Arc<BaseConsumer<Context>>> {
        let group = self.cluster.group();
        let mut fixed = vec![
            ("group.id", group.as_str()),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("enable.auto.commit", "false"),
        ];
        // The broker begins the member's id with either.
        fixed.push((if self.is_static { "group.instance.id" } else { "client.id" }, &self.id));
        let defaults = [
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "300"),
            ("max.poll.interval.ms", "60000"),
        ];
        let context = Context { shared: self.shared.clone(), complaints: Complaints::default() };
        self.cluster.client(&self.cluster.settings(&defaults, &fixed), context).map(Arc::new)
    }

    /// Returns when the consumer must be replaced, or has left.
    fn take_part(&mut self, consumer: &BaseConsumer<Context>) {
        let mut subscribed = Vec::new();
        // A broker gives a returning static member its old assignment without looking at its
        // subscription. Joining with one topic more, and then dropping it, forces a rebalance.
        let mut primer = Some(self.cluster.requests_topic());
        *lock(&self.shared.assigned_at) = None;
        while !self.shared.leaving.load(Relaxed) {
            if lock(&self.shared.next_cluster).is_some() {
                return;
            }
            let mut wanted: Vec<_> = lock(&self.shared.entries)
                .iter()
                .filter(|(_, entry)| entry.wanted)
                .map(|(topic, _)| topic.clone())
                .collect();
            primer.take_if(|_| lock(&self.shared.assigned_at).is_some());
            wanted.extend(primer.clone().filter(|_| !wanted.is_empty()));
            if wanted != subscribed && self.subscribe(consumer, &wanted) {
                subscribed = wanted;
            }
            if let Some(Err(error)) = consumer.poll(TICK)
                && !self.can_go_on(consumer, &error)
            {
                return;
            }
            self.shared.settle(&subscribed);
        }
        // Closing alone sends no word for a static member.
        consumer.unsubscribe();
        for _ in 0..3 {
            drop(consumer.poll(TICK / 2));
        }
    }

    fn subscribe(&self, consumer: &BaseConsumer<Context>, topics: &[String]) -> bool {
        *lock(&self.shared.assigned_at) = None;
        if topics.is_empty() {
            consumer.unsubscribe();
            return true;
        }
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).is_ok()
    }

    fn can_go_on(&mut self, consumer: &BaseConsumer<Context>, error: &KafkaError) -> bool {
        if let Some((code, reason)) = consumer.client().fatal_error() {
            tracing::warn!("joining the group anew: {reason}");
            // A copy of this disk is in use under the same name.
            self.is_static &= code != Code::FencedInstanceId;
            std::thread::sleep(SETTLING);
            return false;
        }
        let failure = self.cluster.failure("joining the group", error, &consumer.context().complaints);
        if matches!(failure, Error::Refused(_)) {
            *lock(&self.shared.refusal) = Some(failure);
        }
        true
    }
}

impl Shared {
    fn move_claims(&self, from: Claim, to: Claim) {
        for entry in lock(&self.entries).values() {
            entry.claim.send_if_modified(|claim| *claim == from && std::mem::replace(claim, to) != to);
        }
    }

    /// Once the group is quiet, what it has not given us is another's.
    fn settle(&self, subscribed: &[String]) {
        if lock(&self.assigned_at).is_none_or(|at| at.elapsed() < SETTLING) {
            return;
        }
        for (topic, entry) in lock(&self.entries).iter() {
            let settled = if subscribed.contains(topic) { Claim::Theirs } else { Claim::Undecided };
            entry.claim.send_if_modified(|claim| {
                *claim != Claim::Ours && std::mem::replace(claim, settled) != settled
            });
        }
    }

    /// Returns the busy flags of the sources concerned.
    fn set_claims(&self, partitions: &TopicPartitionList, claim: Claim) -> Vec<Arc<AtomicBool>> {
        let entries = lock(&self.entries);
        let mut busy = Vec::new();
        for entry in partitions.elements().iter().filter_map(|partition| entries.get(partition.topic())) {
            entry.claim.send_replace(claim);
            busy.push(entry.busy.clone());
        }
        busy
    }
}

struct Context {
    shared: Arc<Shared>,
    complaints: Complaints,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(partitions) = rebalance else { return };
        *lock(&self.shared.assigned_at) = None;
        if consumer.assignment_lost() {
            self.shared.set_claims(partitions, Claim::Doubtful);
            return;
        }
        let busy = self.shared.set_claims(partitions, Claim::Undecided);
        let until = Instant::now() + HANDOVER;
        while busy.iter().any(|busy| busy.load(Relaxed)) && Instant::now() < until {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(partitions) = rebalance else { return };
        // The partitions are only tokens; their records are read elsewhere.
        drop(consumer.pause(partitions));
        self.shared.set_claims(partitions, Claim::Ours);
        *lock(&self.shared.assigned_at) = Some(Instant::now());
        *lock(&self.shared.refusal) = None;
    }
}
