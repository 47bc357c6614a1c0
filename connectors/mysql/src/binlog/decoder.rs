//! Following transactions, and handing their rows to the sink.
//!
//! The bookmark always covers exactly what has been handed over. A transaction that touches a watched
//! table in a way that cannot be read is never passed over: it leaves a stop in the bookmark.

use std::{
    fmt,
    rc::Rc,
    time::{Duration, Instant},
};

use rowcall_change::{Action, Actions, Change, Error, Notice, Progress, Sink, TableName, Transaction};
use rowcall_common::Workspace;

use super::{
    dump::Place,
    event::{self, Begin, Event},
    payload::Payload,
    rows::{self, Rows, Values},
    savepoints::{Held, Savepoints},
    shapes::{Shape, Shapes},
    statement::Statement,
    table_map::Head,
};
use crate::{
    bookmark::{Bookmark, Counts},
    client::Failure,
    wire::{Cursor, Malformed, Parsed},
    writers::Writers,
};

const PARTIAL: &str = "the log lacks some of the row's values, as the session that wrote it did not have \
    binlog_row_image = FULL; remove that setting from the application, or let it reconnect";
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Why decoding does not go on.
pub enum Halt {
    /// The sink said to stop.
    Told,
    /// What a transaction did, to follow its id in a sentence.
    Unreadable(String),
    Failed(Failure),
}

impl From<Malformed> for Halt {
    fn from(_: Malformed) -> Self {
        Self::Unreadable("holds an event that is damaged".into())
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Decoder<'a> {
    /// Lacks the open transaction.
    pub bookmark: Bookmark,
    pub behind: bool,
    shapes: Shapes<'a>,
    sink: &'a mut dyn Sink,
    open: Option<Open>,
    /// The table that each number stands for in the open transaction, if it is watched.
    tables: Vec<(u64, Option<Rc<Shape>>)>,
    workspace: Workspace,
    warned: Option<Instant>,
}

struct Open {
    begin: Begin,
    transaction: Transaction,
    /// Known from its first statement on.
    stamp: Option<i64>,
    /// All of it was handed over from another server, which was further ahead.
    is_skipped: bool,
    /// Counts every row of a watched table, so a position does not depend on which actions are watched.
    seen: Counts,
    /// What had been handed over before reading was resumed.
    resumed: Counts,
    savepoints: Savepoints,
    /// Once there is one, no more rows are handed over: their positions would be uncertain.
    flaw: Option<String>,
}

struct Position<'a>(&'a str, &'a str, u64);

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [self.0, "/", self.1, "/", itoa::Buffer::new().format(self.2)]
            .iter()
            .try_for_each(|part| f.write_str(part))
    }
}

impl Open {
    fn date(&mut self, stamp: i64, writers: &Writers) {
        let is_repeat = writers.is_repeat(&self.begin.gtid, stamp);
        if writers.expects(&self.begin.gtid) && !is_repeat {
            // The rows that were handed over belong to an earlier transaction with this id.
            self.resumed.clear();
        }
        (self.stamp, self.is_skipped) = (Some(stamp), is_repeat && self.resumed.is_empty());
    }

    fn note_in(&self, writers: &mut Writers) {
        if let Some(stamp) = self.stamp.filter(|stamp| !writers.is_repeat(&self.begin.gtid, *stamp)) {
            writers.note(&self.begin.gtid, stamp);
        }
    }

    /// The ordinal of the table's next row, and of its first that has not been handed over before.
    fn ordinals(&self, shape: &Shape) -> (u64, u64) {
        let of = |counts: &Counts| counts.get(&shape.label).copied().unwrap_or(0);
        (of(&self.seen), of(&self.resumed))
    }

    fn set_seen(&mut self, shape: &Shape, count: u64) {
        match self.seen.get_mut(&shape.label) {
            Some(seen) => *seen = count,
            None => drop(self.seen.insert(shape.label.clone(), count)),
        }
    }

    #[inline]
    fn hand_over(
        &self,
        sink: &mut dyn Sink,
        (shape, ordinal): (&Shape, u64),
        action: Action,
        (old, new): (Values<'_>, Values<'_>),
        defect: Option<&str>,
    ) -> Result<(), Error> {
        let (transaction, table) = (&self.transaction, &shape.table);
        let position = &Position(&transaction.id, &shape.label, ordinal);
        sink.change(&Change { table, action, old, new, position, transaction, defect })
    }
}

