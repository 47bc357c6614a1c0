//! `rowcall run`: a thread for each source, kept in step with the configuration until a signal.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
    time::Duration,
};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{oneshot, watch},
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{
    CheckWorkflows, Fault, Replica, Signals, http, load_sites, metrics, reload,
    source::{Orders, Post},
    spawn_source_thread,
};
use crate::{
    clock::now_micros,
    config::{Config, Loaded},
    dispatch::{Cluster, Group, member_name},
    engine::{Plan, random_name},
};

pub const LOOK_AT_FILES_EVERY: Duration = Duration::from_secs(2);
/// What stood in the way of a reload may have been mended in the database.
const RETRY_RELOAD_EVERY: Duration = Duration::from_secs(10);
/// Exiting without waiting loses nothing: what is not committed is read again.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(8);

/// `routes` makes what is served beside the metrics and the probes.
pub async fn serve(
    path: &Path,
    check_workflows: CheckWorkflows,
    routes: impl FnOnce(http::Running, Replica) -> axum::Router,
) -> Result<(), Fault> {
    let (mut signals, hangup) = (Signals::listen()?, signal(SignalKind::hangup())?);
    let offline = load_sites(path, check_workflows);
    let (loaded, config) = (offline.loaded, offline.config);
    drop(offline.sites);
    let Some(config) = config.filter(|_| loaded.findings.is_empty()) else {
        return Err(loaded.findings.into());
    };
    let cluster = Cluster::of(&config)?;

    metrics::BUILD_INFO.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    metrics::RELOAD_OK.set(1);
    let cache_dir = cache_dir(&config);
    // Without a name a restart is only slower; the sources report a cache that cannot be used.
    let (name, name_is_held) = member_name(&cache_dir).ok().unzip();
    let mut replica = Replica::new(name.unwrap_or_else(random_name), config.listen)?;
    let (running, board) = (watch::Sender::new(config.clone()), replica.board.clone());
    let (routes, readiness) = (routes(running.subscribe(), replica.clone()), board.clone());
    let address = http::listen(running.subscribe(), move || readiness.readiness(), routes).await?;
    replica.card.address.set_port(address.port());
    let group = Group::new(cluster.clone(), &replica.card, name_is_held.is_some());
    let mut service = Service {
        config,
        running,
        cluster,
        group,
        replica,
        cache_dir,
        sources: BTreeMap::new(),
        ending: Vec::new(),
    };
    service.give_orders(false);

    let outcome = tokio::select! {
        () = signals.received() => Ok(()),
        findings = board.all_refused() => Err(findings.into()),
        never = service.follow_files(path, check_workflows, loaded, hangup) => match never {},
    };
    tracing::info!("stopping");
    service.stop().await;
    outcome
}

pub fn cache_dir(config: &Config) -> PathBuf {
    let usual = || {
        let xdg = std::env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .unwrap_or_else(std::env::temp_dir)
            .join("rowcall")
    };
    config.cache_dir.clone().unwrap_or_else(usual).join(&config.name)
}

struct Service {
    config: Arc<Config>,
    /// Tells the HTTP server of each configuration that is adopted.
    running: watch::Sender<Arc<Config>>,
    cluster: Cluster,
    group: Group,
    replica: Replica,
    cache_dir: PathBuf,
    sources: BTreeMap<String, (watch::Sender<Option<Orders>>, JoinHandle<()>)>,
    /// The threads of sources that have been told to stop.
    ending: Vec<JoinHandle<()>>,
}

