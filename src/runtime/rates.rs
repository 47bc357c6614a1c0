//! Each trigger's recent decisions over time, for the console's charts.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use crate::lock::lock;

pub const STEP_SECONDS: i64 = 5;
pub const STEPS: i64 = 120;

/// Started, skipped, duplicate, failed.
pub type Counts = [u64; 4];

/// The steps in which anything was decided, by their time in seconds since 1970.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Series(pub VecDeque<(i64, Counts)>);

impl Series {
    fn forget_before(&mut self, now_seconds: i64) {
        while self.0.pop_front_if(|(at, _)| *at < now_seconds - STEPS * STEP_SECONDS).is_some() {}
    }
}

/// Clones are the same. By trigger.
#[derive(Clone, Default)]
pub struct Rates(Arc<Mutex<BTreeMap<String, Series>>>);

impl Rates {
    pub fn add<'a>(&self, now_micros: i64, decided: impl Iterator<Item = (&'a String, Counts)>) {
        let step = now_micros / 1_000_000 / STEP_SECONDS * STEP_SECONDS;
        let mut all = lock(&self.0);
        for (trigger, counts) in decided {
            let series = match all.get_mut(trigger) {
                Some(series) => series,
                None => all.entry(trigger.clone()).or_default(),
            };
            match series.0.back_mut().filter(|(at, _)| *at >= step) {
                Some((_, sums)) => sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count),
                None => series.0.push_back((step, counts)),
            }
            series.forget_before(step);
        }
    }

    pub fn recent(&self, now_micros: i64) -> BTreeMap<String, Series> {
        let mut all = lock(&self.0);
        all.values_mut().for_each(|series| series.forget_before(now_micros / 1_000_000));
        all.retain(|_, series| !series.0.is_empty());
        all.clone()
    }
}
