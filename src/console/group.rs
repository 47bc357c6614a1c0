//! What Kafka tells of the installation, kept fresh only while somebody is looking.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use crate::{
    dispatch::{Cluster, Member, Reader, read_head},
    engine::Head,
    lock::lock,
    runtime::{Fault, http::Running},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The clients and their threads go after this long without a question.
const LINGER: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct View {
    pub members: Vec<Member>,
    /// By source, the index of the member that it is assigned to.
    pub owners: BTreeMap<String, usize>,
    /// Of the sources named to [`Watcher::want_heads`].
    pub heads: BTreeMap<String, Head>,
}

type Sighting = Option<(Instant, Result<Arc<View>, Fault>)>;

#[derive(Default)]
struct Interest {
    /// `None` while no thread looks.
    asked: Option<Instant>,
    heads: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Watcher {
    running: Running,
    interest: Arc<Mutex<Interest>>,
    latest: watch::Sender<Sighting>,
}

impl Watcher {
    pub fn new(running: Running) -> Self {
        Self { running, interest: Arc::default(), latest: watch::Sender::default() }
    }

    fn interest(&self) -> MutexGuard<'_, Interest> {
        lock(&self.interest)
    }

    /// From the next look on.
    pub fn want_heads(&self, sources: BTreeSet<String>) {
        self.interest().heads = sources;
    }

    /// A view of the last few seconds. An older one could name a member that has left.
    pub async fn view(&self) -> Result<Arc<View>, Fault> {
        if self.interest().asked.replace(Instant::now()).is_none() {
            self.latest.send_replace(None);
            let watcher = self.clone();
            std::thread::Builder::new().name("watcher".into()).spawn(move || watcher.keep_looking())?;
        }
        let mut latest = self.latest.subscribe();
        let counts = |seen: &Sighting| {
            seen.as_ref().is_some_and(|(at, view)| view.is_err() || at.elapsed() < LONGEST_WAIT)
        };
        let seen = tokio::time::timeout(LONGEST_WAIT, latest.wait_for(counts)).await;
        let seen = seen.ok().and_then(|seen| seen.ok()?.clone());
        seen.map_or_else(|| Err(Fault::Unavailable("Kafka does not answer".into())), |(_, view)| view)
    }

    fn keep_looking(self) {
        let mut reader = None;
        while self.interest().asked.take_if(|at| at.elapsed() > LINGER).is_none() {
            let view = self.look(&mut reader);
            self.latest.send_replace(Some((Instant::now(), view.map(Arc::new))));
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn look(&self, reader: &mut Option<Reader>) -> Result<View, Fault> {
        let config = self.running.borrow().clone();
        let cluster = Cluster::of(&config)?;
        let kept = reader.take().filter(|reader| reader.cluster().is_same_as(&cluster));
        let reader = reader.insert(kept.map_or_else(|| Reader::new(&cluster), Ok)?);
        let (wanted, mut heads) = (self.interest().heads.clone(), BTreeMap::new());
        for source in wanted {
            heads.extend(read_head(reader, &source)?.map(|head| (source, head)));
        }
        let members = reader.members()?;
        let owner = |source: &str| members.iter().position(|member| member.has(&cluster.state_topic(source)));
        let owners =
            config.sources.iter().filter_map(|source| Some((source.name.clone(), owner(&source.name)?)));
        Ok(View { owners: owners.collect(), members, heads })
    }
}
