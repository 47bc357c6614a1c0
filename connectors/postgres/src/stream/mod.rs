//! From the slot to the sink.
//!
//! The server hears only of durable checkpoints, so whatever a crash loses is sent again. `pump`
//! reads the socket when `cadence` says so, `decoder` follows transactions, `routes` and `lineage` tell
//! which watched tables a row belongs to, and `status` answers the server on its own timer.

pub mod attachments;
mod cadence;
mod decoder;
mod lineage;
mod markers;
mod pump;
mod routes;
mod rows;
mod status;

use std::time::Duration;

use rowcall_change::{Durable, Reach, Result, Sink, Watch};
use serde::Deserialize;
use tokio::{
    io::split,
    sync::{Notify, watch},
    time::{Instant, timeout},
};

pub use self::markers::CHECKPOINT_MARKER;
use self::{
    cadence::Cadence,
    decoder::Decoder,
    pump::{Ending, Pump},
    routes::Routes,
    status::Status,
};
use crate::{
    client::Session,
    names::Names,
    position::Bookmark,
    setup::{
        Survey, publications,
        slot::{self, Lifetime},
    },
    source::Source,
};

/// How long a reader that is done waits for the server to take its last acknowledgement and let go.
const FAREWELL: Duration = Duration::from_secs(2);

pub async fn resume(
    source: &Source,
    watches: &[Watch],
    durable: watch::Receiver<Durable>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let names = &source.names;
    let mut bookmark = Bookmark::parse(&durable.borrow().0)?;
    let mut sql = source.connect().await?;
    loop {
        let mut replication = source.replicate(&sql).await?;
        // Nobody is evicted from a database that is not ours.
        bookmark.history = slot::verify_history(&mut replication, &bookmark).await?;
        slot::verify(&mut sql, names, &bookmark).await?;
        slot::evict(&mut sql, names).await?;
        let backend = Backend::of(&mut replication).await?;
        let reading =
            Reading { source, names, watches, bookmark, backend, durable: durable.clone(), glance: None };
        match reading.run(&mut sql, replication, sink).await? {
            Ending::Stopped => return Ok(()),
            Ending::Reopen(reached) => bookmark = reached,
        }
    }
}

pub async fn glance(source: &Source, watches: &[Watch], sink: &mut dyn Sink) -> Result<()> {
    let mut sql = source.connect().await?;
    publications::sweep(&mut sql).await?;
    let mut replication = source.replicate(&sql).await?;
    let backend = Backend::of(&mut replication).await?;
    let names = &Names::of_glance(backend.pid);
    let outcome = async {
        let (history, _) = slot::identify(&mut replication).await?;
        let survey = Survey::take(&mut sql, source, names, watches).await?;
        survey.check_right_to_glance()?;
        survey.prepare(&mut sql, Reach::Own).await?;
        let lsn = slot::create(&mut replication, names, Lifetime::Temporary).await?;
        let bookmark = Bookmark { history, lsn, within: None };
        let (glance, durable) = watch::channel(Durable(bookmark.checkpoint()));
        Reading { source, names, watches, bookmark, backend, durable, glance: Some(glance) }
            .run(&mut sql, replication, sink)
            .await
    }
    .await;
    if let Err(error) = publications::drop_all(&mut sql, names).await {
        tracing::warn!("publications {}_* are left for the next call to remove: {error}", names.slot);
    }
    outcome.map(drop)
}

/// The server's side of a replication session.
#[derive(Clone, Copy, Deserialize)]
struct Backend {
    pid: i32,
    /// `wal_sender_timeout`.
    timeout_millis: u64,
}

impl Backend {
    async fn of(replication: &mut Session) -> Result<Self> {
        let sql = "SELECT pg_backend_pid() AS pid, setting::int AS timeout_millis FROM pg_settings WHERE name = 'wal_sender_timeout'";
        Ok(replication.query_one(sql).await?)
    }

    /// How long either side bears the other's silence. If the server would do so for ever, we do not.
    fn patience(self) -> Duration {
        Duration::from_millis(if self.timeout_millis == 0 { 60_000 } else { self.timeout_millis })
    }
}

struct Reading<'a> {
    source: &'a Source,
    names: &'a Names,
    watches: &'a [Watch],
    bookmark: Bookmark,
    backend: Backend,
    durable: watch::Receiver<Durable>,
    /// A glance keeps nothing, so all that its sink has taken counts as durable.
    glance: Option<watch::Sender<Durable>>,
}

impl Reading<'_> {
    async fn run(self, sql: &mut Session, mut replication: Session, sink: &mut dyn Sink) -> Result<Ending> {
        let Self { source, names, watches, bookmark, backend, durable, glance } = self;
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}', messages 'true')",
            names.slot,
            bookmark.lsn,
            names.publications().join(",")
        );
        let cadence = Cadence::new(replication.narrow_window().await?);
        let stream = replication.into_stream(&command).await;
        // Only now that the slot is held can nobody move it. If it cannot be held, this may say why.
        slot::verify(sql, names, &bookmark).await?;
        let (mut transport, inbox) = stream?;
        let (reader, writer) = split(&mut transport.0);

        let nudge = &Notify::new();
        let mut status = Status { writer, durable: durable.clone(), nudge, patience: backend.patience() };
        let decoder = Decoder::new(bookmark, Routes::new(source, names, watches, sink.state())?, cadence);
        let mut pump = Pump {
            reader,
            began: Instant::now(),
            inbox,
            sql,
            sink,
            decoder,
            backend,
            nudge,
            durable,
            glance,
        };
        let ending = tokio::select! {
            // The pump goes first: an error that it has read says more than a failed write.
            biased;
            ending = pump.run() => ending?,
            failure = status.run() => return Err(failure.into()),
        };
        let farewell = async {
            status.finish().await?;
            Ok::<_, crate::client::Failure>(tokio::io::copy(&mut pump.reader, &mut tokio::io::sink()).await?)
        };
        // An acknowledgement that does not arrive only keeps some log for longer.
        let _ = timeout(FAREWELL, farewell).await;
        Ok(ending)
    }
}
