//! The state of the whole installation, put together from each replica's report.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use axum::Json;
use rowcall_change::Problem;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Console, State,
    peers::{self, Answers},
    trouble::{
        Severity::{Error, Warning},
        Trouble,
    },
};
use crate::{
    clock::now_micros,
    config::{Config, Source, Trigger},
    engine::Phase,
    runtime::{
        Fault, Replica, SourceState, metrics,
        rates::{self, Counts, Series},
    },
};

pub const LOCAL_PATH: &str = "/api/local/report";
const ABOUT_FILES: &str = "the configuration on disk, which is not in force";
/// A source that is further behind has a problem.
const LONGEST_LAG_SECONDS: f64 = 60.0;

/// One replica's view of itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    replica: String,
    sources: BTreeMap<String, Figures>,
    problems: Vec<Trouble>,
    rates: BTreeMap<String, Series>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Figures {
    state: SourceState,
    lag_seconds: Option<f64>,
    retained_bytes: Option<f64>,
    dead_letters: Option<f64>,
}

impl Report {
    fn of(replica: &Replica) -> Self {
        let mut report = Self {
            replica: label(replica.card.address),
            rates: replica.rates.recent(now_micros()),
            ..Self::default()
        };
        report.problems.extend(
            replica.board.reload_findings().into_iter().map(|found| Trouble::new(Error, ABOUT_FILES, found)),
        );
        for status in replica.board.statuses() {
            let about = format!("source {}", status.source);
            let severity = if status.state == SourceState::Superseded { Warning } else { Error };
            report
                .problems
                .extend(status.errors.into_iter().map(|found| Trouble::new(severity, &about, found)));
            report
                .problems
                .extend(status.warnings.into_iter().map(|found| Trouble::new(Warning, &about, found)));
            let figures = Figures {
                state: status.state,
                lag_seconds: status.lag_seconds,
                retained_bytes: status.retained_bytes,
                dead_letters: status.dead_letters,
            };
            report.sources.insert(status.source, figures);
        }
        report
    }
}

/// A pod's name says more than its address.
fn label(address: SocketAddr) -> String {
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").ok().filter(|_| !address.ip().is_loopback());
    host.map_or_else(|| address.to_string(), |host| format!("{}:{}", host.trim(), address.port()))
}

pub async fn local(console: State) -> Json<Report> {
    Json(console.replica.as_ref().map(Report::of).unwrap_or_default())
}

pub async fn whole(console: State) -> Json<Value> {
    let config = console.config();
    let (mut all, of_jobs) =
        tokio::join!(console.peers.ask::<Report>(LOCAL_PATH, &()), console.jobs_problems(&config));
    all.answers.extend(console.replica.as_ref().map(Report::of));
    all.answers.sort_by(|a, b| a.replica.cmp(&b.replica));

    let mut problems = replicas_problems(&all.answers);
    problems.extend(all.missing.iter().cloned().chain(of_jobs));
    if console.replica.is_none() && metrics::RELOAD_OK.get() == 0 {
        let refused =
            Problem::new("this worker has refused it", "run `rowcall check`, or see the worker's log");
        problems.push(Trouble::new(Error, ABOUT_FILES, refused));
    }
    let sources = sources(&console, &config, &all, &mut problems);
    problems.sort();
    Json(json!({
        "name": config.name,
        "version": env!("CARGO_PKG_VERSION"),
        "now": now_micros() / 1_000_000,
        "problems": problems,
        "replicas": all.answers.iter().map(|report| &report.replica).collect::<Vec<_>>(),
        "sources": sources,
        "stepSeconds": rates::STEP_SECONDS,
        "steps": rates::STEPS,
        "triggers": triggers(&config, &all.answers),
    }))
}

/// Each once, with the replicas that have it unless all do.
fn replicas_problems(reports: &[Report]) -> Vec<Trouble> {
    let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
    for (report, problem) in
        reports.iter().flat_map(|report| report.problems.iter().map(move |one| (report, one)))
    {
        holders.entry(problem).or_default().insert(report.replica.as_str());
    }
    let named = |(problem, holders): (&Trouble, BTreeSet<&str>)| match holders.len() < reports.len() {
        true => Trouble {
            about: format!("{}, on {}", problem.about, Vec::from_iter(holders).join(", ")),
            ..problem.clone()
        },
        false => problem.clone(),
    };
    holders.into_iter().map(named).collect()
}

