//! Recent changes as they were read, with what really became of them, in a bounded amount of memory.
//!
//! The invariant: a record is shown only once the commit that holds its effects is durable. What a
//! failed spell left uncommitted stays unseen, so a change that is read again appears once.

mod record;
mod recorder;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use rowcall_change::{Actions, Checkpoint, Table, TableName, Watch};

pub use self::{
    record::{Cell, Packed, Record, Verdict},
    recorder::Recorder,
};
use super::{Head, Plan, random_name};
use crate::{
    clock::now_micros,
    config::{Config, Source, Trigger},
    lock::lock,
};

/// What is dropped at a time.
const PAGE_BYTES: usize = 16 << 10;
/// What a page costs beside its records.
const PAGE_OVERHEAD: usize = 128;
/// Records keep their configuration alive, so those of old ones go when these have this many
/// triggers together. One counts as at least twenty.
const MOST_OLD_TRIGGERS: usize = 2_000;

/// One stretch of reading a source, under one configuration.
pub struct Spell {
    pub name: String,
    pub config: Arc<Config>,
    pub source: Arc<Source>,
    pub default_schema: String,
    /// When this process first saw these triggers.
    pub loaded_micros: i64,
    /// The actions that are read of each table, and since when this process has read them with no
    /// other in between.
    watched: BTreeMap<TableName, (Actions, i64)>,
    /// The sequence number of the last durable commit.
    committed: AtomicU64,
    /// The commits that are on their way.
    sent: Mutex<VecDeque<(u64, Option<Checkpoint>)>>,
}

impl Spell {
    /// A head that the engine did not cut, such as a gap's, covers none of the changes since its last cut.
    pub fn note_committed(&self, head: &Head) {
        let mut sent = lock(&self.sent);
        while let Some((sequence, _)) = sent.pop_front_if(|(sequence, _)| *sequence <= head.sequence) {
            self.committed.store(sequence, Relaxed);
        }
    }

    fn note_sent(&self, head: &Head) {
        lock(&self.sent).push_back((head.sequence, head.checkpoint().cloned()));
    }

    /// Learns from the head that Kafka has whether a commit whose answer was lost went through.
    /// Returns whether that head is this spell's.
    fn settle(&self, stored: &Head) -> bool {
        if lock(&self.sent).contains(&(stored.sequence, stored.checkpoint().cloned())) {
            self.note_committed(stored);
        }
        self.committed.load(Relaxed) == stored.sequence
    }
}

/// What is needed to read a record.
pub struct Shape {
    pub spell: Arc<Spell>,
    pub table: Table,
    withheld: Vec<bool>,
    is_of_backfill: bool,
}

impl Shape {
    /// Those on its table, with their indexes in the spell's source.
    pub fn triggers(&self) -> impl Iterator<Item = (usize, &Trigger)> {
        let TableName { schema, name } = &self.table.name;
        self.spell.source.triggers.iter().enumerate().filter(move |(_, Trigger { table, .. })| {
            table.value.name == *name
                && table.value.schema.as_ref().unwrap_or(&self.spell.default_schema) == schema
        })
    }

    pub fn has_trigger(&self, id: &str) -> bool {
        self.triggers().any(|(_, trigger)| trigger.id == id)
    }
}

#[derive(Clone)]
pub struct Page {
    pub shape: Arc<Shape>,
    bytes: Vec<u8>,
    /// The time of its last record.
    last_micros: i64,
}

impl Page {
    /// Those that are durable, newest first.
    pub fn records(&self) -> impl Iterator<Item = Packed<'_>> {
        let committed = self.shape.spell.committed.load(Relaxed);
        let durable = record::split(&self.bytes).take_while(|record| record.stamp().sequence <= committed);
        durable.collect::<Vec<_>>().into_iter().rev()
    }

    fn size(&self) -> usize {
        self.bytes.capacity() + PAGE_OVERHEAD
    }

    fn takes(&self, shape: &Arc<Shape>, bytes: usize) -> bool {
        let is_alike = || Arc::ptr_eq(&self.shape.spell, &shape.spell) && self.shape.table == shape.table;
        self.bytes.len() + bytes <= PAGE_BYTES && (Arc::ptr_eq(&self.shape, shape) || is_alike())
    }
}

/// One table's pages, oldest first. A copy shares them.
#[derive(Clone, Default)]
pub struct Shelf {
    pub pages: VecDeque<Arc<Page>>,
    size: usize,
    /// The time of the last record that was dropped.
    pub dropped_through_micros: Option<i64>,
    /// That was for lack of room.
    pub is_full: bool,
}

impl Shelf {
    fn append(&mut self, shape: &Arc<Shape>, records: &[u8], last_micros: i64) {
        match self.pages.back_mut().filter(|last| last.takes(shape, records.len())) {
            Some(last) => {
                self.size -= last.size();
                let page = Arc::make_mut(last);
                let room = (page.bytes.len() + records.len()).next_power_of_two();
                page.bytes.reserve_exact(room - page.bytes.len());
                page.bytes.extend_from_slice(records);
                page.last_micros = last_micros;
            }
            None => self.pages.push_back(Arc::new(Page {
                shape: shape.clone(),
                bytes: records.to_vec(),
                last_micros,
            })),
        }
        self.size += self.pages.back().map_or(0, |last| last.size());
    }

    /// Returns the room that this frees.
    fn drop_oldest(&mut self, is_full: bool) -> usize {
        self.is_full = is_full;
        let Some(page) = self.pages.pop_front() else { return 0 };
        self.dropped_through_micros = Some(page.last_micros);
        self.size -= page.size();
        page.size()
    }
}

