//! Changes and requests to [`Commit`]s: ids, deduplication, the envelope, dead letters.
//!
//! The invariant: every effect of a change is in the same commit as, or an earlier commit than,
//! the first checkpoint that covers it. Nothing here knows Kafka.

mod backfill;
mod batch;
mod commit;
mod dead_letter;
mod envelope;
mod head;
pub mod history;
mod id;
mod kept_change;
mod keys;
mod plan;
mod recall;
mod request;
mod roster;
mod rows;
mod state;
mod task;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, fmt::Write, rc::Rc, sync::Arc};

pub use backfill::{Backfill, Counts, Ended, Scope};
pub use commit::{Commit, Outcome, Tally};
pub use dead_letter::DeadLetter;
pub use envelope::Origin;
pub use head::{Head, Phase};
pub use id::{Id, random_name};
pub use kept_change::{KeptChange, Row};
pub use plan::Plan;
pub use recall::recall_message;
pub use request::{Acceptance, Request, Task};
pub use roster::Roster;
use rowcall_change::{Action, Change, Checkpoint, Result, State, Table};
pub use state::{Entry, HEAD_KEY, NothingStored, ORIGIN_KEY, ROSTER_KEY, StateWrite, Store};

use self::{
    batch::Batches,
    commit::Start,
    dead_letter::Refusal,
    envelope::{Occasion, Template, Times},
    history::{Recorder, Shape},
    keys::{Keys, Sweeper},
    state::Overlay,
};
use crate::rules::{Decision, Rule, TableRules};

/// A commit is handed on at this size.
const FULL: usize = 256 << 10;
const FULL_WITH_BATCH: usize = 4 << 20;
const MOST_DETACHED_KEYS: usize = 500_000;

/// The largest records that the topics take, in bytes.
#[derive(Clone, Debug)]
pub struct SizeLimits {
    /// One for each of the source's triggers.
    pub starts: Vec<usize>,
    pub dead_letters: usize,
}

impl SizeLimits {
    /// No record is larger, whatever its topic allows.
    pub const MOST: usize = 16 << 20;

    /// The limits of topics that rowcall makes itself.
    pub fn usual(plan: &Plan) -> Self {
        Self { starts: vec![Self::MOST; plan.triggers().len()], dead_letters: Self::MOST }
    }
}

/// One source's engine.
pub struct Engine {
    plan: Rc<Plan>,
    /// These three have an entry for each trigger.
    rules: Vec<Rc<Rule>>,
    id_seeds: Vec<id::Seed>,
    keys: Vec<Option<Keys>>,
    limits: SizeLimits,
    head: Head,
    roster: Roster,
    /// Since the last cut, and in more than the checkpoint.
    head_changed: bool,
    roster_changed: bool,
    state: Overlay,
    sweeper: Sweeper,
    /// By the address of the table, which each binding keeps alive.
    bindings: HashMap<*const Table, Box<Binding>, foldhash::fast::RandomState>,
    /// The binding of the last change's table, which is not in `bindings` meanwhile.
    latest: Option<Box<Binding>>,
    filling: Commit,
    batches: Batches,
    decisions: Vec<(usize, Decision)>,
    position: String,
    times: Times,
    recorder: Option<Recorder>,
}

/// The work that depends only on a table's shape.
struct Binding {
    table: Rc<Table>,
    watch: usize,
    /// The trigger of each rule.
    triggers: Vec<usize>,
    rules: TableRules,
    /// For each rule, made when it first fires.
    templates: Vec<Option<Template>>,
    /// Made when a change is first recorded.
    shape: Option<Arc<Shape>>,
}

impl Binding {
    fn new(table: &Rc<Table>, watch: usize, triggers: Vec<usize>, rules: &[Rc<Rule>]) -> Box<Self> {
        let templates = rules.iter().map(|_| None).collect();
        Box::new(Self {
            table: table.clone(),
            watch,
            triggers,
            rules: TableRules::bind(table, rules),
            templates,
            shape: None,
        })
    }
}

impl Engine {
    /// `roster` has adopted `plan`.
    pub fn new(plan: Rc<Plan>, head: Head, roster: Roster, store: Rc<dyn Store>, limits: SizeLimits) -> Self {
        let keys: Vec<_> = plan.triggers().iter().map(|trigger| Keys::of(&plan, trigger, &roster)).collect();
        let seed = |id| id::Seed::new(&["change", &plan.config.name, &plan.source.name, &head.epoch, id]);
        Self {
            rules: plan.rules_with_key_names(&roster),
            id_seeds: plan.triggers().iter().map(|trigger| seed(&trigger.id)).collect(),
            sweeper: Sweeper::new(keys.iter().flatten(), &roster, &head),
            keys,
            limits,
            state: Overlay::new(store, &head),
            head,
            roster,
            head_changed: false,
            roster_changed: false,
            batches: Batches::default(),
            bindings: HashMap::default(),
            latest: None,
            filling: Commit::default(),
            decisions: Vec::new(),
            position: String::new(),
            times: Times::default(),
            recorder: None,
            plan,
        }
    }

