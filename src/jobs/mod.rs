//! Workflows as durable jobs in Postgres.
//!
//! The invariant: the jobs' database is the only authority. Starts become jobs in the transaction
//! that moves their offsets, and whatever an attempt writes there is fenced by the attempt's number.
//! So a worker may die, freeze or lose its connection anywhere, and another goes on from what is stored.

pub mod api;
pub mod check;
mod databases;
mod mail;
mod metrics;
mod outcome;
mod pool;
mod run;
mod start;
mod store;
mod web;
mod worker;

use std::collections::BTreeSet;

pub use run::{Line, Rehearsal, rehearse};
pub use start::on_demand;
pub use store::{Filter, Job, Status, Store};
pub use worker::{gap_problem, work};

use crate::config::Config;

/// The topics on which triggers start the workflows that are defined here.
pub fn topics(config: &Config) -> BTreeSet<String> {
    let served = config.triggers().filter(|(_, trigger)| config.workflow(&trigger.workflow).is_some());
    served.map(|(_, trigger)| trigger.topic.clone()).collect()
}
