//! `rowcall backfill`: asks the source's owner, and watches.

use std::{path::Path, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use rowcall_change::{Checkpoint, Problem, Selection};

use super::output::say;
use crate::{
    clock::now_micros,
    dispatch::{Postman, Reader, Stored, survey_topics},
    engine::{Counts, Ended, Engine, Request, Scope, Task, random_name},
    runtime::{Fault, PAGE_ROWS, Site, Survey},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// The trigger to start for each existing row that meets its condition
    trigger: String,
    /// Only rows for which this SQL condition holds
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// Record the rows' idempotency keys, so that they never start, and start nothing
    #[arg(long)]
    remember_only: bool,
    /// Count the rows that meet the trigger's condition, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Read at most this many rows a second
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Do it although the same backfill has been done before
    #[arg(long)]
    again: bool,
    /// Ask for it and exit, without waiting for it to end
    #[arg(long)]
    detach: bool,
    /// Stop this trigger's backfills where they are
    #[arg(long, conflicts_with_all = ["condition", "remember_only", "dry_run", "rate", "again"])]
    cancel: bool,
}

pub async fn run(path: &Path, options: Options) -> Result<(), Fault> {
    let (config, sites) = super::load(path, None)?;
    let site = super::site_of_trigger(&sites, &options.trigger)?;
    if options.cancel {
        post(site, &super::kafka(&config)?, Task::CancelBackfills { trigger: options.trigger }).await?;
        say!("asked `rowcall run` to stop the backfills of this trigger");
        return Ok(());
    }
    let scope = Scope {
        trigger: options.trigger,
        condition: options.condition,
        remember_only: options.remember_only,
    };
    let trigger = &site.plan.triggers()[scope.trigger_in(&site.plan)?];
    let table = site.plan.table_of(trigger);
    let selection = scope.selection(trigger, &table);
    let rows = site.connector.pages().count(selection).await?;
    if options.dry_run {
        return rehearse(site, &scope, selection, rows).await;
    }

    let reader = super::kafka(&config)?;
    let survey = Survey::glance(site, &reader).await?;
    survey.require_open(site)?;
    let repeats = survey.stored.roster.ended_backfill(&scope).cloned();
    let is_running =
        survey.stored.head.iter().flat_map(|head| &head.backfills).any(|backfill| backfill.scope == scope);
    if let Some(ended) = repeats.as_ref().filter(|_| !options.again && !is_running) {
        say!("nothing to do: this backfill has run before ({}); to repeat it, add `--again`", summary(ended));
        return Ok(());
    }
    let repeats = repeats.map(|ended| ended.run);
    let task = Task::Backfill {
        scope: scope.clone(),
        run: random_name(),
        rows_per_second: options.rate,
        repeats: repeats.clone(),
    };
    post(site, &reader, task).await?;
    if options.detach {
        say!(
            "asked `rowcall run` to backfill {rows} rows; the same command without `--detach` shows its progress"
        );
        return Ok(());
    }
    let ended = watch(site, &reader, survey.stored, &scope, repeats, rows).await?;
    say!("{}", summary(&ended));
    match ended {
        Ended { cancelled: true, .. } => Err(Fault::Unavailable("the backfill was cancelled".into())),
        Ended { counts: Counts { failed: 1.., .. }, .. } if scope.remember_only => Err(Fault::Unavailable(
            "the trigger failed on some rows, whose keys are not remembered; `rowcall test` shows why".into(),
        )),
        Ended { counts: Counts { failed: 1.., .. }, .. } => {
            Err(Fault::Unavailable("some rows became dead letters; see `rowcall dead-letters`".into()))
        }
        _ => Ok(()),
    }
}

async fn post(site: &Site, reader: &Reader, task: Task) -> Result<(), Fault> {
    let mut postman = Postman::new(reader.cluster(), &survey_topics(reader, &site.plan, true).await?)?;
    postman.post(site.name(), &Request::Task(task))?;
    Ok(postman.finish(reader)?)
}

async fn watch(
    site: &Site,
    reader: &Reader,
    mut stored: Stored,
    scope: &Scope,
    repeats: Option<String>,
    rows: u64,
) -> Result<Ended, Fault> {
    eprintln!("`rowcall run` does the work, and goes on if this command is stopped");
    let bar = progress_bar(rows).with_message("waiting for `rowcall run`");
    let mut obstacle = None;
    loop {
        stored = stored.follow(reader, site.name())?;
        if let Some(ended) =
            stored.roster.ended_backfill(scope).filter(|ended| Some(&ended.run) != repeats.as_ref())
        {
            bar.finish_and_clear();
            return Ok(ended.clone());
        }
        if let Some(backfill) =
            stored.head.iter().flat_map(|head| &head.backfills).find(|backfill| backfill.scope == *scope)
        {
            bar.set_position(backfill.counts.rows);
            bar.set_message("");
            if let Some(reason) = backfill.obstacle.as_ref().filter(|_| backfill.obstacle != obstacle) {
                bar.suspend(|| {
                    eprintln!("it is held up, until this is mended or you pass `--cancel`: {reason}")
                });
            }
            obstacle.clone_from(&backfill.obstacle);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Runs the backfill through an engine whose commits go nowhere.
async fn rehearse(site: &Site, scope: &Scope, selection: Selection<'_>, rows: u64) -> Result<(), Fault> {
    let (pages, bar) = (site.connector.pages(), progress_bar(rows));
    let mut engine = Engine::detached(site.plan.clone());
    engine.begin_backfill(scope.clone(), random_name(), None, None);
    while let Some(backfill) = engine.backfill() {
        bar.set_position(backfill.counts.rows);
        let page = pages.page(selection, backfill.after.as_deref(), PAGE_ROWS).await?;
        engine.backfill_page(&page, now_micros())?;
        engine.cut_detached(Checkpoint(String::new()))?;
    }
    bar.finish_and_clear();
    let ended = engine
        .roster()
        .ended_backfill(scope)
        .ok_or_else(|| Problem::new("the dry run did not end", "report this as a bug"))?;
    say!("dry run, which does not know the keys remembered so far: {}", summary(ended));
    Ok(())
}

fn progress_bar(rows: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left {msg}");
    ProgressBar::new(rows).with_style(style.expect("the template is valid"))
}

fn summary(ended: &Ended) -> String {
    let Counts { rows, started, duplicates, failed } = ended.counts;
    let verb = if ended.scope.remember_only { "remembered" } else { "started" };
    let cancelled = if ended.cancelled { ", then cancelled" } else { "" };
    format!("{rows} rows read, {started} {verb}, {duplicates} duplicates, {failed} failed{cancelled}")
}