    /// An engine that remembers nothing from before, for `tail` and `test`.
    pub fn detached(plan: Rc<Plan>) -> Self {
        Self::detached_over(plan, Rc::new(NothingStored))
    }

    /// Likewise, for a caller that puts each commit's state into `store`.
    pub fn detached_over(plan: Rc<Plan>, store: Rc<dyn Store>) -> Self {
        let roster = Roster::default().adopt(&plan, 0, &[]).expect("an empty roster refuses nothing");
        let limits = SizeLimits::usual(&plan);
        Self::new(plan, Head::first(String::new()), roster, store, limits)
    }

    pub fn change(&mut self, change: &Change<'_>) -> Result<()> {
        let latest = self.latest.take_if(|latest| Rc::ptr_eq(&latest.table, change.table));
        let Some(mut binding) = latest.or_else(|| self.switch_to(change.table)) else { return Ok(()) };
        let result = self.apply(change, &mut binding);
        self.latest = Some(binding);
        result
    }

    fn switch_to(&mut self, table: &Rc<Table>) -> Option<Box<Binding>> {
        if let Some(latest) = self.latest.take() {
            self.bindings.insert(Rc::as_ptr(&latest.table), latest);
        }
        self.bindings.remove(&Rc::as_ptr(table)).or_else(|| self.bind(table))
    }

    /// Each of the table's triggers, by its index, with what it makes of the change.
    pub fn explain(&mut self, change: &Change<'_>) -> Vec<(usize, Decision)> {
        let Some(mut binding) = self.bind(change.table) else { return Vec::new() };
        let triggers = self.plan.triggers_of(binding.watch).iter().enumerate();
        triggers.map(|(rule, trigger)| (*trigger, binding.rules.judge(rule, change))).collect()
    }

    fn bind(&mut self, table: &Rc<Table>) -> Option<Box<Binding>> {
        let watch = self.plan.table_index(&table.name)?;
        // Shapes that the connector has let go of cannot come again.
        self.bindings.retain(|_, binding| Rc::strong_count(&binding.table) > 1);
        let rules: Vec<_> = self.plan.triggers_of(watch).iter().map(|i| self.rules[*i].clone()).collect();
        Some(Binding::new(table, watch, self.plan.triggers_of(watch).to_vec(), &rules))
    }

    fn apply(&mut self, change: &Change<'_>, binding: &mut Binding) -> Result<()> {
        self.filling.tally.count_change(binding.watch, change);
        self.batches.enter(change.transaction, &mut self.filling);
        if change.action == Action::Create {
            self.note_created(change, binding.watch);
        }
        self.record_change(change, binding, Origin::STREAM);
        let mut decisions = std::mem::take(&mut self.decisions);
        match change.defect {
            None => binding.rules.decide(change, &mut decisions),
            Some(defect) => self.fail_all(change, defect, binding.watch, &mut decisions),
        }
        if !decisions.is_empty() {
            self.note_position(change);
        }
        for (rule, decision) in decisions.drain(..) {
            let trigger = binding.triggers[rule];
            let id = self.id_seeds[trigger].id(self.position.as_bytes());
            let outcome =
                self.act(change, binding, rule, decision, Occasion { id, origin: Origin::STREAM })?;
            self.filling.tally.outcomes.push((trigger, outcome));
        }
        self.decisions = decisions;
        Ok(())
    }

    /// A change with unknown values is a dead letter for each trigger that it could have started.
    fn fail_all(&self, change: &Change<'_>, defect: &str, watch: usize, out: &mut Vec<(usize, Decision)>) {
        for (rule, trigger) in self.plan.triggers_of(watch).iter().enumerate() {
            let trigger = &self.plan.triggers()[*trigger];
            let muted = change.transaction.muted && trigger.skippable;
            if trigger.enabled && trigger.actions.contains(change.action) && !muted {
                out.push((rule, Decision::Fail(defect.to_owned())));
            }
        }
    }

    fn note_position(&mut self, change: &Change<'_>) {
        self.position.clear();
        write!(self.position, "{}", change.position).expect("writing to memory cannot fail");
    }

    /// Carries out one decision about the change whose position was last noted.
    fn act(
        &mut self,
        change: &Change<'_>,
        binding: &mut Binding,
        rule: usize,
        decision: Decision,
        occasion: Occasion,
    ) -> Result<Outcome> {
        let trigger = binding.triggers[rule];
        if occasion.origin != Origin::STREAM {
            self.record_change(change, binding, occasion.origin);
        }
        let reason = match decision {
            Decision::Skip(why) => {
                return Ok(self.record_verdict(
                    (trigger, Outcome::Skipped, occasion.id),
                    Some(why.reason()),
                    None,
                ));
            }
            Decision::Fail(reason) => reason,
            Decision::Start { key, variables } => {
                let template = binding.templates[rule]
                    .get_or_insert_with(|| Template::new(&self.plan, trigger, change.table));
                match self.start(change, trigger, template, key.as_deref(), variables.as_deref(), occasion)? {
                    Ok(outcome) => return Ok(outcome),
                    Err(refusal) => self.reason_for(refusal, change, trigger),
                }
            }
        };
        self.record_verdict((trigger, Outcome::Failed, occasion.id), Some(&reason), None);
        self.bury(change, binding.watch, trigger, reason, occasion);
        Ok(Outcome::Failed)
    }

