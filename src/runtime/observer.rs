//! Turning durable commits into metrics.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use prometheus::{IntCounter, IntGauge, local::LocalHistogram};
use rowcall_change::Action;

use super::{
    metrics,
    rates::{Counts, Rates},
};
use crate::{
    clock::now_micros,
    dispatch::Observer,
    engine::{Head, Outcome, Plan, Tally, history::Spell},
    lock::lock,
};

fn seconds_between(earlier_micros: i64, later_micros: i64) -> f64 {
    later_micros.saturating_sub(earlier_micros).max(0) as f64 / 1e6
}

/// The commit time of a source's oldest change that is not durable, or zero. It outlives a failure
/// and is turned into an age when scraped, so the lag grows while nothing moves.
#[derive(Clone, Default)]
pub struct Lag(Arc<AtomicI64>);

static LAGS: Mutex<BTreeMap<String, Lag>> = Mutex::new(BTreeMap::new());

impl Lag {
    fn all() -> std::sync::MutexGuard<'static, BTreeMap<String, Self>> {
        lock(&LAGS)
    }

    pub fn of(source: &str) -> Self {
        Self::all().entry(source.to_owned()).or_default().clone()
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn forget(source: &str) {
        Self::all().remove(source);
        drop(metrics::LAG.remove_label_values(&[source]));
    }

    pub fn publish_all() {
        for (source, lag) in Self::all().iter() {
            let since = lag.0.load(Relaxed);
            metrics::LAG.with_label_values(&[source]).set(if since == 0 {
                0.0
            } else {
                seconds_between(since, now_micros())
            });
        }
    }
}

struct TableCounters {
    changes: [IntCounter; Action::ALL.len()],
    enabled_triggers: Vec<usize>,
    /// In the transaction being counted.
    seen: u64,
}

struct TriggerCounters {
    id: String,
    /// Started, skipped, duplicate, failed.
    outcomes: [IntCounter; 4],
    oversized: IntCounter,
    /// The changes that it did not skip, in the transaction being counted.
    decided: u64,
    /// Its outcomes in the transaction being counted.
    fresh: Counts,
}

impl TriggerCounters {
    fn count(&mut self, outcome: Outcome, times: u64) {
        let index = match outcome {
            Outcome::Started | Outcome::StartedShrunk => 0,
            Outcome::Skipped => 1,
            Outcome::Duplicate => 2,
            Outcome::Failed => 3,
        };
        self.outcomes[index].inc_by(times);
        self.fresh[index] += times;
        if outcome == Outcome::StartedShrunk {
            self.oversized.inc_by(times);
        }
    }
}

pub struct Counter {
    source: String,
    tables: Vec<TableCounters>,
    triggers: Vec<TriggerCounters>,
    latency: LocalHistogram,
    commits: IntCounter,
    dead_letters: IntGauge,
    lag: Lag,
    rates: Rates,
    /// `None` if there is no history.
    spell: Option<Arc<Spell>>,
    /// Keeps a stream of failures to a line a minute.
    warned_micros: i64,
}

impl Counter {
    pub fn new(plan: &Plan, head: &Head, rates: Rates, spell: Option<Arc<Spell>>) -> Self {
        let source = plan.source.name.as_str();
        let table = |(index, name): (usize, &rowcall_change::TableName)| {
            let name = name.to_string();
            metrics::UNSEEN_DELETES.with_label_values(&[source, &name]);
            TableCounters {
                changes: Action::ALL
                    .map(|action| metrics::CHANGES.with_label_values(&[source, &name, action.name()])),
                enabled_triggers: plan
                    .triggers_of(index)
                    .iter()
                    .copied()
                    .filter(|trigger| plan.triggers()[*trigger].enabled)
                    .collect(),
                seen: 0,
            }
        };
        let trigger = |id: &str| TriggerCounters {
            id: id.to_owned(),
            outcomes: ["started", "skipped", "duplicate", "failed"]
                .map(|outcome| metrics::DECISIONS.with_label_values(&[id, outcome])),
            oversized: metrics::OVERSIZED.with_label_values(&[id]),
            decided: 0,
            fresh: Counts::default(),
        };
        let dead_letters = metrics::DEAD_LETTERS.with_label_values(&[source]);
        dead_letters.set(head.dead_letters as i64);
        Self {
            source: source.to_owned(),
            tables: plan.tables().enumerate().map(table).collect(),
            triggers: plan.triggers().iter().map(|config| trigger(&config.id)).collect(),
            latency: metrics::START_LATENCY.with_label_values(&[source]).local(),
            commits: metrics::COMMITS.with_label_values(&[source]),
            dead_letters,
            lag: Lag::of(source),
            rates,
            spell,
            warned_micros: 0,
        }
    }

    fn count(&mut self, tally: &Tally, now: i64) {
        for (table, counts) in &tally.changes {
            let table = &mut self.tables[*table];
            table.seen += counts.iter().sum::<u64>();
            table.changes.iter().zip(counts).for_each(|(counter, count)| counter.inc_by(*count));
        }
        for run in tally.outcomes.chunk_by(|a, b| a == b) {
            let (trigger, outcome) = run[0];
            self.triggers[trigger].count(outcome, run.len() as u64);
            self.triggers[trigger].decided += run.len() as u64;
            self.warn_of(trigger, outcome, now);
        }
        for (trigger, outcome) in &tally.requested {
            self.triggers[*trigger].count(*outcome, 1);
        }
        for (commit_micros, starts) in &tally.start_times {
            (0..*starts).for_each(|_| self.latency.observe(seconds_between(*commit_micros, now)));
        }
    }

    fn warn_of(&mut self, trigger: usize, outcome: Outcome, now: i64) {
        let message = match outcome {
            Outcome::Failed => "a change became a dead letter; `rowcall dead-letters` shows why",
            Outcome::StartedShrunk => {
                "a start was too large for its topic, and went without its largest columns"
            }
            _ => return,
        };
        if seconds_between(self.warned_micros, now) > 60.0 {
            self.warned_micros = now;
            tracing::warn!(source = self.source, trigger = self.triggers[trigger].id, "{message}");
        }
    }
}

impl Observer for Counter {
    fn sending(&mut self, tally: &Tally) {
        if let Some(oldest) = tally.oldest_micros {
            self.lag.0.store(oldest, Relaxed);
        }
    }

    fn committed(&mut self, head: &Head, tallies: &[Tally], behind: bool) {
        if let Some(spell) = &self.spell {
            spell.note_committed(head);
        }
        let now = now_micros();
        for tally in tallies {
            self.count(tally, now);
        }
        // Skips are counted by subtraction, so that a change costs nothing for triggers it misses.
        for table in self.tables.iter_mut().filter(|table| table.seen > 0) {
            for trigger in &table.enabled_triggers {
                let trigger = &mut self.triggers[*trigger];
                let skipped = table.seen - std::mem::take(&mut trigger.decided);
                trigger.count(Outcome::Skipped, skipped);
            }
            table.seen = 0;
        }
        let active = self.triggers.iter_mut().filter(|trigger| trigger.fresh != Counts::default());
        self.rates.add(now, active.map(|trigger| (&trigger.id, std::mem::take(&mut trigger.fresh))));
        self.latency.flush();
        self.commits.inc();
        self.dead_letters.set(head.dead_letters as i64);
        let newest = tallies.iter().rev().find_map(|tally| tally.newest_micros);
        self.lag.0.store(newest.filter(|_| behind).unwrap_or(0), Relaxed);
    }
}
