//! Writing the engine's changes into the history, and making a start's message again from there.

use rowcall_change::Change;

use super::{
    Binding, Engine, Id, Outcome, Plan,
    envelope::{Message, Occasion, Origin, Template, Times},
    history::{Recorder, Verdict},
};
use crate::rules::{Rule, is_credential};

impl Engine {
    pub fn record_with(&mut self, recorder: Option<Recorder>) {
        self.recorder = recorder;
    }

    /// Whether a column is a credential that none of its table's triggers `needs`.
    pub(super) fn withholds(&self, table: usize, column: &str, needs: fn(&Rule, &str) -> bool) -> bool {
        is_credential(column)
            && !self.plan.triggers_of(table).iter().any(|trigger| needs(&self.rules[*trigger], column))
    }

    pub(super) fn record_change(&mut self, change: &Change<'_>, binding: &mut Binding, origin: Origin) {
        let Some(recorder) = &self.recorder else { return };
        let shape = binding.shape.get_or_insert_with(|| {
            let withheld =
                change.table.columns.iter().map(|column| self.withholds(binding.watch, column, Rule::reads));
            recorder.shape(change.table, withheld.collect(), origin.backfill)
        });
        if let Some(recorder) = &mut self.recorder {
            recorder.change(change, shape, origin, self.head.sequence + 1);
        }
    }

    /// About the change that was last recorded. `text` is the key, or the reason.
    pub(super) fn record_verdict(
        &mut self,
        (trigger, outcome, id): (usize, Outcome, Id),
        text: Option<&str>,
        variables: Option<&str>,
    ) -> Outcome {
        if let Some(recorder) = &mut self.recorder {
            let (text, variables) = (text.unwrap_or_default(), variables.or(Some("")));
            recorder.verdict(&Verdict { trigger, outcome, id, position: &self.position, text, variables });
        }
        outcome
    }
}

/// The message of a start that the history tells of; for a trigger with `batch`, the row's part of
/// it. `trigger` is an index into `plan`. Values that were not kept are `omitted`.
pub fn recall_message(
    plan: &Plan,
    trigger: usize,
    change: &Change<'_>,
    origin: Origin,
    verdict: &Verdict<'_>,
) -> Option<String> {
    let (mut times, mut out) = (Times::default(), Vec::new());
    let message = Message {
        change,
        occasion: Occasion { id: verdict.id, origin },
        position: verdict.position,
        time: times.text(change.transaction.commit_micros),
        variables: verdict.variables.filter(|variables| !variables.is_empty()),
    };
    Template::new(plan, trigger, change.table).write(&message, usize::MAX, &mut Vec::new(), &mut out)?;
    String::from_utf8(out).ok()
}
