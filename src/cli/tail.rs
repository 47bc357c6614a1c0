//! `rowcall tail`: the same engine as `run`, with stdout for a sink.

use std::{io::Write, ops::ControlFlow, path::Path, rc::Rc, sync::Arc, time::Duration};

use async_trait::async_trait;
use rowcall_change::{Change, Notice, Progress, Result, Sink, Start, State};
use tokio::sync::{mpsc, watch};

use crate::{
    config::{Config, Source},
    dispatch::Cache,
    engine::{Commit, DeadLetter, Engine},
    runtime::{Fault, Signals, Site, cache_dir, spawn_source_thread},
};

/// How long the connectors get to clean up after themselves.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// Only this trigger; may be given more than once
    #[arg(long, value_name = "NAME")]
    trigger: Vec<String>,
    /// Only this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Exit after this many starts
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

pub async fn run(path: &Path, options: &Options) -> Result<(), Fault> {
    let mut signals = Signals::listen()?;
    let (config, sites) = super::load(path, options.source.as_deref())?;
    for trigger in &options.trigger {
        super::site_of_trigger(&sites, trigger)?;
    }
    let stop = watch::Sender::new(false);
    let (output, commits) = mpsc::channel(2);
    let (ended, mut endings) = mpsc::unbounded_channel();
    for site in sites {
        let mut source = Source::clone(&site.plan.source);
        source.triggers.retain(|trigger| {
            trigger.enabled && (options.trigger.is_empty() || options.trigger.contains(&trigger.id))
        });
        if !source.triggers.is_empty() {
            let (config, output, stop, ended) =
                (config.clone(), output.clone(), stop.subscribe(), ended.clone());
            spawn_source_thread(site.name(), async move || {
                drop(ended.send(follow(config, source, output, stop).await))
            });
        }
    }
    // `output` stays open: were it to close with the last source, the printer's end would hide why.
    drop(ended);
    let count = options.count.unwrap_or(u64::MAX);
    let mut printer = tokio::task::spawn_blocking(move || print(commits, count));

    let outcome = tokio::select! {
        biased;
        ending = endings.recv() => ending.unwrap_or_else(|| Err(rowcall_change::Problem::new("there is no enabled trigger to follow", "enable one").into())),
        printed = &mut printer => printed.unwrap_or(Ok(())).map_err(Fault::from),
        () = signals.received() => Ok(()),
    };
    stop.send_replace(true);
    drop(output);
    drop(tokio::time::timeout(GRACE, async { while endings.recv().await.is_some() {} }).await);
    outcome
}

fn print(mut commits: mpsc::Receiver<Commit>, mut left: u64) -> std::io::Result<()> {
    let mut lines = Vec::new();
    while left > 0
        && let Some(commit) = commits.blocking_recv()
    {
        lines.clear();
        for (_, message) in commit.messages().take(left.try_into().unwrap_or(usize::MAX)) {
            lines.extend_from_slice(message);
            lines.push(b'\n');
            left -= 1;
        }
        match std::io::stdout().write_all(&lines) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
        for letter in commit
            .dead_letters
            .iter()
            .filter_map(|(_, json)| serde_json::from_slice::<DeadLetter>(json.as_ref()?).ok())
        {
            tracing::warn!(trigger = letter.trigger, "this change would be a dead letter: {}", letter.reason);
        }
    }
    Ok(())
}

async fn follow(
    config: Arc<Config>,
    source: Source,
    output: mpsc::Sender<Commit>,
    stop: watch::Receiver<bool>,
) -> Result<(), Fault> {
    let site = Site::open(&config, &Arc::new(source))?;
    Fault::refuse_any(site.findings(&site.connector.inspect(&site.watches).await?, |_| true))?;
    let scratch = site.is_polled.then(|| Cache::scratch(&cache_dir(&config), site.name()));
    let rows = scratch.transpose()?.map(Arc::new);
    let mut sink = Tail {
        source: site.name(),
        engine: match &rows {
            Some(rows) => Engine::detached_over(site.plan.clone(), Rc::new(rows.clone())),
            None => Engine::detached(site.plan.clone()),
        },
        rows,
        is_warming: false,
        output,
        stop,
        is_open: false,
    };
    Ok(site.connector.read(&site.watches, Start::Glance, &mut sink).await?)
}

struct Tail<'a> {
    source: &'a str,
    engine: Engine,
    /// Where a polled source's rows go, as they need not fit in memory.
    rows: Option<Arc<Cache>>,
    is_warming: bool,
    output: mpsc::Sender<Commit>,
    stop: watch::Receiver<bool>,
    is_open: bool,
}

#[async_trait(?Send)]
impl Sink for Tail<'_> {
    fn change(&mut self, change: &Change<'_>) -> Result<()> {
        self.engine.change(change)
    }

    fn notice(&mut self, notice: Notice) {
        let Notice::RowsVanished { table, cause } = notice;
        tracing::warn!(%table, "{cause}");
    }

    fn set_warming(&mut self, is_warming: bool) {
        self.is_warming = is_warming;
    }

    fn state(&mut self) -> &mut dyn State {
        self.engine.connector_state()
    }

    fn is_due(&self) -> bool {
        self.engine.is_full()
    }

    async fn reach(&mut self, progress: Progress) -> Result<ControlFlow<()>> {
        if !self.is_warming && !std::mem::replace(&mut self.is_open, true) {
            tracing::info!(source = self.source, "tailing: starts appear here as rows change");
        }
        let keeps_batch_whole =
            progress.mid_transaction && self.engine.holds_rows() && !self.engine.is_full();
        if !keeps_batch_whole
            && let Some(commit) = self.engine.cut_detached(progress.checkpoint)?.filter(Commit::has_effects)
        {
            if let Some(rows) = &self.rows {
                rows.take_in(&commit.state_writes)?;
                self.engine.stored_through(commit.head.sequence);
            }
            tokio::select! {
                _ = self.output.send(commit) => {}
                _ = self.stop.wait_for(|stop| *stop) => {}
            }
        }
        Ok(if *self.stop.borrow() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
