//! What the engine hands on: effects that become visible together or not at all.

use std::ops::Range;

use rowcall_change::{Action, Change};

use super::{Head, Id, StateWrite};

#[derive(Debug, Default)]
pub struct Commit {
    /// The starts' messages.
    pub bytes: Vec<u8>,
    /// Their keys, close together: the thread that sends them touches no message.
    pub keys: Vec<u8>,
    pub starts: Vec<Start>,
    /// `None` resolves the dead letter.
    pub dead_letters: Vec<(Id, Option<Vec<u8>>)>,
    pub(super) dead_letter_bytes: usize,
    pub state_writes: Vec<StateWrite>,
    /// By key. `None` removes a request that has been carried out.
    pub requests: Vec<(String, Option<Vec<u8>>)>,
    /// Holds the checkpoint.
    pub head: Head,
    pub tally: Tally,
    pub(super) is_awaited: bool,
}

#[derive(Debug)]
pub struct Start {
    /// An index into the source's triggers.
    pub trigger: usize,
    pub id: Id,
    /// In the commit's `keys`.
    pub key: Range<usize>,
    /// In its `bytes`.
    pub message: Range<usize>,
}

/// What a record costs beside its bytes, here and in the producer.
pub(super) const RECORD_OVERHEAD: usize = 64;

impl Commit {
    /// A commit of nothing but the head, for the caller to add to.
    pub fn of(head: Head) -> Self {
        Self { head, ..Self::default() }
    }

    pub fn messages(&self) -> impl Iterator<Item = (&Start, &[u8])> {
        self.starts.iter().map(|start| (start, &self.bytes[start.message.clone()]))
    }

    /// Whether it holds more than a new checkpoint, or someone waits for that.
    pub fn has_effects(&self) -> bool {
        self.is_awaited
            || !(self.starts.is_empty()
                && self.dead_letters.is_empty()
                && self.state_writes.is_empty()
                && self.requests.is_empty())
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        let records = self.starts.len() + self.dead_letters.len() + self.requests.len();
        let state: usize = self.state_writes.iter().map(StateWrite::size).sum();
        self.bytes.len()
            + self.keys.len()
            + self.dead_letter_bytes
            + records * RECORD_OVERHEAD
            + state
            + self.tally.size()
    }

    /// An empty commit with room for about as much as this one holds.
    pub(super) fn successor(&self) -> Self {
        let room = (self.bytes.len() + self.bytes.len() / 8).min(1 << 20);
        Self {
            bytes: Vec::with_capacity(room),
            keys: Vec::with_capacity(self.keys.len().min(room)),
            starts: Vec::with_capacity(self.starts.len()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Started,
    /// Started, without its largest columns.
    StartedShrunk,
    Skipped,
    Duplicate,
    Failed,
}

/// What went into a commit. It is counted once the commit is durable, so a replay counts nothing
/// twice.
#[derive(Debug, Default)]
pub struct Tally {
    /// For each run of changes to one of the plan's tables, how many there were of each action.
    pub changes: Vec<(usize, [u64; Action::ALL.len()])>,
    /// By trigger. A trigger that is not here for a change of its table skipped it.
    pub outcomes: Vec<(usize, Outcome)>,
    /// By trigger, for retried dead letters and backfilled rows.
    pub requested: Vec<(usize, Outcome)>,
    /// For each database commit time, how many starts it caused.
    pub start_times: Vec<(i64, u32)>,
    /// The commit times of the first and the last change.
    pub oldest_micros: Option<i64>,
    pub newest_micros: Option<i64>,
}

impl Tally {
    pub(super) fn count_change(&mut self, table: usize, change: &Change<'_>) {
        if self.changes.last().is_none_or(|(last, _)| *last != table) {
            self.changes.push((table, Default::default()));
        }
        if let Some((_, counts)) = self.changes.last_mut() {
            counts[change.action as usize] += 1;
        }
        self.oldest_micros.get_or_insert(change.transaction.commit_micros);
        self.newest_micros = Some(change.transaction.commit_micros);
    }

    pub(super) fn count_start(&mut self, commit_micros: i64) {
        match self.start_times.last_mut() {
            Some((last, starts)) if *last == commit_micros => *starts += 1,
            _ => self.start_times.push((commit_micros, 1)),
        }
    }

    fn size(&self) -> usize {
        size_of_val(&self.changes[..]) + size_of_val(&self.outcomes[..])
    }
}