#[derive(Default)]
struct Store {
    limit: usize,
    size: usize,
    /// By source.
    sources: BTreeMap<String, Stock>,
    /// The configurations that records may refer to, oldest first.
    configs: VecDeque<Arc<Config>>,
}

/// What is kept of one source.
#[derive(Clone)]
pub struct Stock {
    last_spell: Arc<Spell>,
    /// For changes, and for backfilled rows, which would otherwise push out all changes.
    pub shelves: BTreeMap<TableName, [Shelf; 2]>,
}

impl Stock {
    /// The tables that were read last, each with the time since which none of its changes has
    /// gone past this process.
    pub fn read_since_micros(&self) -> impl Iterator<Item = (&TableName, i64)> {
        self.last_spell.watched.iter().map(|(table, (_, since))| (table, *since))
    }
}

impl Store {
    /// The fullest table of the fullest source gives way, so a busy one leaves the quiet ones alone.
    fn trim(&mut self) {
        while self.size > self.limit {
            let size =
                |stock: &&mut Stock| stock.shelves.values().flatten().map(|shelf| shelf.size).sum::<usize>();
            let shelves =
                self.sources.values_mut().max_by_key(size).map(|stock| stock.shelves.values_mut().flatten());
            let Some(fullest) = shelves.and_then(|shelves| shelves.max_by_key(|shelf| shelf.size)) else {
                return;
            };
            self.size -= fullest.drop_oldest(true);
        }
    }

    /// Drops each table's pages up to the last of a spell that `is_over` accepts.
    fn drop_through(&mut self, is_over: impl Fn(&Spell) -> bool) {
        for shelf in self.sources.values_mut().flat_map(|stock| stock.shelves.values_mut().flatten()) {
            let count =
                shelf.pages.iter().rposition(|page| is_over(&page.shape.spell)).map_or(0, |last| last + 1);
            self.size -= (0..count).map(|_| shelf.drop_oldest(false)).sum::<usize>();
        }
    }

    fn note_config(&mut self, config: &Arc<Config>) {
        if !self.configs.iter().any(|known| Arc::ptr_eq(known, config)) {
            self.configs.push_back(config.clone());
        }
        let weight = |config: &Arc<Config>| config.triggers().count().max(20);
        while self.configs.len() > 2 && self.configs.iter().map(weight).sum::<usize>() > MOST_OLD_TRIGGERS {
            let oldest = self.configs.pop_front().expect("there are several");
            let reading: Vec<_> = self.sources.values().map(|stock| stock.last_spell.clone()).collect();
            self.drop_through(|spell| {
                Arc::ptr_eq(&spell.config, &oldest) && reading.iter().all(|other| other.name != spell.name)
            });
        }
    }
}

/// This process's history. Clones are the same one.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Store>>);

impl History {
    /// Sets the limit in bytes. Zero turns the history off.
    pub fn resize(&self, limit: usize) {
        let mut store = lock(&self.0);
        store.limit = limit;
        store.trim();
    }

    /// Begins a spell that found `stored` in Kafka, and whose first commit follows `head`.
    pub fn begin(
        &self,
        plan: &Plan,
        loaded_micros: i64,
        stored: Option<&Head>,
        head: &Head,
    ) -> Option<Recorder> {
        let mut store = lock(&self.0);
        if plan.config.history == 0 {
            return None;
        }
        let last = store.sources.get(&plan.source.name).map(|stock| &stock.last_spell);
        let continued = last.filter(|last| stored.is_some_and(|stored| last.settle(stored)));
        let now = now_micros();
        let since = |Watch { table, actions }| {
            let before = continued.and_then(|last| last.watched.get(&table));
            let unbroken = before.filter(|(read, _)| read.union(actions) == *read);
            (table, (actions, unbroken.map_or(now, |(_, since)| *since)))
        };
        let spell = Arc::new(Spell {
            name: random_name(),
            config: plan.config.clone(),
            source: plan.source.clone(),
            default_schema: plan.default_schema().to_owned(),
            loaded_micros,
            watched: plan.watches().into_iter().map(since).collect(),
            committed: head.sequence.into(),
            sent: Mutex::default(),
        });
        let new = || Stock { last_spell: spell.clone(), shelves: BTreeMap::new() };
        store.sources.entry(plan.source.name.clone()).or_insert_with(new).last_spell = spell.clone();
        store.note_config(&plan.config);
        Some(Recorder::new(self.clone(), spell))
    }

    fn append<'a>(&self, runs: impl Iterator<Item = (&'a Arc<Shape>, &'a [u8], i64)>) {
        let store = &mut *lock(&self.0);
        for (shape, records, last_micros) in runs {
            let stock = store.sources.get_mut(&shape.spell.source.name).expect("its spell has begun");
            let shelves = match stock.shelves.get_mut(&shape.table.name) {
                Some(shelves) => shelves,
                None => stock.shelves.entry(shape.table.name.clone()).or_default(),
            };
            let shelf = &mut shelves[usize::from(shape.is_of_backfill)];
            store.size -= shelf.size;
            shelf.append(shape, records, last_micros);
            store.size += shelf.size;
        }
        store.trim();
    }

    /// What is kept of a source now. Whatever was recorded before one of its columns was excluded
    /// is dropped first, since keys, variables and errors can quote that column too.
    pub fn stock(&self, source: &Source) -> Option<Stock> {
        let mut store = lock(&self.0);
        store.drop_through(|spell| {
            let then = &spell.source;
            then.name == source.name
                && !source.exclude_columns.iter().all(|column| then.exclude_columns.contains(column))
        });
        store.sources.get(&source.name).cloned()
    }
}