    fn start(
        &mut self,
        change: &Change<'_>,
        trigger: usize,
        template: &Template,
        key: Option<&str>,
        variables: Option<&str>,
        mut occasion: Occasion,
    ) -> Result<Result<Outcome, Refusal>> {
        let commit_micros = change.transaction.commit_micros;
        let mut claim = None;
        if let (Some(key), Some(keys)) = (key, &self.keys[trigger]) {
            let Some(fresh) = keys.claim(key, commit_micros, occasion, &self.state)? else {
                return Ok(Ok(self.record_verdict(
                    (trigger, Outcome::Duplicate, occasion.id),
                    Some(key),
                    None,
                )));
            };
            occasion.id = fresh.id;
            claim = Some(fresh);
        }
        if change.transaction.chain.is_too_deep() {
            return Ok(Err(Refusal::TooDeep));
        }
        let time = self.times.text(commit_micros);
        let message = envelope::Message { change, occasion, position: &self.position, time, variables };
        let limit = self.limits.starts[trigger];
        let shrunk = match &self.plan.triggers()[trigger].batch {
            Some(batch) => self.batches.add((trigger, batch), template, &message, limit, &mut self.filling),
            None => {
                let Commit { keys, bytes, starts, .. } = &mut self.filling;
                template.write(&message, limit, keys, bytes).map(|written| {
                    starts.push(Start { trigger, id: occasion.id, key: written.key, message: written.value });
                    written.shrunk
                })
            }
        };
        let Some(shrunk) = shrunk else { return Ok(Err(Refusal::TooLarge)) };
        if occasion.origin == Origin::STREAM {
            self.filling.tally.count_start(commit_micros);
        }
        if let Some(claim) = claim {
            self.remember(trigger, claim);
        }
        let outcome = if shrunk { Outcome::StartedShrunk } else { Outcome::Started };
        Ok(Ok(self.record_verdict((trigger, outcome, occasion.id), key, variables)))
    }

    fn remember(&mut self, trigger: usize, claim: keys::Claim) {
        let keys = self.keys[trigger].as_mut().expect("a claim comes from keys");
        if keys.remember(claim, &mut self.state) {
            self.roster.mark_used(&self.plan.triggers()[trigger].id);
            self.roster_changed = true;
        }
        self.sweeper.note_key();
    }

    /// The commit being filled goes out at once, even if it has only a checkpoint.
    pub fn hurry(&mut self) {
        self.filling.is_awaited = true;
    }

    /// The connector's own corner of the state.
    pub fn connector_state(&mut self) -> &mut dyn State {
        &mut self.state
    }

    /// About how many bytes the commit being filled holds.
    pub fn size(&self) -> usize {
        self.filling.size() + self.state.fresh_bytes()
    }

    /// Whether the commit should be cut. That closes open batches, so they buy some more room.
    pub fn is_full(&self) -> bool {
        self.size() >= if self.holds_rows() { FULL_WITH_BATCH } else { FULL }
    }

    /// Whether a batch is open.
    pub fn holds_rows(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Ends the commit being filled at `checkpoint`. `None` if there is nothing new.
    pub fn cut(&mut self, checkpoint: Checkpoint) -> Result<Option<Commit>> {
        self.batches.close_all(&mut self.filling);
        self.sweeper.sweep(self.filling.tally.newest_micros, &mut self.state)?;
        if std::mem::take(&mut self.roster_changed) {
            self.state.put(ROSTER_KEY, Some(&self.roster.encode()));
        }
        let phase = Phase::Reading { checkpoint, gap: None };
        if !std::mem::take(&mut self.head_changed) && self.size() == 0 && phase == self.head.phase {
            return Ok(None);
        }
        self.head.phase = phase;
        self.head.sequence += 1;
        let next = self.filling.successor();
        let mut commit = std::mem::replace(&mut self.filling, next);
        commit.state_writes = self.state.take_fresh();
        commit.head = self.head.clone();
        if let Some(recorder) = &mut self.recorder {
            recorder.cut(&self.head);
        }
        Ok(Some(commit))
    }

    /// The store now holds all commits up to this one, so they need no room here.
    pub fn stored_through(&mut self, sequence: u64) {
        self.state.forget_through(sequence);
    }

    /// A cut for an engine with no store behind it, which forgets its keys when they grow many.
    pub fn cut_detached(&mut self, checkpoint: Checkpoint) -> Result<Option<Commit>> {
        let commit = self.cut(checkpoint)?;
        self.state.forget_keys_beyond(MOST_DETACHED_KEYS);
        Ok(commit)
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn head(&self) -> &Head {
        &self.head
    }
}
