//! One change to one row.

use std::{fmt, rc::Rc};

use serde::{Deserialize, Serialize};

use crate::{Chain, Table, Value};

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
    Truncate,
}

impl Action {
    /// In declaration order, so `action as usize` indexes it.
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Truncate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of actions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Actions(u8);

impl Actions {
    pub fn contains(self, action: Action) -> bool {
        self.0 & (1 << action as u8) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Action> {
        Action::ALL.into_iter().filter(move |action| self.contains(*action))
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Action> for Actions {
    fn from_iter<I: IntoIterator<Item = Action>>(actions: I) -> Self {
        Self(actions.into_iter().fold(0, |set, action| set | 1 << action as u8))
    }
}

/// The database transaction, or the poll, that a change belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The message's `txid`.
    pub id: String,
    /// Microseconds since 1970, by the database's clock.
    pub commit_micros: i64,
    /// The transaction carried the skip marker before this change.
    pub muted: bool,
    /// From the last `after` marker before this change.
    pub chain: Chain,
}

/// A change, borrowed from the connector's read buffer.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The columns as they were when the change was written. A connector hands over the same `Rc`
    /// until the table changes shape, so work that depends on the shape can be kept.
    pub table: &'a Rc<Table>,
    pub action: Action,
    /// One value for each column. `None` on create and truncate.
    pub old: Option<&'a [Value<'a>]>,
    /// One value for each column. `None` on delete and truncate.
    pub new: Option<&'a [Value<'a>]>,
    /// Unique within an epoch, and the same when the change is replayed. Default ids hash it.
    pub position: &'a dyn fmt::Display,
    pub transaction: &'a Transaction,
    /// Why the rows hold [`Value::Unknown`], with the remedy. Such a change cannot be judged.
    pub defect: Option<&'a str>,
}

impl<'a> Change<'a> {
    /// The new row; on delete, the removed one.
    #[inline]
    pub fn record(&self) -> Option<&'a [Value<'a>]> {
        self.new.or(self.old)
    }

    /// A column's old and new value, an absent row counting as all null.
    #[inline]
    pub fn values(&self, column: usize) -> (&'a Value<'a>, &'a Value<'a>) {
        let of = |row: Option<&'a [Value<'a>]>| row.map_or(&Value::Null, |row| &row[column]);
        (of(self.old), of(self.new))
    }

    /// About how many bytes a column's old and new value take together.
    #[inline]
    pub fn size_of(&self, column: usize) -> usize {
        let (old, new) = self.values(column);
        old.size() + new.size()
    }

    /// Whether a column belongs in `changed`. An unknown value never does.
    #[inline]
    pub fn changed(&self, column: usize) -> bool {
        let (old, new) = self.values(column);
        old != new && self.is_known(column)
    }

    /// Whether the database sent both of a column's values.
    #[inline]
    pub fn is_known(&self, column: usize) -> bool {
        !matches!(self.values(column), (Value::Unknown, _) | (_, Value::Unknown))
    }
}
