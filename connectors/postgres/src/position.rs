//! Places in the log.
//!
//! Changes are ordered by commit first, so those of interleaved transactions never pass each other.

use std::{fmt, str::FromStr};

use rowcall_change::{Checkpoint, Error, Gap, GapKind, Result};
use serde::{Deserialize, Serialize};

/// A byte offset in the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lsn(pub u64);

impl Lsn {
    pub const MAX: Self = Self(u64::MAX);
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every start has two, and `write!` takes twice as long.
        let (mut text, mut length) = ([b'/'; 17], 0);
        for half in [(self.0 >> 32) as u32, self.0 as u32] {
            for place in (0..=(half | 1).ilog2() / 4).rev() {
                text[length] = b"0123456789ABCDEF"[(half >> (4 * place) & 15) as usize];
                length += 1;
            }
            length += 1;
        }
        f.write_str(str::from_utf8(&text[..length - 1]).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Lsn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let half = |hex| u32::from_str_radix(hex, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self).ok_or("not an LSN")
    }
}

impl TryFrom<String> for Lsn {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

/// One change's place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub commit: Lsn,
    pub change: Lsn,
    /// Among the rows that one log record holds.
    pub ordinal: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for lsn in [self.commit, self.change] {
            lsn.fmt(f)?;
            f.write_str(":")?;
        }
        self.ordinal.fmt(f)
    }
}

/// The history that LSNs belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub system: u64,
    /// The OID, which a rename keeps and a database made anew does not.
    pub database: u32,
    pub timeline: u32,
}

/// What a [`Checkpoint`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    pub history: History,
    /// Every transaction that commits before this has been handed over.
    pub lsn: Lsn,
    /// The last change handed over of a transaction that commits at or after `lsn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Position>,
}

impl Bookmark {
    pub fn parse(checkpoint: &Checkpoint) -> Result<Self> {
        serde_json::from_str(&checkpoint.0).map_err(|_| {
            gap(GapKind::Foreign, "the stored checkpoint is not that of a Postgres replication slot")
        })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(serde_json::to_string(self).expect("a bookmark is plain data"))
    }

    /// Never moves back: the server reports earlier positions while it finds its place.
    pub fn advance(&mut self, lsn: Lsn) {
        self.lsn = self.lsn.max(lsn);
        self.within = self.within.filter(|within| within.commit >= self.lsn);
    }

    /// The log must reach at least this far for what was handed over to be part of it.
    pub fn extent(&self) -> Lsn {
        self.within.map_or(self.lsn, |within| Lsn(within.commit.0.saturating_add(1)))
    }
}

pub fn gap(kind: GapKind, reason: impl Into<String>) -> Error {
    Error::Gap(Gap { kind, reason: reason.into() })
}

/// Whether transaction id `a` was given out before `b`. Ids wrap around.
pub fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_is_spelt_as_postgres_does() {
        for lsn in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1, !0 << bit]) {
            assert_eq!(Lsn(lsn).to_string(), format!("{:X}/{:X}", lsn >> 32, lsn as u32));
        }
    }

    #[test]
    fn stored_checkpoints_stay_readable() {
        let stored = r#"{"system":17446744073709551615,"database":5,"timeline":2,"lsn":"1/A0","within":{"commit":"1/F0","change":"0/B0","ordinal":3}}"#;
        let bookmark = Bookmark::parse(&Checkpoint(stored.into())).unwrap();
        assert_eq!(bookmark.within.unwrap().to_string(), "1/F0:0/B0:3");
        assert_eq!(bookmark.checkpoint().0, stored);
    }
}
