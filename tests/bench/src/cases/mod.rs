//! The cases, in the order in which they run.

mod commands;
mod extremes;
mod jobs;
mod keys;
mod live;
mod mysql;
mod polling;
mod throughput;
mod triggers;
mod width;

pub use live::P99;

use crate::{bench::Bench, report::Report};

pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    measure: fn(&Bench) -> Report,
}

impl Case {
    pub fn run(&self, bench: &Bench) -> Report {
        let (case, about) = (self.name.into(), self.about.into());
        Report { case, about, scale: bench.options.scale, ..(self.measure)(bench) }
    }
}

const fn case(name: &'static str, about: &'static str, measure: fn(&Bench) -> Report) -> Case {
    Case { name, about, measure }
}

pub const CASES: &[Case] = &[
    case("backlog", "1M changes, all of which fire", throughput::backlog),
    case("selective", "1M changes, of which 2% fire; 1 and 1,000 triggers", throughput::selective),
    case(
        "history",
        "1M changes, all or 2% of which fire; the console's history on and off",
        throughput::history,
    ),
    case("mysql", "1M changes in MySQL's binary log, all of which fire", mysql::backlog),
    case("latency", "1,000 single-row commits a second, to a read_committed consumer", live::latency),
    case("idle", "nothing changes", live::idle),
    case("mixed", "200k changes; 1,000 triggers, some with regexes, functions, arithmetic", width::mixed),
    case("options", "500k changes; variables, columns, TLS, a distant broker", width::options),
    case("single-rows", "200k transactions of one row", width::single_rows),
    case("one-transaction", "500k inserts in one transaction", width::one_transaction),
    case("columns", "60k changes of 200 columns", width::columns),
    case("large-text", "2,000 changes with 100 KB of text", width::large_text),
    case("large-json", "2,000 changes with 100 KB of JSON", width::large_json),
    case("tables", "500k changes over 500 tables", width::tables),
    case("sources", "500k changes over 20 databases", width::sources),
    case("commands", "tail on 200k changes; test and check on 1,000 triggers", commands::all),
    case("huge-value", "a value of 100 MB, and 99 rows after it", extremes::huge_value),
    case(
        "huge-transaction",
        "10M rows in one transaction, with a kill -9 halfway",
        extremes::huge_transaction,
    ),
    case("keys", "10M changes, then 1M for each run; default and custom keys", keys::remembered),
    case("poll", "1M rows in Postgres, polled", polling::postgres),
    case("poll-mysql", "1M rows in MySQL, polled", mysql::polled),
    case("poll-sqlite", "1M rows in SQLite, polled", polling::sqlite),
    case("poll-huge", "10M rows in Postgres, polled", polling::huge),
    case("backfill", "1M rows in Postgres, all of which start", polling::backfill),
    case("jobs", "100k jobs of one insert each, beside pg-boss", jobs::backlog),
    case("job-latency", "200 commits a second, each to its job's insert, beside pg-boss", jobs::latency),
];
