//! The engine's end of the history. A change costs one copy into a buffer that is reused; the
//! shared history is locked once for each buffer.

use std::sync::Arc;

use rowcall_change::{Change, Table};

use super::{
    History, PAGE_BYTES, Shape, Spell,
    record::{self, Stamp, Verdict},
};
use crate::{
    clock::now_micros,
    engine::{Head, envelope::Origin},
};

pub struct Recorder {
    history: History,
    spell: Arc<Spell>,
    buffer: Vec<u8>,
    /// Where each run of records of one shape begins, and the time of its last.
    runs: Vec<(Arc<Shape>, usize, i64)>,
    /// Where the last record begins.
    open: usize,
    serial: u64,
}

impl Recorder {
    pub(super) fn new(history: History, spell: Arc<Spell>) -> Self {
        Self { history, spell, buffer: Vec::new(), runs: Vec::new(), open: 0, serial: 0 }
    }

    /// Whoever commits must tell it.
    pub fn spell(&self) -> Arc<Spell> {
        self.spell.clone()
    }

    pub(in crate::engine) fn shape(
        &self,
        table: &Table,
        withheld: Vec<bool>,
        is_of_backfill: bool,
    ) -> Arc<Shape> {
        Arc::new(Shape { spell: self.spell.clone(), table: table.clone(), withheld, is_of_backfill })
    }

    /// `sequence` is that of the commit being filled.
    pub(in crate::engine) fn change(
        &mut self,
        change: &Change<'_>,
        shape: &Arc<Shape>,
        origin: Origin,
        sequence: u64,
    ) {
        if self.buffer.len() >= PAGE_BYTES {
            self.flush();
        }
        self.open = self.buffer.len();
        self.serial += 1;
        let micros = match origin {
            Origin::STREAM => change.transaction.commit_micros,
            _ => now_micros(),
        };
        match self.runs.last_mut().filter(|(last, ..)| Arc::ptr_eq(last, shape)) {
            Some((.., last_micros)) => *last_micros = micros,
            None => self.runs.push((shape.clone(), self.open, micros)),
        }
        let stamp = Stamp { sequence, serial: self.serial, micros };
        record::write_change(change, stamp, origin, &shape.withheld, &mut self.buffer);
        record::seal(&mut self.buffer[self.open..]);
    }

    /// Adds to the last change.
    pub(in crate::engine) fn verdict(&mut self, verdict: &Verdict<'_>) {
        record::write_verdict(verdict, &mut self.buffer);
        record::seal(&mut self.buffer[self.open..]);
    }

    /// A commit with this head is about to be sent.
    pub(in crate::engine) fn cut(&mut self, head: &Head) {
        self.flush();
        self.spell.note_sent(head);
    }

    fn flush(&mut self) {
        let ends = self.runs.iter().skip(1).map(|(_, start, _)| *start).chain([self.buffer.len()]);
        let runs = self
            .runs
            .iter()
            .zip(ends)
            .map(|((shape, start, micros), end)| (shape, &self.buffer[*start..end], *micros));
        self.history.append(runs);
        self.runs.clear();
        self.buffer.clear();
        self.buffer.shrink_to(4 * PAGE_BYTES);
    }
}
