//! One start for many rows.
//!
//! The invariant: no batch is open when a commit is cut, so no checkpoint passes a held row, and a
//! crash can neither drop a row nor put it in two batches.

use std::collections::BTreeMap;

use rowcall_change::{Transaction, Value, write_json_string};

use super::{
    Commit, Id,
    commit::Start,
    envelope::{Message, Origin, Template},
};
use crate::config::{Batch, Delimiters};

/// Room for the envelope around the rows.
const ENVELOPE_BYTES: usize = 8 << 10;
/// What all open batches together may hold.
const MOST_HELD: usize = super::SizeLimits::MOST;

struct Open {
    record_key: Vec<u8>,
    /// The message up to the end of its last row, without its id.
    message: Vec<u8>,
    /// The inside of `data.text`, escaped.
    text: Option<Vec<u8>>,
    ids: blake3::Hasher,
    rows: usize,
    origin: Origin,
}

impl Open {
    fn size(&self) -> usize {
        self.message.len() + self.text.as_ref().map_or(0, Vec::len)
    }
}

/// The open batches, by trigger. They all belong to one transaction.
#[derive(Default)]
pub(super) struct Batches {
    open: BTreeMap<usize, Open>,
    transaction: Transaction,
    held: usize,
    /// These two hold only an allocation.
    row: Vec<u8>,
    row_key: Vec<u8>,
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Closes the batches of any other transaction, or chain, than this.
    pub fn enter(&mut self, transaction: &Transaction, commit: &mut Commit) {
        let open = &self.transaction;
        if !self.is_empty()
            && (&transaction.id, transaction.commit_micros, &transaction.chain)
                != (&open.id, open.commit_micros, &open.chain)
        {
            self.close_all(commit);
        }
    }

    /// Returns whether the row lost columns to fit, or `None` if it cannot fit at all.
    pub fn add(
        &mut self,
        (trigger, settings): (usize, &Batch),
        template: &Template,
        message: &Message<'_>,
        limit: usize,
        commit: &mut Commit,
    ) -> Option<bool> {
        self.enter(message.change.transaction, commit);
        let room = limit - ENVELOPE_BYTES;
        // Quoted, and then escaped, a row's text can be four times its JSON.
        let row_limit = if settings.text.is_some() { room / 6 } else { room };
        self.row.clear();
        self.row_key.clear();
        let written = template.write(message, row_limit, &mut self.row_key, &mut self.row)?;
        let line = settings
            .text
            .as_ref()
            .map(|delimiters| line(template.cells(message.change, &written), delimiters));
        let size = written.value.len() + line.as_ref().map_or(0, Vec::len) + ROW_SEPARATORS;
        if self
            .open
            .get(&trigger)
            .is_some_and(|open| open.size() + size > room || open.origin != message.occasion.origin)
        {
            self.close(trigger, commit);
        }
        if self.is_empty() {
            self.transaction = message.change.transaction.clone();
        }
        let open = self.open.entry(trigger).or_insert_with(|| Open {
            record_key: template.table().into(),
            message: template.open_batch(message),
            text: line.is_some().then(Vec::new),
            ids: blake3::Hasher::new(),
            rows: 0,
            origin: message.occasion.origin,
        });
        if open.rows > 0 {
            open.message.push(b',');
            if let (Some(text), Some(delimiters)) = (&mut open.text, &settings.text) {
                text.extend(escaped(&delimiters.row));
            }
        }
        open.message.extend_from_slice(&self.row[written.value]);
        if let (Some(text), Some(line)) = (&mut open.text, line) {
            text.extend(line);
        }
        open.ids.update(&message.occasion.id.0);
        open.rows += 1;
        self.held += size;
        if open.rows >= settings.max_rows {
            self.close(trigger, commit);
        } else if self.held > MOST_HELD {
            self.close_all(commit);
        }
        Some(written.shrunk)
    }

    pub fn close_all(&mut self, commit: &mut Commit) {
        while let Some(trigger) = self.open.keys().next().copied() {
            self.close(trigger, commit);
        }
    }

    fn close(&mut self, trigger: usize, commit: &mut Commit) {
        let Some(mut open) = self.open.remove(&trigger) else { return };
        self.held = if self.is_empty() { 0 } else { self.held.saturating_sub(open.size()) };
        let id = Id::of(&open.ids.finalize());
        Template::set_id(&mut open.message, id);
        let key = commit.keys.len()..commit.keys.len() + open.record_key.len();
        commit.keys.extend(open.record_key);
        let (start, out) = (commit.bytes.len(), &mut commit.bytes);
        out.extend(open.message);
        out.push(b']');
        if let Some(text) = open.text {
            out.extend_from_slice(br#","text":""#);
            out.extend(text);
            out.push(b'"');
        }
        out.extend_from_slice(b"}}");
        commit.starts.push(Start { trigger, id, key, message: start..out.len() });
    }
}

/// A comma, and the longest row delimiter with every character escaped.
const ROW_SEPARATORS: usize = 1 + 6 * Delimiters::LONGEST;

/// One row of delimited text, escaped for a JSON string.
fn line<'a>(cells: impl Iterator<Item = Value<'a>>, delimiters: &Delimiters) -> Vec<u8> {
    let cell = |value| match value {
        Value::Null | Value::Unknown => String::new(),
        Value::Bool(truth) => truth.to_string(),
        // A spreadsheet would run it as a formula.
        Value::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            quote(&format!("'{text}"), delimiters)
        }
        Value::Number(text) | Value::Text(text) | Value::Json(text) => quote(text, delimiters),
    };
    escaped(&cells.map(cell).collect::<Vec<_>>().join(&delimiters.column))
}

/// An empty string is quoted too, which tells it from null.
fn quote(text: &str, delimiters: &Delimiters) -> String {
    let is_special = |c: char| {
        matches!(c, '"' | '\r' | '\n') || delimiters.column.contains(c) || delimiters.row.contains(c)
    };
    if text.is_empty() || text.contains(is_special) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.to_owned()
    }
}

fn escaped(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write_json_string(text, &mut json);
    json[1..json.len() - 1].to_vec()
}
