//! What a checkpoint holds. Nothing that reading goes on from names a file or a server.

use std::collections::BTreeMap;

use rowcall_change::{Checkpoint, Error, Gap, GapKind, Result};
use serde::{Deserialize, Serialize};

use crate::{
    gtid::{Gtid, Gtids},
    writers::Writers,
};

/// How many rows of each table, by name, one transaction has had so far.
pub type Counts = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The transactions that have been handed over whole.
    pub done: Gtids,
    /// Those handed over in part. After a failover others may come before their rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub begun: Vec<(Gtid, Counts)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// Why the last transaction could not be turned into changes. This is a gap until it is accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<String>,
    /// What was in the log when a stop was accepted. More of the kind in there stops nothing again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excused: Option<Gtids>,
    /// MySQL: those of `done` that the server lacked when a gap was accepted. If they reach it after all,
    /// they are not read again.
    #[serde(default, skip_serializing_if = "Gtids::is_empty")]
    pub orphans: Gtids,
    /// MariaDB: what tells such transactions when they come.
    #[serde(default, skip_serializing_if = "Writers::is_empty")]
    pub writers: Writers,
    /// The server whose log was still empty, which has no history to be known by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blank_server: Option<String>,
}

/// One transaction by which to recognise a history. An id alone does not: a restored server hands
/// out the same ones again, and unrelated MariaDB servers do so from the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    pub gtid: Gtid,
    /// When it was written, in a form that replicas keep.
    pub stamp: i64,
    /// Where it was seen, which spares that server a search.
    pub server: String,
    pub file: String,
    pub offset: u32,
}

impl Bookmark {
    pub fn parse(checkpoint: &Checkpoint) -> Result<Self> {
        serde_json::from_str(&checkpoint.0).map_err(|_| {
            let reason = "this source was polled and is now to be read from its log, so changes since its last \
                          poll are missed";
            Error::Gap(Gap { kind: GapKind::Foreign, reason: reason.into() })
        })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(serde_json::to_string(self).expect("all its keys are text"))
    }
}
