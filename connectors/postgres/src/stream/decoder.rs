//! Follows transactions through the stream, and keeps the bookmark.
//!
//! The bookmark covers exactly the messages that have been consumed. A message that cannot be
//! handled yet stays in the inbox and leaves no trace. A change's position depends only on the log.

use std::fmt::Write;

use rowcall_change::{Chain, Progress, Result, Sink, Transaction};

use super::{
    cadence::Cadence,
    markers,
    routes::Routes,
    rows::{Delivery, Occasion},
};
use crate::{
    client::{Failure, Inbox, ServerError, Session, frame},
    pgoutput::{Malformed, Message, Packet},
    position::{Bookmark, Lsn, Position},
    values::Workspace,
};

/// A change that is sent this long after its commit, both by the server's clock, is part of a backlog.
const BACKLOG_MICROS: i64 = 50_000;

/// Why decoding stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// More bytes are needed.
    Drained,
    /// The sink wants to hear of progress.
    Due,
    /// The next message needs a catalog that shows this transaction.
    Catalog { xid: u32 },
}

/// The transaction being read.
#[derive(Clone, Copy)]
struct Open {
    xid: u32,
    /// Of its last change, or with `change` zero before the first.
    position: Position,
    /// The catalog has been read for its sake.
    has_catalog: bool,
}

pub struct Decoder<'a> {
    pub bookmark: Bookmark,
    pub routes: Routes<'a>,
    pub behind: bool,
    pub cadence: Cadence,
    pub owes_reply: bool,
    open: Option<Open>,
    transaction: Transaction,
    workspace: Workspace,
}

impl<'a> Decoder<'a> {
    pub fn new(bookmark: Bookmark, routes: Routes<'a>, cadence: Cadence) -> Self {
        let (transaction, workspace) = Default::default();
        Self {
            bookmark,
            routes,
            behind: false,
            cadence,
            owes_reply: false,
            open: None,
            transaction,
            workspace,
        }
    }

    pub fn progress(&self) -> Progress {
        let mid_transaction = self.bookmark.within.is_some();
        Progress { checkpoint: self.bookmark.checkpoint(), mid_transaction, behind: self.behind }
    }

    pub async fn refresh(&mut self, sql: &mut Session, sink: &mut dyn Sink) -> Result<()> {
        self.routes.refresh(sql, sink, self.bookmark.lsn).await
    }

    /// No newer catalog is to be had for this transaction.
    pub fn settle_for_catalog(&mut self) {
        if let Some(open) = &mut self.open {
            open.has_catalog = true;
        }
    }

    /// A publication that is known to have been dropped, once all before that has been read.
    pub fn reached_broken_publication(&self) -> Option<String> {
        let (name, noticed) = self.routes.broken_publication.as_ref()?;
        (self.bookmark.lsn >= *noticed).then(|| name.clone())
    }

    pub fn needs_new_sender(&self) -> bool {
        self.open.is_none() && self.routes.attachments.is_sender_stale(self.bookmark.lsn)
    }

    /// Hands over the changes in the inbox, until something else must happen.
    pub fn drain(&mut self, inbox: &mut Inbox, sink: &mut dyn Sink) -> Result<Halt, Failure> {
        loop {
            let unread = inbox.unread();
            let Some(frame) = frame(unread)?.filter(|frame| frame.is_whole()) else {
                return Ok(Halt::Drained);
            };
            let halt = match frame.tag {
                b'd' => self.packet(frame.body, &unread[frame.size..], sink)?,
                b'E' | b'N' => {
                    let report = ServerError::parse(frame.body);
                    if frame.tag == b'E' || skips_publication(&report) {
                        return Err(Failure::Server(report));
                    }
                    tracing::warn!("{report}");
                    None
                }
                b'S' => None,
                _ => return Err(Failure::unavailable("Postgres ended the stream")),
            };
            if matches!(halt, None | Some(Halt::Due)) {
                inbox.consume(frame.size);
            }
            if let Some(halt) = halt {
                return Ok(halt);
            }
        }
    }

    fn packet(
        &mut self,
        body: &[u8],
        following: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<Option<Halt>, Failure> {
        let (lsn, sent_micros, payload) = match Packet::parse(body)? {
            Packet::Data { lsn, sent_micros, payload } => (lsn, sent_micros, payload),
            Packet::Keepalive { lsn, wants_reply } => {
                self.owes_reply |= wants_reply;
                if self.open.is_none() {
                    self.bookmark.advance(lsn);
                    self.behind = false;
                }
                return Ok(None);
            }
        };
        self.cadence.note(sent_micros, body.len());
        match Message::parse(payload)? {
            Message::Begin { commit, commit_micros, xid } => self.begin(commit, commit_micros, xid),
            Message::Commit { end } => {
                let xid = self.open.take().ok_or(Malformed)?.xid;
                self.bookmark.advance(end);
                let attached = self.routes.attachments.note_commit(xid, end);
                return Ok((attached || sink.is_due()).then_some(Halt::Due));
            }
            Message::Relation(relation) => self.routes.announce(relation),
            Message::Type { oid, is_builtin, name } => self.routes.types.meet(oid, name, is_builtin),
            message @ (Message::Row(_) | Message::Truncate(_)) => {
                self.behind = sent_micros.saturating_sub(self.transaction.commit_micros) > BACKLOG_MICROS;
                return self.change(&message, lsn, following, sink);
            }
            message if markers::asks_for_checkpoint(&message) => sink.hurry(),
            message => markers::note(&message, &mut self.transaction),
        }
        Ok(None)
    }

    fn begin(&mut self, commit: Lsn, commit_micros: i64, xid: u32) {
        self.open =
            Some(Open { xid, position: Position { commit, ..Position::default() }, has_catalog: false });
        self.transaction.id.clear();
        write!(self.transaction.id, "{xid}").expect("writing to memory cannot fail");
        self.transaction.commit_micros = commit_micros;
        self.transaction.muted = false;
        self.transaction.chain = Chain::default();
    }

    fn change(
        &mut self,
        message: &Message<'_>,
        lsn: Lsn,
        following: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<Option<Halt>, Failure> {
        let open = self.open.as_mut().ok_or(Malformed)?;
        let shares_record = open.position.change == lsn;
        if !shares_record && !markers::note_tied(lsn, following, &mut self.transaction)? {
            return Ok(Some(Halt::Drained));
        }
        let ordinal = if shares_record { open.position.ordinal.wrapping_add(1) } else { 0 };
        let position = Position { change: lsn, ordinal, ..open.position };
        // A transaction is sent whole, also when the checkpoint lies inside it.
        if self.bookmark.within.is_none_or(|done| position > done) {
            let occasion = Occasion {
                xid: open.xid,
                has_catalog: open.has_catalog,
                position,
                transaction: &self.transaction,
            };
            let delivery = match message {
                Message::Row(row) => self.routes.deliver_row(row, &occasion, &mut self.workspace, sink),
                Message::Truncate(relations) => self.routes.deliver_truncate(relations, &occasion, sink),
                _ => Err(Malformed.into()),
            };
            self.workspace.reset();
            if delivery? == Delivery::NeedsCatalog {
                return Ok(Some(Halt::Catalog { xid: open.xid }));
            }
            self.bookmark.within = Some(position);
        }
        open.position = position;
        Ok(sink.is_due().then_some(Halt::Due))
    }
}

/// Postgres 18 only warns of a missing publication, and leaves its changes out.
pub fn skips_publication(report: &ServerError) -> bool {
    report.routine == "LoadPublications"
}
