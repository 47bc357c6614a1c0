//! What the rules of one table decide for a change.
//!
//! The invariant: a value that the database did not send is never taken for null or for unchanged.
//! A rule that depends on one fails.

use std::rc::Rc;

use rowcall_change::{Action, Actions, Change, Table};

use super::{
    Decision, Rule, Skip,
    expression::{Evaluator, Expression, Outcome},
    index::Index,
    scalar::Scalar,
    shortcut::{Lowering, Node, Source, write_entry},
};

/// The rules of one table, bound to one shape of it.
pub struct TableRules {
    rules: Vec<Bound>,
    /// Every column that some rule needs.
    needed: Vec<usize>,
    index: Index,
    evaluator: Evaluator,
    /// Kept for its allocation.
    candidates: Vec<usize>,
}

impl TableRules {
    pub fn bind(table: &Table, rules: &[Rc<Rule>]) -> Self {
        let mut lowering = Lowering::new(table);
        let rules: Vec<_> = rules.iter().map(|rule| Bound::new(rule, table, &mut lowering)).collect();
        let actions = |rule: &Rule| if rule.enabled { rule.actions } else { Actions::default() };
        Self {
            needed: distinct(rules.iter().flat_map(|bound| bound.needed.iter().copied())),
            index: Index::new(rules.iter().map(|bound| (actions(&bound.rule), &bound.condition))),
            rules,
            evaluator: Evaluator::default(),
            candidates: Vec::new(),
        }
    }

    /// Appends every decision that is no skip, in the rules' order, with its index in `rules`.
    /// The same as [`Self::judge`] on each rule, but at nearly the price of one.
    pub fn decide(&mut self, change: &Change<'_>, decisions: &mut Vec<(usize, Decision)>) {
        self.candidates.clear();
        let is_whole = first_unknown(change, self.needed.iter().copied()).is_none();
        if is_whole {
            self.index.candidates(Source { change, evaluator: &self.evaluator }, &mut self.candidates);
        } else {
            self.candidates.extend(0..self.rules.len());
        }
        let mut judge = Judge { change, evaluator: &mut self.evaluator, takes_shortcuts: is_whole };
        for &rule in &self.candidates {
            match judge.decision(&self.rules[rule]) {
                Decision::Skip(_) => {}
                decision => decisions.push((rule, decision)),
            }
        }
        self.evaluator.forget_change();
    }

    /// One rule's decision, with no shortcut.
    pub fn judge(&mut self, rule: usize, change: &Change<'_>) -> Decision {
        let mut judge = Judge { change, evaluator: &mut self.evaluator, takes_shortcuts: false };
        let decision = judge.decision(&self.rules[rule]);
        self.evaluator.forget_change();
        decision
    }
}

/// A rule with its columns looked up, and a shortcut for each of its expressions.
struct Bound {
    rule: Rc<Rule>,
    /// Why no change can be judged: the table lacks a column.
    broken: Option<String>,
    /// The columns that it reads or names.
    needed: Vec<usize>,
    /// It reads a credential without naming it, so its errors could quote one.
    sees_credentials: bool,
    /// Sorted.
    ignored: Vec<usize>,
    condition: Node,
    variables: Vec<Node>,
    key: Node,
}

impl Bound {
    fn failure(&self, part: &str, why: String) -> String {
        if self.sees_credentials {
            return format!(
                "{part} failed, and the error could quote a credential; read columns by name to see it"
            );
        }
        format!("{part} failed: {why}")
    }

    fn new(rule: &Rc<Rule>, table: &Table, lowering: &mut Lowering<'_>) -> Self {
        let broken = rule.missing_columns(table, &[]).first().map(|finding| finding.problem.to_string());
        let mut shortcut = |expression: Option<&Expression>, as_condition| match expression {
            Some(expression) if broken.is_none() => lowering.lower(expression, as_condition),
            _ => Node::Opaque,
        };
        let named = rule.named.iter().filter_map(|named| table.column(&named.value.column));
        let reads = rule.expressions().flat_map(|expression| &expression.reads);
        let unnamed: Vec<_> = reads.flat_map(|read| read.unnamed_columns(table)).collect();
        Self {
            rule: Rc::clone(rule),
            sees_credentials: unnamed.iter().any(|column| super::is_credential(&table.columns[*column])),
            needed: distinct(named.chain(unnamed)),
            ignored: distinct(rule.ignored.iter().filter_map(|name| table.column(name))),
            condition: shortcut(rule.condition.as_ref(), true),
            variables: rule
                .variables
                .iter()
                .map(|(_, expression)| shortcut(Some(expression), false))
                .collect(),
            key: shortcut(rule.key.as_ref(), false),
            broken,
        }
    }
}

