//! The read loop: when to read, when to wait, and when to give up.
//!
//! Every wait also watches the idle SQL session. A server that shuts down ends that first, and then
//! waits for its readers to confirm all it has sent, which we cannot do while Kafka is away.

use std::{ops::ControlFlow, time::Duration};

use rowcall_change::{Durable, Error, GapKind, Result, Sink};
use tokio::{
    io::AsyncRead,
    sync::{Notify, watch},
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use super::{
    Backend,
    decoder::{Decoder, Halt},
};
use crate::{
    client::{Failure, Inbox, ServerError, Session},
    position::{Bookmark, gap},
};

/// How often the sink hears from an idle reader.
const TICK: Duration = Duration::from_millis(250);
/// A backlog that sends nothing for this long has ended.
const BACKLOG_TICK: Duration = Duration::from_millis(20);
const CATALOG_INTERVAL: Duration = Duration::from_secs(5);
/// A commit shows in queries only once its synchronous standbys have it. If that takes longer, the
/// rows of a table that the catalog does not yet show are set aside as defective.
const VISIBILITY_WAIT: Duration = Duration::from_secs(10);
/// How long a glance holds log for a sink that takes nothing.
const GLANCE_PATIENCE: Duration = Duration::from_secs(30);

pub enum Ending {
    /// The sink said so.
    Stopped,
    /// A new sender must go on from here.
    Reopen(Bookmark),
}

pub struct Pump<'a, R> {
    pub reader: R,
    pub began: Instant,
    pub inbox: Inbox,
    pub sql: &'a mut Session,
    pub sink: &'a mut dyn Sink,
    pub decoder: Decoder<'a>,
    pub backend: Backend,
    pub nudge: &'a Notify,
    pub durable: watch::Receiver<Durable>,
    pub glance: Option<watch::Sender<Durable>>,
}

impl<R: AsyncRead + Unpin> Pump<'_, R> {
    pub async fn run(&mut self) -> Result<Ending> {
        let mut next_refresh = self.refresh().await?;
        let mut silence = Duration::ZERO;
        let mut halt = Halt::Due;
        loop {
            if let Halt::Catalog { xid } = halt {
                self.catch_up_with(xid).await?;
            } else if self.reach().await?.is_break() {
                return Ok(Ending::Stopped);
            } else if self.glance.is_none() && self.decoder.needs_new_sender() {
                return Ok(Ending::Reopen(self.decoder.bookmark));
            } else if let Some(publication) = self.decoder.reached_broken_publication() {
                return self.stop_at_gap(format!("publication {publication} was dropped")).await;
            } else if Instant::now() > next_refresh {
                next_refresh = self.refresh().await?;
            }
            if halt == Halt::Drained {
                self.read(&mut silence).await?;
            } else {
                yield_now().await;
            }
            halt = match self.decoder.drain(&mut self.inbox, self.sink) {
                Err(Failure::Server(error)) if is_unreadable(&error) => {
                    return self.stop_at_gap(error.to_string()).await;
                }
                halt => halt?,
            };
            if std::mem::take(&mut self.decoder.owes_reply) {
                self.nudge.notify_one();
            }
        }
    }

    /// Reads what has arrived, or waits a tick for something to.
    async fn read(&mut self, silence: &mut Duration) -> Result<()> {
        if self.decoder.behind {
            // Tokio's sleep counts whole milliseconds, and arriving bytes would wake its thread. This
            // thread is the source's own.
            std::thread::sleep(self.decoder.cadence.pause(self.began.elapsed().as_micros() as i64));
            yield_now().await;
        } else {
            self.decoder.cadence.rest();
        }
        let tick = if self.decoder.behind { BACKLOG_TICK } else { TICK };
        if let Ok(read) = watching(self.sql, timeout(tick, self.inbox.fill(&mut self.reader))).await? {
            *silence = Duration::ZERO;
            return Ok(read.map_err(Failure::from)?);
        }
        self.decoder.behind = false;
        *silence += tick;
        if *silence > self.backend.patience() {
            self.excuse_silence().await?;
            *silence = Duration::ZERO;
        }
        Ok(())
    }

    /// A server that works through a huge transaction may answer no ping. Hanging up would only make it start again.
    async fn excuse_silence(&mut self) -> Result<()> {
        let patience = self.backend.patience();
        let sql = format!(
            "SELECT 1 FROM pg_stat_activity WHERE pid = {} AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')",
            self.backend.pid
        );
        match self.sql.rows_within(patience, &sql).await {
            Ok(busy) if !busy.is_empty() => Ok(()),
            _ => {
                Err(Error::Unavailable(format!("Postgres has sent nothing for {} s", patience.as_secs_f32())))
            }
        }
    }

    async fn reach(&mut self) -> Result<ControlFlow<()>> {
        let progress = self.decoder.progress();
        let Some(glance) = &self.glance else { return watching(self.sql, self.sink.reach(progress)).await? };
        let taken = Durable(progress.checkpoint.clone());
        let flow =
            watching(self.sql, timeout(GLANCE_PATIENCE, self.sink.reach(progress))).await?.map_err(|_| {
                let seconds = GLANCE_PATIENCE.as_secs();
                Error::Unavailable(format!(
                    "the output was blocked for {seconds} s, so the slot was let go to hold no WAL"
                ))
            })?;
        glance.send_if_modified(|durable| std::mem::replace(durable, taken.clone()).0 != taken.0);
        flow
    }

    /// Returns when to do so again. A very large catalog is read less often, as the stream waits meanwhile.
    async fn refresh(&mut self) -> Result<Instant> {
        let began = Instant::now();
        self.decoder.refresh(self.sql, self.sink).await?;
        Ok(Instant::now() + (began.elapsed() * 50).clamp(CATALOG_INTERVAL, CATALOG_INTERVAL * 6))
    }

    async fn catch_up_with(&mut self, xid: u32) -> Result<()> {
        let began = Instant::now();
        self.refresh().await?;
        while !self.decoder.routes.catalog.sees(xid) && began.elapsed() < VISIBILITY_WAIT {
            sleep(began.elapsed().min(TICK)).await;
            self.refresh().await?;
        }
        self.decoder.settle_for_catalog();
        Ok(())
    }

    /// Accepting this gap discards the slot, so all that could be read becomes durable first.
    async fn stop_at_gap(&mut self, cause: String) -> Result<Ending> {
        let checkpoint = self.decoder.progress().checkpoint;
        self.decoder.behind = false;
        while self.durable.borrow().0 != checkpoint {
            if self.reach().await?.is_break() {
                return Ok(Ending::Stopped);
            }
            watching(self.sql, sleep(BACKLOG_TICK)).await?;
        }
        let lsn = self.decoder.bookmark.lsn;
        Err(gap(
            GapKind::Unreadable,
            format!(
                "the log cannot be read past {lsn}: {cause}; changes from there until the gap is accepted will be missed"
            ),
        ))
    }
}

async fn watching<T>(sql: &mut Session, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        failure = sql.ended() => Err(failure.into()),
    }
}

/// Whether the server would fail at the same place on every replay.
fn is_unreadable(error: &ServerError) -> bool {
    let code = error.code.as_str();
    // A value that cannot be converted, or is past a limit; a missing publication or WAL file; corruption.
    code.starts_with("22")
        || ["54000", "42704", "58P01", "XX001"].contains(&code)
        || super::decoder::skips_publication(error)
}