impl Service {
    /// Starts, stops and updates sources to match the configuration. With `reassert`, unchanged
    /// triggers count as newly loaded.
    fn give_orders(&mut self, reassert: bool) {
        let config = self.config.clone();
        self.replica.history.resize(config.history);
        for (name, (orders, thread)) in
            self.sources.extract_if(.., |name, _| config.sources.iter().all(|source| source.name != *name))
        {
            tracing::warn!(
                source = name,
                "the source is gone from the configuration; its database retains changes until `rowcall teardown`"
            );
            orders.send_replace(None);
            self.replica.board.remove(&name);
            self.ending.push(thread);
        }
        for source in &config.sources {
            let mut next =
                Orders { config: config.clone(), source: source.clone(), loaded_micros: now_micros() };
            let Some((orders, _)) = self.sources.get(&source.name) else {
                self.start(next);
                continue;
            };
            let Some(last) = orders.borrow().clone() else { continue };
            let reassert =
                reassert && self.replica.board.state(&source.name) == super::board::SourceState::Superseded;
            if !reassert && Plan::digest_of(&config, source) == Plan::digest_of(&last.config, &last.source) {
                next.loaded_micros = last.loaded_micros;
            }
            if reassert || source.fingerprint != last.source.fingerprint {
                orders.send_replace(Some(next));
            }
        }
    }

    fn start(&mut self, first: Orders) {
        let name = first.source.name.clone();
        let (sender, orders) = watch::channel(Some(first));
        let seat = self.group.seat(self.cluster.state_topic(&name));
        let running = self.running.subscribe();
        let post =
            Post { orders, running, seat, replica: self.replica.clone(), cache_dir: self.cache_dir.clone() };
        self.replica.board.add(&name);
        let source = name.clone();
        let keep = async move || post.keep(&source).instrument(tracing::error_span!("source", source)).await;
        self.sources.insert(name.clone(), (sender, spawn_source_thread(&name, keep)));
    }

    async fn follow_files(
        &mut self,
        path: &Path,
        check_workflows: CheckWorkflows,
        mut loaded: Loaded,
        mut hangup: Signal,
    ) -> std::convert::Infallible {
        let mut refused: Option<(Instant, String)> = None;
        loop {
            let asked = tokio::time::timeout(LOOK_AT_FILES_EVERY, hangup.recv()).await.is_ok();
            let is_due = refused.as_ref().is_some_and(|(at, _)| at.elapsed() > RETRY_RELOAD_EVERY);
            if !(asked || is_due || loaded.inputs_changed()) {
                continue;
            }
            let (report, vetted) = oneshot::channel();
            let (path, running, board) = (path.to_owned(), self.config.clone(), self.replica.board.clone());
            spawn_source_thread("reload", async move || {
                drop(report.send(reload::vet(&path, check_workflows, &running, &board).await))
            });
            let Ok((read, verdict)) = vetted.await else { continue };
            loaded = read;
            let outcome = verdict.and_then(|config| self.adopt(config, asked));
            self.replica.board.set_reload_fault(outcome.as_ref().err());
            refused = match outcome {
                Ok(()) => None,
                Err(fault) => {
                    let reason = fault.to_string();
                    if asked || refused.is_none_or(|(_, last)| last != reason) {
                        tracing::error!(
                            "the new configuration is refused, and the old one keeps running: {reason}"
                        );
                    }
                    Some((Instant::now(), reason))
                }
            };
        }
    }

    fn adopt(&mut self, config: Arc<Config>, reassert: bool) -> Result<(), Fault> {
        let cluster = Cluster::of(&config)?;
        if !cluster.is_same_as(&self.cluster) {
            self.group.reconnect(cluster.clone());
        }
        self.running.send_replace(config.clone());
        (self.config, self.cluster) = (config, cluster);
        self.ending.retain(|thread| !thread.is_finished());
        self.give_orders(reassert);
        tracing::info!("reloaded the configuration");
        Ok(())
    }

    async fn stop(mut self) {
        for (orders, thread) in std::mem::take(&mut self.sources).into_values() {
            orders.send_replace(None);
            self.ending.push(thread);
        }
        await_threads(&self.ending, LONGEST_SHUTDOWN).await;
        await_threads(&[self.group.leave()], Duration::from_secs(1)).await;
    }
}

async fn await_threads(threads: &[JoinHandle<()>], longest: Duration) {
    let until = Instant::now() + longest;
    while Instant::now() < until && !threads.iter().all(JoinHandle::is_finished) {
        sleep(Duration::from_millis(10)).await;
    }
}