struct Judge<'a> {
    change: &'a Change<'a>,
    evaluator: &'a mut Evaluator,
    /// Set only if no column that any rule needs is unknown.
    takes_shortcuts: bool,
}

impl Judge<'_> {
    fn decision(&mut self, bound: &Bound) -> Decision {
        match &*bound.rule {
            Rule { enabled: false, .. } => Decision::Skip(Skip::Disabled),
            rule if !rule.actions.contains(self.change.action) => Decision::Skip(Skip::ActionNotListed),
            rule if rule.skippable && self.change.transaction.muted => Decision::Skip(Skip::Muted),
            _ => self.by_the_row(bound).unwrap_or_else(Decision::Fail),
        }
    }

    fn by_the_row(&mut self, bound: &Bound) -> Outcome<Decision> {
        if let Some(reason) = &bound.broken {
            return Err(reason.clone());
        }
        if !self.takes_shortcuts {
            self.require_known(bound.needed.iter().copied())?;
        }
        let change = self.change;
        let counted =
            || (0..change.table.columns.len()).filter(|column| bound.ignored.binary_search(column).is_err());
        let seems_ignored = !bound.ignored.is_empty()
            && change.action == Action::Update
            && !counted().any(|column| change.changed(column));
        if seems_ignored && first_unknown(change, counted()).is_none() {
            return Ok(Decision::Skip(Skip::OnlyIgnoredChanges));
        }
        if !self.condition(bound).map_err(|why| bound.failure("the condition", why))? {
            return Ok(Decision::Skip(Skip::ConditionFalse));
        }
        if seems_ignored {
            self.require_known(counted())?;
        }
        let key = bound.rule.key.as_ref().map(|expression| self.key(expression, &bound.key)).transpose();
        let key = key.map_err(|why| bound.failure("the idempotency key", why))?;
        let variables = (!bound.variables.is_empty()).then(|| self.variables(bound)).transpose()?;
        Ok(Decision::Start { key, variables })
    }

    fn require_known(&self, columns: impl Iterator<Item = usize>) -> Outcome<()> {
        let Some(column) = first_unknown(self.change, columns) else { return Ok(()) };
        let reason = format!("the database did not send column `{}`", self.change.table.columns[column]);
        Err(self.change.defect.map(|defect| format!("{reason}: {defect}")).unwrap_or(reason))
    }

    /// `None` if no shortcut may be taken.
    fn source(&self) -> Option<Source<'_>> {
        self.takes_shortcuts.then_some(Source { change: self.change, evaluator: self.evaluator })
    }

    fn condition(&mut self, bound: &Bound) -> Outcome<bool> {
        let Some(expression) = &bound.rule.condition else { return Ok(true) };
        match self.source().and_then(|source| bound.condition.is_true(source)) {
            Some(truth) => Ok(truth),
            None => self.evaluator.is_true(expression, self.change),
        }
    }

    fn key(&mut self, expression: &Expression, node: &Node) -> Outcome<String> {
        let key = self.source().and_then(|source| node.value(source)).and_then(|value| match value {
            Scalar::Text(text) => (!text.is_empty()).then(|| text.into_owned()),
            Scalar::Missing | Scalar::Null => None,
            other => {
                let mut key = String::new();
                other.write_json(&mut key).map(|()| key)
            }
        });
        key.map_or_else(|| self.evaluator.key(expression, self.change), Ok)
    }

    fn variables(&mut self, bound: &Bound) -> Outcome<String> {
        let mut object = String::with_capacity(128);
        object.push('{');
        for ((name, expression), node) in bound.rule.variables.iter().zip(&bound.variables) {
            write_entry(&mut object, 1, Some(name), |out| self.write_variable(expression, node, out))
                .map_err(|why| format!("variable `{name}` failed: {why}"))?;
        }
        object.push('}');
        Ok(object)
    }

    /// Returns whether it has a value.
    fn write_variable(&mut self, expression: &Expression, node: &Node, out: &mut String) -> Outcome<bool> {
        let start = out.len();
        if let Some(has_value) = self.source().and_then(|source| node.write_json(source, out)) {
            return Ok(has_value);
        }
        out.truncate(start);
        Ok(self.evaluator.json(expression, self.change)?.map(|json| out.push_str(&json)).is_some())
    }
}

fn first_unknown(change: &Change<'_>, mut columns: impl Iterator<Item = usize>) -> Option<usize> {
    columns.find(|column| !change.is_known(*column))
}

fn distinct(columns: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut columns: Vec<_> = columns.collect();
    columns.sort_unstable();
    columns.dedup();
    columns.shrink_to_fit();
    columns
}
