//! A source's state on local disk, so that remembered keys need not fit in memory.
//!
//! The invariant: the cache holds every record of the state topic before its bookmark, and perhaps
//! some after it. Replaying the topic from the bookmark therefore always makes it right. The topic
//! is its journal: writes reach the disk only when a memtable is flushed, in order.

use std::{
    fmt::Display,
    fs,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use lsm_tree::{
    AbstractTree, AnyTree, DescriptorTable, Guard, SeqNo, SequenceNumberCounter, compaction::Leveled,
    config::PinningPolicy,
};
use rowcall_change::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{bloom::Bloom, slot::Slot};
use crate::{
    engine::{Entry, StateWrite, Store},
    lock::lock,
};

/// The state topic keeps a tombstone for at least this long.
pub(super) const TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 3600);

const BOOKMARK_KEY: &[u8] = b"\0bookmark";
const MEMTABLE_BYTES: u64 = 4 << 20;
const TABLE_BYTES: u64 = 8 << 20;
const BLOCK_CACHE_BYTES: u64 = 2 << 20;
/// Flushed memtables that are merged at once. Keys are random, so each merge rewrites a whole level.
const RUNS_OF_KEYS: u8 = 48;
/// Where runs cost more than merges do: rows are all read in ranges, and few keys have no [`Bloom`].
const FEW_RUNS: u8 = 16;
/// So that many sources stay within the usual limit of 1,024 open files.
const OPEN_TABLES: usize = 40;
/// Nothing reads an older snapshot, so older versions can always go.
const NEWEST: SeqNo = SeqNo::MAX;

/// The last head record that the cache has taken in.
#[derive(Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub lineage: String,
    pub sequence: u64,
    /// At or before the record's own.
    pub offset: i64,
    pub unix_seconds: i64,
}

impl Bookmark {
    pub fn new(head: &crate::engine::Head, offset: i64) -> Self {
        let unix_seconds = jiff::Timestamp::now().as_second();
        Self { lineage: head.lineage.clone(), sequence: head.sequence, offset, unix_seconds }
    }

    /// A removal since then might have been compacted away.
    pub fn is_stale(&self) -> bool {
        jiff::Timestamp::now().as_second().abs_diff(self.unix_seconds) > TOMBSTONE_LIFE.as_secs() / 2
    }
}

/// One thread writes at a time; any may read.
pub struct Cache {
    tree: AnyTree,
    seqno: SequenceNumberCounter,
    slot: Arc<Slot>,
    /// Made when the first memtable fills, so that a source with few keys does not pay for it.
    bloom: OnceLock<Arc<Bloom>>,
    holds_rows: bool,
    flusher: Chore,
    merger: Chore,
    discard: AtomicBool,
}