impl<'a> Decoder<'a> {
    pub fn new(bookmark: Bookmark, shapes: Shapes<'a>, sink: &'a mut dyn Sink) -> Self {
        let workspace = Workspace::default();
        Self {
            bookmark,
            behind: false,
            shapes,
            sink,
            open: None,
            tables: Vec::new(),
            workspace,
            warned: None,
        }
    }

    pub fn progress(&self) -> Progress {
        let mut bookmark = self.bookmark.clone();
        if let Some(open) = &self.open {
            let mut counts = open.resumed.clone();
            for (table, seen) in &open.seen {
                let count = counts.entry(table.clone()).or_default();
                *count = (*count).max(*seen);
            }
            if !counts.is_empty() {
                bookmark.begun.push((open.begin.gtid.clone(), counts));
                open.note_in(&mut bookmark.writers);
            }
        }
        let mid_transaction = bookmark.begun.len() > self.bookmark.begun.len();
        Progress { checkpoint: bookmark.checkpoint(), mid_transaction, behind: self.behind }
    }

    pub async fn reach(&mut self) -> Result<(), Halt> {
        let progress = self.progress();
        if self.sink.reach(progress).await?.is_break() { Err(Halt::Told) } else { Ok(()) }
    }

    pub async fn event(&mut self, event: Parsed<Event<'_>>, place: &Place) -> Result<(), Halt> {
        let outcome = match event {
            Ok(event) if event.kind == event::PAYLOAD => Box::pin(self.payload(event.body, place)).await,
            Ok(event) => self.follow(event, place).await,
            // It may have been damaged on its way. If it is again, the server's copy is.
            Err(Malformed) => return Err(Failure::Damaged.into()),
        };
        self.note(outcome)?;
        if self.bookmark.stop.is_some() { Err(Halt::Unreadable(String::new())) } else { Ok(()) }
    }

    /// A flaw waits for the end of its transaction, so that reading can go on from after that.
    fn note(&mut self, outcome: Result<(), Halt>) -> Result<(), Halt> {
        match (outcome, &mut self.open) {
            (Err(Halt::Unreadable(flaw)), Some(open)) => drop(open.flaw.get_or_insert(flaw)),
            (Err(Halt::Unreadable(_)), None) => return Err(Failure::Damaged.into()),
            (outcome, _) => return outcome,
        }
        Ok(())
    }

    async fn payload(&mut self, body: &[u8], place: &Place) -> Result<(), Halt> {
        let outcome = async {
            let mut payload = Payload::open(body)?;
            while let Some(event) = payload.next()? {
                let outcome = self.follow(event, place).await;
                self.note(outcome)?;
            }
            if self.open.is_some() { Err(Malformed.into()) } else { Ok(()) }
        };
        let outcome = outcome.await;
        self.note(outcome)?;
        self.end().await
    }

    async fn follow(&mut self, event: Event<'_>, place: &Place) -> Result<(), Halt> {
        if let Some(begin) = Begin::parse(&event)? {
            self.begin(begin)?;
        }
        let Some(open) = &mut self.open else {
            return if event.is_inert() { Ok(()) } else { Err(Malformed.into()) };
        };
        if open.stamp.is_none()
            && let Some(stamp) = open.begin.stamp(&event)
        {
            self.bookmark.witness = Some(place.witness(&open.begin, stamp));
            open.date(stamp, &self.bookmark.writers);
        }
        match event.kind {
            event::XID | event::XA_PREPARE => self.end().await,
            event::QUERY | event::LOAD_QUERY | event::COMPRESSED_QUERY => {
                Box::pin(self.statement(&event)).await
            }
            event::INCIDENT => {
                open.flaw.get_or_insert("is the server's own note that it has failed to log changes".into());
                self.end().await
            }
            _ if open.flaw.is_some() || open.is_skipped || event.is_inert() || event.is_begin() => Ok(()),
            event::TABLE_MAP => {
                let head = Head::parse(event.body)?;
                let shape = self.shapes.mapped(&head).await?;
                self.tables.retain(|(id, _)| *id != head.id);
                self.tables.push((head.id, shape));
                Ok(())
            }
            kind if rows::action_of(kind).is_some() => self.rows(&event).await,
            kind => Err(Halt::Unreadable(format!("holds an event of the unknown type {kind}"))),
        }
    }

