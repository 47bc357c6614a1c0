//! MariaDB: how far each server's transactions have been read.
//!
//! A MariaDB position is one number for each domain, so it cannot say that the next transactions
//! were read already from a server that was further ahead. Nor can their ids alone: a restored
//! server hands those out again. A transaction is a repeat only if its time is old too.

use serde::{Deserialize, Serialize};

use crate::gtid::Gtid;

/// A stamp further ahead of our clock was set by its session, and would make new transactions look old.
const LARGEST_SKEW_SECONDS: i64 = 60;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Writers(Vec<Writer>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Writer {
    last: Gtid,
    /// The latest of its transactions' stamps, which are not in order.
    stamp: i64,
    /// A gap was accepted that left reading short of `last`, so it may come again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_ahead: bool,
}

impl Writers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes note of a transaction that is no repeat, and has been handed over in whole or in part.
    pub fn note(&mut self, gtid: &Gtid, stamp: i64) {
        let Some(writer) = gtid.writer() else { return };
        let index = self.0.iter().position(|known| known.last.writer() == Some(writer));
        let earlier = index.map_or(0, |index| self.0.swap_remove(index).stamp);
        let is_credible = stamp <= jiff::Timestamp::now().as_second() + LARGEST_SKEW_SECONDS;
        let stamp = if is_credible { stamp.max(earlier) } else { earlier };
        self.0.push(Writer { last: gtid.clone(), stamp, is_ahead: false });
    }

    pub fn lasts(&self) -> impl Iterator<Item = Gtid> {
        self.0.iter().map(|writer| writer.last.clone())
    }

    /// Expects again what was read of each writer whose last transaction `may_come`.
    pub fn expect(&mut self, may_come: impl Fn(&Gtid) -> bool) {
        self.0.iter_mut().for_each(|writer| writer.is_ahead = may_come(&writer.last));
    }

    fn expecting(&self, gtid: &Gtid) -> Option<&Writer> {
        self.0.iter().find(|Writer { last, is_ahead, .. }| {
            *is_ahead && last.writer() == gtid.writer() && gtid.number() <= last.number()
        })
    }

    pub fn expects(&self, gtid: &Gtid) -> bool {
        self.expecting(gtid).is_some()
    }

    pub fn is_repeat(&self, gtid: &Gtid, stamp: i64) -> bool {
        self.expecting(gtid).is_some_and(|writer| stamp <= writer.stamp)
    }
}
