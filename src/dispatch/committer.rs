//! The thread that sends one commit while the engine fills the next.
//!
//! It commits at once when the source is idle, and gathers many commits into one transaction under
//! a backlog. What waits for it is bounded in bytes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rowcall_change::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Writer, pace::Pace, window};
use crate::{
    engine::{Commit, Head, Tally},
    failpoint,
};

/// The engine fills this while a window is being answered. Growing it with the window gains little.
const QUEUE_BYTES: usize = window::USUAL;
const SMALLEST_SHARE: usize = 1 << 10;
/// Under a backlog a transaction stays open this long.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(250);
/// librdkafka sends nothing until it has registered a transaction's partitions: a 1 ms timer, then a request.
const REGISTRATION: Duration = Duration::from_micros(1250);
/// State writes are held in memory until their transaction ends.
const MOST_STATE_WRITES: usize = 20_000;
/// A checkpoint that nothing else rides on is committed this often.
const BARE_CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// Hears of the committer's progress, on its thread.
pub trait Observer: Send + 'static {
    /// These changes are about to go out.
    fn sending(&mut self, tally: &Tally);

    /// They are durable, in the transaction that `head` ends.
    fn committed(&mut self, head: &Head, tallies: &[Tally], behind: bool);
}

struct Queued {
    commit: Commit,
    behind: bool,
    _room: OwnedSemaphorePermit,
}

pub struct Committer {
    queue: Option<mpsc::Sender<Queued>>,
    room: Arc<Semaphore>,
    outcome: watch::Receiver<Result<Head>>,
    abandoned: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    /// `head` is the last that `writer` committed.
    pub fn spawn(writer: Writer, head: Head, observer: impl Observer) -> Self {
        let (queue, queued) = mpsc::channel();
        let (report, outcome) = watch::channel(Ok(head));
        let abandoned = writer.abandoned();
        let worker = Worker { writer, queued, observer, pace: Pace::new() };
        let thread = std::thread::Builder::new().name("committer".into()).spawn(move || worker.run(&report));
        let thread = Some(thread.expect("a thread can be started"));
        Self { queue: Some(queue), room: Arc::new(Semaphore::new(QUEUE_BYTES)), outcome, abandoned, thread }
    }

    /// Waits for room. After a failure the commit is dropped, which [`Self::outcome`] tells.
    pub async fn send(&self, commit: Commit, behind: bool) {
        let share = commit.size().clamp(SMALLEST_SHARE, QUEUE_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(share).await.expect("the semaphore is never closed");
        if let Some(queue) = &self.queue {
            drop(queue.send(Queued { commit, behind, _room: room }));
        }
    }

    /// The head of the last durable commit, or the failure that ended the committer.
    pub fn outcome(&self) -> watch::Receiver<Result<Head>> {
        self.outcome.clone()
    }

    /// Commits what has been sent, and returns the last head.
    pub async fn drain(&mut self) -> Result<Head> {
        self.queue = None;
        while self.outcome.changed().await.is_ok() {}
        self.outcome.borrow().clone()
    }
}

impl Drop for Committer {
    /// Waits for the thread, which must not write to the cache once somebody else may.
    fn drop(&mut self) {
        self.queue = None;
        self.abandoned.store(true, Relaxed);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct Worker<O> {
    writer: Writer,
    queued: mpsc::Receiver<Queued>,
    observer: O,
    pace: Pace,
}

impl<O: Observer> Worker<O> {
    fn run(mut self, report: &watch::Sender<Result<Head>>) {
        let mut tallies = Vec::new();
        while let Some(first) = self.next_worth_committing(&mut tallies) {
            let outcome = self.commit_at_pace(first, &mut tallies);
            let failed = outcome.is_err();
            report.send_modify(|last| *last = outcome);
            if failed {
                return;
            }
            tallies.clear();
        }
    }

    /// Passes over bare checkpoints while a later commit is likely to carry a newer one.
    fn next_worth_committing(&mut self, tallies: &mut Vec<Tally>) -> Option<Queued> {
        let mut next = self.queued.recv().ok()?;
        while !next.commit.has_effects() {
            let wait = BARE_CHECKPOINT_EVERY.saturating_sub(self.pace.since_last_commit());
            let Some(Ok(later)) = (!wait.is_zero()).then(|| self.queued.recv_timeout(wait)) else { break };
            tallies.push(std::mem::replace(&mut next, later).commit.tally);
        }
        Some(next)
    }

    fn commit_at_pace(&mut self, first: Queued, tallies: &mut Vec<Tally>) -> Result<Head> {
        let is_telling = self.pace.is_brisk() && !first.behind;
        let pause = self.pace.pause();
        std::thread::sleep(pause);
        let began = Instant::now();
        let head = self.commit(first, is_telling, tallies)?;
        if is_telling {
            self.pace.learn(pause, began.elapsed());
        }
        Ok(head)
    }

    /// If `more_is_likely`, commits that come while the partitions are being registered ride along.
    fn commit(&mut self, first: Queued, more_is_likely: bool, tallies: &mut Vec<Tally>) -> Result<Head> {
        let until = Instant::now() + LONGEST_TRANSACTION;
        let mut registered = None;
        let mut behind = false;
        self.observer.sending(tallies.first().unwrap_or(&first.commit.tally));
        let head = self.writer.transaction(|writer| {
            let mut next = first;
            loop {
                failpoint::pass("before-produce");
                writer.add(&mut next.commit)?;
                failpoint::pass("after-produce");
                behind = next.behind;
                let Commit { head, tally, .. } = { next }.commit;
                tallies.push(tally);
                let left = until.saturating_duration_since(Instant::now());
                if left.is_zero() || writer.uncached() > MOST_STATE_WRITES {
                    return Ok(head);
                }
                if more_is_likely && registered.is_none() {
                    registered = Some(Instant::now() + REGISTRATION);
                    // So that the state topic is registered with the others, and not in a second round.
                    writer.add_head(&head)?;
                }
                let boarding = registered.map(|time| time.saturating_duration_since(Instant::now()));
                match self.queued.recv_timeout(if behind { left } else { boarding.unwrap_or_default() }) {
                    Ok(later) => next = later,
                    Err(_) => return Ok(head),
                }
            }
        })?;
        self.pace.committed();
        self.observer.committed(&head, tallies, behind);
        Ok(head)
    }
}
