//! rowcall beside Debezium and the ceilings of Postgres, on the same servers in the same run.
//!
//! No figure is reported for a run whose output was wrong.

mod backlog;
mod bare;
mod bench;
mod cases;
mod ceilings;
mod chart;
mod debezium;
mod drain;
mod installation;
mod race;
mod report;
mod usage;
mod warm_up;

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{
    Parser, Subcommand,
    builder::{PossibleValue, PossibleValuesParser},
};

use crate::{bench::Bench, cases::CASES};

/// Measures rowcall beside Debezium and the ceilings of Postgres.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench", disable_help_subcommand = true)]
#[command(override_usage = "scripts/bench [OPTIONS] [CASE]...", args_override_self = true)]
pub struct Options {
    /// The cases to run; all of them if none is given
    #[arg(value_name = "CASE", value_parser = case_names())]
    cases: Vec<String>,
    /// Runs of each contender in the cases that compare
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=20))]
    runs: u16,
    /// The partitions of each contender's topic
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=1000))]
    partitions: i32,
    /// Multiplies the size of every backlog and the length of every timed period
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// The rowcall to measure
    #[arg(long, value_name = "PATH", default_value = "target/release/rowcall")]
    binary: PathBuf,
    /// Leave Debezium and pg-boss out
    #[arg(long)]
    no_peer: bool,
    /// Print a line of JSON for each case, instead of a table
    #[arg(long)]
    json: bool,
    /// Where CASE.json and the chart go
    #[arg(long, value_name = "DIRECTORY", default_value = "target/bench")]
    out: PathBuf,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The bare reader is a process of its own, so that it is measured like the others.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Bare(bare::Reader),
}

fn case_names() -> PossibleValuesParser {
    CASES.iter().map(|case| PossibleValue::new(case.name).help(case.about)).into()
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.001..=100.0).contains(scale)).ok_or("give 0.001 to 100")
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(Role::Bare(reader)) = &options.role {
        return reader.run().map(|()| ExitCode::SUCCESS);
    }
    ensure!(options.binary.is_file(), "no rowcall at {}; name one with --binary", options.binary.display());
    fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    let is_chosen = |name: &str| options.cases.is_empty() || options.cases.iter().any(|case| case == name);
    let bench = Bench::start(&options);
    let mut code = ExitCode::SUCCESS;
    for case in CASES.iter().filter(|case| is_chosen(case.name)) {
        let file = options.out.join(format!("{}.json", case.name));
        // The harness panics, with the reason, when a contender fails. The other cases still count.
        let Ok(report) = catch_unwind(AssertUnwindSafe(|| case.run(&bench))) else {
            eprintln!("{}: FAILED\n", case.name);
            let _ = fs::remove_file(file);
            code = ExitCode::FAILURE;
            continue;
        };
        let json = serde_json::to_string(&report)?;
        println!("{}", if options.json { json.clone() } else { report.to_string() });
        fs::write(file, json)?;
    }
    chart::draw(&options.out)?;
    Ok(code)
}