impl Cache {
    /// Most lookups are of new keys, which filters in memory answer without the disk. A cache that
    /// `holds_rows` is mostly asked for what it has, and filters would only grow with the tables.
    pub fn open(cache_dir: &Path, source: &str, holds_rows: bool) -> Result<Self> {
        let unusable = |error: &dyn Display| unusable(cache_dir, error);
        let slot = Slot::take(cache_dir, &format!("state.{source}")).map_err(|error| unusable(&error))?;
        let seqno = SequenceNumberCounter::default();
        let path = slot.dir.join("tree");
        let tree = lsm_tree::Config::new(&path, seqno.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(lsm_tree::Cache::with_capacity_bytes(BLOCK_CACHE_BYTES)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_TABLES))))
            .filter_block_pinning_policy(PinningPolicy::all(!holds_rows))
            .filter_block_partitioning_policy(PinningPolicy::all(holds_rows))
            .open()
            .map_err(|error| {
                // The next attempt starts empty.
                drop(fs::remove_dir_all(&path));
                unusable(&error)
            })?;
        seqno.fetch_max(tree.get_highest_seqno().map_or(0, |highest| highest + 1));
        Ok(Self {
            tree,
            seqno,
            slot: Arc::new(slot),
            bloom: OnceLock::new(),
            holds_rows,
            flusher: Chore::default(),
            merger: Chore::default(),
            discard: AtomicBool::new(false),
        })
    }

    /// An empty cache with no topic behind it, which is removed when dropped.
    pub fn scratch(cache_dir: &Path, source: &str) -> Result<Self> {
        let cache = Self::open(cache_dir, &format!("{source}.scratch"), true)?;
        cache.discard();
        cache.clear().map(|()| cache)
    }

    /// For a scratch cache, which takes writes that were never committed.
    pub fn take_in(&self, writes: &[StateWrite]) -> Result<()> {
        writes.iter().try_for_each(|write| self.write(&write.key, write.value.as_deref()))
    }

    /// Has it removed when it is dropped.
    pub(super) fn discard(&self) {
        self.discard.store(true, Relaxed);
    }

    fn failure(&self, error: impl Display) -> Error {
        self.discard();
        unusable(&self.slot.dir, &error)
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.bloom.get().is_some_and(|bloom| bloom.rules_out(key)) {
            return Ok(None);
        }
        Ok(self.tree.get(key, NEWEST).map_err(|error| self.failure(error))?.map(|value| value.to_vec()))
    }

    pub(super) fn write(&self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if let Some(bloom) = self.bloom.get() {
            bloom.add(key);
        }
        let (_, memtable_bytes) = match value {
            Some(value) => self.tree.insert(key, value, self.seqno.next()),
            None => self.tree.remove(key, self.seqno.next()),
        };
        if memtable_bytes > MEMTABLE_BYTES {
            self.begin_flush().and_then(|()| self.begin_merge())
        } else {
            Ok(())
        }
    }

    pub(super) fn bookmark(&self) -> Result<Option<Bookmark>> {
        Ok(self.get(BOOKMARK_KEY)?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(super) fn set_bookmark(&self, bookmark: &Bookmark) -> Result<()> {
        self.write(BOOKMARK_KEY, Some(&serde_json::to_vec(bookmark).expect("a bookmark is plain data")))
    }

    pub(super) fn clear(&self) -> Result<()> {
        self.await_chores()?;
        if self.tree.approximate_len() == 0 {
            return Ok(());
        }
        self.slot.confirm().map_err(|error| self.failure(error))?;
        self.tree.clear().map_err(|error| self.failure(error))
    }

    /// Waits for the flush before it, which bounds memory to two memtables.
    fn begin_flush(&self) -> Result<()> {
        self.flusher.wait().map_err(|error| self.failure(error))?;
        self.tree.rotate_memtable();
        self.begin(&self.flusher, |tree| tree.flush(&tree.get_flush_lock(), NEWEST).map(drop));
        Ok(())
    }

    fn has_twice(&self, runs: u8) -> bool {
        self.tree.l0_run_count() >= 2 * usize::from(runs)
    }

    fn begin_merge(&self) -> Result<()> {
        let runs = if self.holds_rows { FEW_RUNS } else { RUNS_OF_KEYS };
        // Writing waits for a merge that has fallen far behind.
        if self.merger.is_busy() && !self.has_twice(runs) {
            return Ok(());
        }
        self.merger.wait().map_err(|error| self.failure(error))?;
        // Made by the writer, so each key is either in the tree by now or will be added by `write`.
        let is_wanted =
            !self.holds_rows && self.bloom.get().is_none() && self.tree.approximate_len() < Bloom::MOST_KEYS;
        let bloom = is_wanted.then(|| self.bloom.get_or_init(|| Arc::new(Bloom::new())).clone());
        self.begin(&self.merger, move |tree| {
            bloom.map_or(Ok(()), |bloom| fill(&bloom, tree))?;
            merge(tree, runs)
        });
        Ok(())
    }

    fn begin(&self, chore: &Chore, work: impl FnOnce(&AnyTree) -> lsm_tree::Result<()> + Send + 'static) {
        let (tree, slot) = (self.tree.clone(), self.slot.clone());
        *chore.thread() = Some(std::thread::spawn(move || {
            slot.confirm().map_err(|error| error.to_string())?;
            work(&tree).map_err(|error| error.to_string())
        }));
    }

    fn await_chores(&self) -> Result<()> {
        self.flusher.wait().and(self.merger.wait()).map_err(|error| self.failure(error))
    }

    fn close(&self) -> Result<()> {
        self.begin_flush()?;
        self.await_chores()?;
        // Every closing leaves a run, and a source with few keys never fills a memtable.
        if self.bloom.get().is_none() && self.has_twice(FEW_RUNS) {
            self.begin(&self.merger, |tree| merge(tree, FEW_RUNS));
        }
        Ok(())
    }
}

/// Work on the tree in the background, one piece at a time.
#[derive(Default)]
struct Chore(Mutex<Option<JoinHandle<Result<(), String>>>>);

impl Chore {
    fn thread(&self) -> MutexGuard<'_, Option<JoinHandle<Result<(), String>>>> {
        lock(&self.0)
    }

    fn is_busy(&self) -> bool {
        self.thread().as_ref().is_some_and(|thread| !thread.is_finished())
    }

    fn wait(&self) -> Result<(), String> {
        let Some(thread) = self.thread().take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err("working on it panicked".into()))
    }
}