    fn begin(&mut self, begin: Begin) -> Result<(), Halt> {
        if self.open.is_some() {
            return Err(Failure::Damaged.into());
        }
        let earlier = self.bookmark.begun.iter().position(|(gtid, _)| *gtid == begin.gtid);
        self.tables.clear();
        self.open = Some(Open {
            transaction: Transaction {
                id: begin.gtid.to_string(),
                commit_micros: begin.commit_micros,
                ..Transaction::default()
            },
            resumed: earlier.map(|index| self.bookmark.begun.remove(index).1).unwrap_or_default(),
            begin,
            stamp: None,
            is_skipped: false,
            seen: Counts::new(),
            savepoints: Savepoints::default(),
            flaw: None,
        });
        Ok(())
    }

    async fn end(&mut self) -> Result<(), Halt> {
        let outcome = self.release().await;
        self.note(outcome)?;
        let Some(open) = self.open.take() else { return Ok(()) };
        let Bookmark { done, excused, stop, writers, begun, .. } = &mut self.bookmark;
        open.note_in(writers);
        let Open { begin: Begin { gtid, .. }, flaw, .. } = open;
        // One server's transactions come in order, so the rest of an earlier one will not.
        begun.retain(|(earlier, _)| {
            gtid.writer().is_none() || earlier.writer() != gtid.writer() || writers.expects(earlier)
        });
        match flaw {
            Some(flaw) if excused.as_ref().is_some_and(|excused| excused.contains(&gtid)) => {
                tracing::warn!("transaction {gtid} {flaw}; it falls under the gap that was accepted");
            }
            flaw => {
                *stop = flaw
                    .map(|flaw| format!("transaction {gtid} {flaw}; its changes from there on are missed"))
            }
        }
        done.insert(&gtid);
        excused.take_if(|excused| done.covers(excused));
        if self.sink.is_due() { self.reach().await } else { Ok(()) }
    }

    async fn rows(&mut self, event: &Event<'_>) -> Result<(), Halt> {
        let id = Cursor(event.body).number(6)?;
        let (_, shape) = self.tables.iter().find(|(known, _)| *known == id).ok_or(Malformed)?;
        let (Some(shape), Some(open)) = (shape.clone(), &mut self.open) else { return Ok(()) };
        let is_wanted = rows::action_of(event.kind).is_some_and(|action| shape.actions.contains(action));
        if open.begin.is_xa && is_wanted {
            let flaw = format!(
                "wrote to {} through XA, which logs rows before it is known whether they commit",
                shape.label
            );
            return Err(Halt::Unreadable(flaw));
        } else if event.kind == event::PARTIAL_UPDATE_ROWS {
            let flaw = format!(
                "updated {} with binlog_row_value_options = PARTIAL_JSON, which logs only the edits",
                shape.label
            );
            return Err(Halt::Unreadable(flaw));
        } else if open.savepoints.would_hold(event.body) {
            open.savepoints.hold(Held { shape, kind: event.kind, body: event.body.into() });
            return Ok(());
        }
        self.release().await?;
        self.deliver(&shape, event.kind, event.body).await
    }

    /// Hands over what was held back in case of a rollback. It all came before any flaw.
    async fn release(&mut self) -> Result<(), Halt> {
        for held in self.open.as_mut().map(|open| open.savepoints.release()).unwrap_or_default() {
            Box::pin(self.deliver(&held.shape, held.kind, &held.body)).await?;
        }
        Ok(())
    }