fn sources(
    console: &Console,
    config: &Config,
    all: &Answers<Report>,
    problems: &mut Vec<Trouble>,
) -> Vec<Value> {
    let lines: Vec<_> = config.sources.iter().map(|source| Line::of(source, all)).collect();
    let unread = lines.iter().filter(|line| line.state != SourceState::Reading.name());
    console.peers.watcher.want_heads(unread.map(|line| line.name.to_owned()).collect());
    let describe = |mut line: Line<'_>| {
        line.add_stored(all, problems);
        line.judge(problems);
        json!(line)
    };
    lines.into_iter().map(describe).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    name: &'a str,
    /// A [`SourceState`], or `assigned` to a replica that does not answer, `unowned` or `unknown`.
    state: &'static str,
    owner: Option<String>,
    standbys: usize,
    lag_seconds: Option<f64>,
    retained_bytes: Option<f64>,
    dead_letters: Option<f64>,
    /// Only for a source whose owner does not report.
    checkpoint: Option<String>,
}

impl<'a> Line<'a> {
    fn of(source: &'a Source, all: &Answers<Report>) -> Self {
        let reports =
            all.answers.iter().filter_map(|report| Some((report, report.sources.get(&source.name)?)));
        let tells_most = |(_, figures): &(_, &Figures)| match figures.state {
            SourceState::Reading => 0,
            SourceState::Gap | SourceState::Refused | SourceState::Retrying => 1,
            SourceState::Starting => 2,
            SourceState::Standby | SourceState::Superseded => 3,
        };
        let best = reports.clone().min_by_key(tells_most);
        let figures = best.map(|(_, figures)| *figures).unwrap_or_default();
        let assigned = all
            .view
            .as_ref()
            .map(|view| view.owners.get(&source.name).map(|index| (*index, &view.members[*index])));
        let (state, owner) = match (best, assigned) {
            (Some((report, _)), _) if figures.state == SourceState::Reading => {
                ("reading", Some(report.replica.clone()))
            }
            (_, Some(Some((index, member)))) if all.silent.contains(&index) => {
                ("assigned", Some(peers::label(member)))
            }
            (Some(_), _) => (figures.state.name(), None),
            (None, Some(_)) => ("unowned", None),
            (None, None) => ("unknown", None),
        };
        Self {
            name: &source.name,
            standbys: reports.filter(|(_, figures)| figures.state == SourceState::Standby).count(),
            lag_seconds: figures.lag_seconds.filter(|lag| state == "reading" || *lag > 0.0),
            retained_bytes: figures.retained_bytes,
            dead_letters: figures.dead_letters,
            checkpoint: None,
            state,
            owner,
        }
    }

    /// What the source's state in Kafka tells, if no owner does.
    fn add_stored(&mut self, all: &Answers<Report>, problems: &mut Vec<Trouble>) {
        let head = all.view.as_ref().and_then(|view| view.heads.get(self.name));
        let Some(head) = head.filter(|_| self.state != "reading") else { return };
        self.dead_letters = Some(head.dead_letters as f64);
        self.checkpoint = head.checkpoint().map(|checkpoint| checkpoint.0.chars().take(200).collect());
        if let Phase::Reading { gap: Some(gap), .. } = &head.phase
            && self.state != "gap"
        {
            let findings = Fault::Gap { source: self.name.into(), gap: gap.clone() }.findings();
            problems.extend(
                findings.into_iter().map(|found| Trouble::new(Error, format!("source {}", self.name), found)),
            );
        }
    }

    fn judge(&self, problems: &mut Vec<Trouble>) {
        let mut report = |severity, cause: String, remedy| {
            problems.push(Trouble::new(
                severity,
                format!("source {}", self.name),
                Problem::new(cause, remedy),
            ));
        };
        if self.state == "unowned" {
            let remedy = "start `rowcall run`; if it is up, its log and `rowcall check` say what stops it";
            report(Error, "no replica reads it, so nothing starts".into(), remedy);
        }
        if let Some(lag) = self.lag_seconds.filter(|lag| *lag > LONGEST_LAG_SECONDS) {
            let remedy = "nothing is lost; if it does not catch up, see docs/runbook.md";
            report(Warning, format!("its starts are {lag:.0} seconds late"), remedy);
        }
        if let Some(count) = self.dead_letters.filter(|count| *count > 0.0) {
            let cause = format!("{count} of its changes could not be judged, and went to the dead letters");
            report(Warning, cause, "read the dead letters, mend the trigger, and retry them");
        }
    }
}

fn triggers(config: &Config, reports: &[Report]) -> Vec<Value> {
    let describe = |(source, trigger): (&Source, &Trigger)| {
        let mut sums = BTreeMap::<i64, Counts>::new();
        for (at, counts) in
            reports.iter().filter_map(|report| report.rates.get(&trigger.id)).flat_map(|series| &series.0)
        {
            sums.entry(*at).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        json!({
            "id": trigger.id, "source": source.name, "table": trigger.table.value.to_string(),
            "actions": trigger.actions.iter().collect::<Vec<_>>(), "workflow": trigger.workflow,
            "enabled": trigger.enabled, "rates": Vec::from_iter(sums),
        })
    };
    config.triggers().map(describe).collect()
}