fn fill(bloom: &Bloom, tree: &AnyTree) -> lsm_tree::Result<()> {
    tree.iter(NEWEST, None).try_for_each(|entry| entry.key().map(|key| bloom.add(&key)))?;
    bloom.complete();
    Ok(())
}

fn merge(tree: &AnyTree, runs: u8) -> lsm_tree::Result<()> {
    let strategy = Arc::new(Leveled::default().with_table_target_size(TABLE_BYTES).with_l0_threshold(runs));
    loop {
        let version = tree.current_version().id();
        tree.compact(strategy.clone(), NEWEST)?;
        if tree.current_version().id() == version {
            return Ok(());
        }
    }
}

fn unusable(dir: &Path, error: &dyn Display) -> Error {
    Error::Unavailable(format!(
        "the cache in {} cannot be used: {error}; free some space there, or point `cache_dir` at a writable directory",
        dir.display()
    ))
}

impl Store for Arc<Cache> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Cache::get(self, key)
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let entries = self.tree.range(from..to, NEWEST, None).take(limit).map(Guard::into_inner);
        entries
            .map(|entry| {
                entry.map(|(key, value)| (key.to_vec(), value.to_vec())).map_err(|error| self.failure(error))
            })
            .collect()
    }
}

impl Drop for Cache {
    /// Leaves the cache warm for the next user, or removes it if it has failed.
    fn drop(&mut self) {
        let flushed = !self.discard.load(Relaxed) && self.close().is_ok();
        if !(self.await_chores().is_ok() && flushed) && self.slot.confirm().is_ok() {
            drop(fs::remove_dir_all(self.slot.dir.join("tree")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> [u8; 32] {
        blake3::hash(&number.to_be_bytes()).into()
    }

    #[test]
    fn writes_and_removals_outlive_flushes_and_a_reopening() {
        let dir = tempfile::tempdir().unwrap();
        let value = |number: u32| [number as u8; 4000];
        for round in 0..3 {
            let cache = Cache::open(dir.path(), "erp", round == 1).unwrap();
            for number in round * 4000..(round + 1) * 4000 {
                cache.write(&key(number), Some(&value(number))).unwrap();
                if number % 3 == 0 {
                    cache.write(&key(number / 3), None).unwrap();
                }
            }
        }
        let cache = Cache::open(dir.path(), "erp", false).unwrap();
        for number in 0..12_000 {
            assert_eq!(
                cache.get(&key(number)).unwrap(),
                (number >= 4000).then(|| value(number).to_vec()),
                "{number}"
            );
        }
    }

    #[test]
    fn the_filter_hides_no_key_written_before_or_after_it_was_made() {
        let dir = tempfile::tempdir().unwrap();
        Cache::open(dir.path(), "erp", false).unwrap().write(&key(0), Some(b"")).unwrap();
        let cache = Cache::open(dir.path(), "erp", false).unwrap();
        for number in 1..5000 {
            cache.write(&key(number), Some(&[0; 4000])).unwrap();
        }
        cache.await_chores().unwrap();
        assert!((0..5000).all(|number| cache.get(&key(number)).unwrap().is_some()));
        let bloom = cache.bloom.get().expect("a memtable has filled");
        assert!((5000..6000).all(|number| bloom.rules_out(&key(number))));
    }

    #[test]
    fn two_users_of_a_directory_get_caches_of_their_own() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Cache::open(dir.path(), "erp", false).unwrap());
        first.write(b"key", Some(b"value")).unwrap();
        assert_eq!(second.get(b"key").unwrap(), None);
    }
}