    async fn deliver(&mut self, shape: &Shape, kind: u8, body: &[u8]) -> Result<(), Halt> {
        let rows = Rows::parse(kind, body, shape)?;
        let defect = rows.is_partial(shape).then_some(PARTIAL);
        let (mut images, is_wanted) = (Cursor(&rows.images), shape.actions.contains(rows.action));
        while let Some(open) = self.open.as_mut().filter(|_| !images.is_empty()) {
            let (mut ordinal, first_new) = open.ordinals(shape);
            let (sink, workspace) = (&mut *self.sink, &mut self.workspace);
            // Rows are counted in the transaction once for each run of them, however that ends.
            let mut run = || -> Result<bool, Halt> {
                while !images.is_empty() {
                    workspace.reset();
                    let Workspace { arena, scratch } = &mut *workspace;
                    let mut rest = images;
                    let row = rows.next(&mut rest, shape, arena)?;
                    images.take(images.0.len() - rest.0.len())?;
                    ordinal += 1;
                    if is_wanted && ordinal > first_new {
                        let values = row.convert(shape, arena, scratch)?;
                        open.hand_over(sink, (shape, ordinal - 1), rows.action, values, defect)?;
                        if sink.is_due() {
                            return Ok(true);
                        }
                    }
                }
                Ok(false)
            };
            let is_due = run();
            open.set_seen(shape, ordinal);
            if is_due? {
                self.reach().await?;
            }
        }
        Ok(())
    }

    async fn statement(&mut self, event: &Event<'_>) -> Result<(), Halt> {
        let statement = event.query().map(|(schema, sql)| Statement::parse(&sql, &schema));
        let is_last = matches!(statement, Ok(Statement::Commit | Statement::Rollback));
        let outcome = statement.map_err(Halt::from).and_then(|statement| self.apply(statement));
        self.note(outcome)?;
        if is_last || self.open.as_ref().is_some_and(|open| open.begin.is_single) {
            self.end().await
        } else {
            Ok(())
        }
    }

    fn apply(&mut self, statement: Statement) -> Result<(), Halt> {
        let Some(open) = &mut self.open else { return Ok(()) };
        let undone = || {
            let flaw = "was rolled back after changing a table without transactions, so the log holds rows that \
                        were undone, and starts may have gone out for them";
            Err(Halt::Unreadable(flaw.into()))
        };
        match statement {
            Statement::Begin => open.begin.is_single = false,
            Statement::XaStart => (open.begin.is_single, open.begin.is_xa) = (false, true),
            _ if open.is_skipped => {}
            Statement::Savepoint(name) => open.savepoints.set(name),
            Statement::RollbackTo(name) if !open.savepoints.roll_back(&name) => return undone(),
            Statement::Rollback => {
                open.savepoints = Savepoints::default();
                if !open.seen.is_empty() {
                    return undone();
                }
            }
            Statement::Truncate(table) => {
                if let Some(shape) =
                    self.shapes.named(&table).filter(|shape| shape.actions.contains(Action::Truncate))
                {
                    // It is a transaction of its own, so no checkpoint lies inside it.
                    open.hand_over(self.sink, (&shape, 0), Action::Truncate, (None, None), None)?;
                }
            }
            Statement::Removal(tables, cause) => self.report_vanished(&tables, cause),
            Statement::DropDatabase(schema) => {
                self.report_vanished(&self.shapes.in_schema(&schema), "its database was dropped")
            }
            Statement::Write(tables, actions) => return self.judge_write(&tables, actions),
            Statement::Commit | Statement::RollbackTo(_) | Statement::Other => {}
        }
        Ok(())
    }

    fn report_vanished(&mut self, tables: &[TableName], cause: &str) {
        let shapes = tables.iter().filter_map(|table| self.shapes.named(table));
        for shape in shapes.filter(|shape| shape.actions.contains(Action::Delete)) {
            self.sink.notice(Notice::RowsVanished { table: shape.table.name.clone(), cause: cause.into() });
        }
    }

    fn judge_write(&mut self, tables: &[TableName], actions: Actions) -> Result<(), Halt> {
        let mut shapes = tables.iter().filter_map(|table| self.shapes.named(table));
        if let Some(shape) = shapes.find(|shape| actions.iter().any(|action| shape.actions.contains(action)))
        {
            return Err(Halt::Unreadable(format!(
                "wrote to {} from a session whose binlog_format was not ROW, so the log holds the statement and not the rows",
                shape.label
            )));
        }
        // Heartbeats and checksum tools write so all the time. RDS's own are not worth a word.
        let is_internal = tables.iter().any(|table| table.schema == "mysql");
        if let Some(open) = self.open.as_ref().filter(|_| !is_internal)
            && self.warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY)
        {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "transaction {} is logged as a statement. It names no watched table, but whatever it changed in one \
                 through a trigger, a view or a function is missed; set binlog_format = ROW in that session",
                open.transaction.id
            );
        }
        Ok(())
    }
}
