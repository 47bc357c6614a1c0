//! A start as a CloudEvents message, written straight from the change's values.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowcall_change::{Change, Table, Value, write_json_string};

use super::{
    Id, Plan,
    rows::{Field, Rows, quoted, write_list, write_row},
};
use crate::rules::is_credential;

const BEFORE_ID: &[u8] = br#"{"specversion":"1.0","type":"rowcall.workflow.start.v1","id":""#;

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub id: Id,
    pub origin: Origin,
}

/// Where a change comes from, if not straight from the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub retried: bool,
    pub backfill: bool,
}

impl Origin {
    pub const STREAM: Self = Self { retried: false, backfill: false };
    pub const BACKFILL: Self = Self { retried: false, backfill: true };
}

pub(super) struct Message<'a> {
    pub change: &'a Change<'a>,
    pub occasion: Occasion,
    pub position: &'a str,
    pub time: &'a str,
    pub variables: Option<&'a str>,
}

pub(super) struct Written {
    pub key: Range<usize>,
    pub value: Range<usize>,
    /// Columns were left out to make it fit.
    pub shrunk: bool,
    left_out: Vec<usize>,
}

/// The parts of a trigger's messages that stay the same for one shape of its table.
pub(super) struct Template {
    /// From the quote that ends `id` to the end of `source`.
    source: Vec<u8>,
    /// From the quote that ends `time` to the quote that opens `action`.
    routing: Vec<u8>,
    priority: Vec<u8>,
    table: String,
    carried: Vec<Field>,
    credentials: Vec<usize>,
    key: Vec<Field>,
    /// Part of the primary key is a credential, so the key is shown nowhere.
    key_is_secret: bool,
    /// It writes the rows of a batch, not whole messages.
    is_batched: bool,
    rows: Rows,
}

impl Template {
    pub fn new(plan: &Plan, trigger: usize, table: &Table) -> Self {
        let trigger = &plan.triggers()[trigger];
        let named = |column: &usize| trigger.columns.iter().any(|name| name.value == table.columns[*column]);
        let secret = |column: &usize| is_credential(&table.columns[*column]) && !named(column);
        let field = |column: usize| Field::new(column, &table.columns[column]);
        let wanted = (0..table.columns.len()).filter(|column| trigger.all_columns || named(column));
        let (credentials, carried): (Vec<_>, Vec<_>) = wanted.partition(secret);
        let name = table.name.to_string();
        let path =
            [&plan.config.name, &plan.source.name, &name].map(|part| utf8_percent_encode(part, PATH_SEGMENT));
        Self {
            source: format!(r#"","source":"/rowcall/{}/{}/{}""#, path[0], path[1], path[2]).into_bytes(),
            routing: [
                br#"","datacontenttype":"application/json","workflow":"#,
                &quoted(&trigger.workflow)[..],
                br#","trigger":"#,
                &quoted(&trigger.id),
                br#","action":""#,
            ]
            .concat(),
            priority: format!(r#"","priority":{},"position":"#, trigger.priority).into_bytes(),
            table: name,
            carried: carried.into_iter().map(field).collect(),
            credentials,
            key: table.key.iter().copied().map(field).collect(),
            key_is_secret: table.key.iter().any(secret),
            is_batched: trigger.batch.is_some(),
            rows: Rows::default(),
        }
    }

    /// Appends the record's key to `keys` and its value to `out`, together at most `limit` bytes.
    /// `None`, and nothing appended, if no choice of columns fits.
    pub fn write(
        &self,
        message: &Message<'_>,
        limit: usize,
        keys: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Option<Written> {
        let (key_start, start) = (keys.len(), out.len());
        let subject = self.write_record_key(message.change, keys);
        let (key, subject) = (key_start..keys.len(), &keys[subject]);
        let limit = limit.saturating_sub(key.len());
        let (size, known) = self.carried.iter().fold((0, true), |(size, known), field| {
            (size + message.change.size_of(field.column), known && message.change.is_known(field.column))
        });
        if known && size <= limit {
            self.write_value(message, subject, &self.carried, &self.credentials, out);
            if out.len() - start <= limit {
                return Some(Written { key, value: start..out.len(), shrunk: false, left_out: Vec::new() });
            }
            out.truncate(start);
        }
        let written = self.write_without_some(message, key, subject, limit, out);
        if written.is_none() {
            keys.truncate(key_start);
            out.truncate(start);
        }
        written
    }

    /// Leaves out the unknown columns, and then the largest until the value fits in `limit`.
    #[cold]
    fn write_without_some(
        &self,
        message: &Message<'_>,
        key: Range<usize>,
        subject: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Option<Written> {
        let (change, start) = (message.change, out.len());
        let is_known = |field: &&Field| change.is_known(field.column);
        let size = |field: &Field| change.size_of(field.column);
        let mut by_size: Vec<_> = self.carried.iter().filter(is_known).collect();
        by_size.sort_by_key(|field| size(field));
        let known = by_size.len();
        let mut sizes = by_size.iter().scan(0, |sum, field| {
            *sum += size(field);
            Some(*sum)
        });
        // Values alone are a lower bound, which spares writing out what cannot fit.
        let most = sizes.position(|sum| sum > limit).unwrap_or(known);
        let mut fits = |count: usize| {
            let mut kept: Vec<_> = by_size[..count].iter().copied().cloned().collect();
            kept.sort_by_key(|field| field.column);
            let left_out = self.carried.iter().map(|field| field.column);
            let left_out =
                left_out.filter(|column| kept.binary_search_by_key(column, |field| field.column).is_err());
            let omitted: Vec<_> = self.credentials.iter().copied().chain(left_out).collect();
            out.truncate(start);
            self.write_value(message, subject, &kept, &omitted, out);
            out.len() - start <= limit
        };
        let fitting = (0..=most).collect::<Vec<_>>().partition_point(|count| fits(*count));
        let count = fitting.checked_sub(1)?;
        let left_out = by_size[count..].iter().map(|field| field.column).collect();
        fits(count).then_some(Written { key, value: start..out.len(), shrunk: count < known, left_out })
    }

    /// Writes the table and the row's key, and returns where the part that is the subject stands.
    fn write_record_key(&self, change: &Change<'_>, out: &mut Vec<u8>) -> Range<usize> {
        out.extend_from_slice(self.table.as_bytes());
        let Some(row) = self.keyed_row(change) else { return 0..0 };
        out.push(b'/');
        let start = out.len();
        match &self.key[..] {
            [only] => match row[only.column] {
                Value::Text(text) => out.extend_from_slice(text.as_bytes()),
                value => value.write_json(out),
            },
            key => write_list(*b"[]", key, out, |field, out| row[field.column].write_json(out)),
        }
        if self.key_is_secret {
            // Enough to spread rows over partitions, and too little to confirm a guess.
            let hash = blake3::hash(&out.split_off(start));
            out.extend_from_slice(&hash.to_hex().as_bytes()[..4]);
            return 0..0;
        }
        start..out.len()
    }

    fn keyed_row<'a>(&self, change: &Change<'a>) -> Option<&'a [Value<'a>]> {
        let is_whole = |row: &&[Value]| self.key.iter().all(|field| row[field.column] != Value::Unknown);
        change.record().filter(|_| !self.key.is_empty()).filter(is_whole)
    }

    pub fn table(&self) -> &str {
        &self.table
    }

    /// A batch's message up to where its first row goes. [`Self::set_id`] completes it.
    pub fn open_batch(&self, first: &Message<'_>) -> Vec<u8> {
        let mut out = Vec::new();
        self.write_attributes(first, b"", "batch", &mut out);
        out.extend_from_slice(br#""rows":["#);
        out
    }

    pub fn set_id(message: &mut [u8], id: Id) {
        message[BEFORE_ID.len()..][..32].copy_from_slice(&id.hex());
    }

    /// The values of the row that was just written, for a batch's text.
    pub fn cells<'a>(&self, change: &Change<'a>, written: &Written) -> impl Iterator<Item = Value<'a>> {
        let row = change.record();
        self.carried.iter().filter_map(move |field| {
            row.map(
                |row| if written.left_out.contains(&field.column) { Value::Null } else { row[field.column] },
            )
        })
    }

    /// Up to and with the brace that opens `data`.
    fn write_attributes(&self, message: &Message<'_>, subject: &[u8], action: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(BEFORE_ID);
        out.extend_from_slice(&message.occasion.id.hex());
        out.extend_from_slice(&self.source);
        if !subject.is_empty() {
            out.extend_from_slice(br#","subject":"#);
            write_json_string(&String::from_utf8_lossy(subject), out);
        }
        out.extend_from_slice(br#","time":""#);
        out.extend_from_slice(message.time.as_bytes());
        out.extend_from_slice(&self.routing);
        out.extend_from_slice(action.as_bytes());
        out.extend_from_slice(&self.priority);
        write_json_string(message.position, out);
        out.extend_from_slice(br#","txid":"#);
        write_json_string(&message.change.transaction.id, out);
        let chain = &message.change.transaction.chain;
        if chain.is_empty() {
            out.extend_from_slice(br#","depth":1"#);
        } else {
            out.extend_from_slice(br#","depth":"#);
            out.push(b'0' + chain.depth());
            out.extend_from_slice(br#","chain":"#);
            write_json_string(chain.as_str(), out);
        }
        if message.occasion.origin.retried {
            out.extend_from_slice(br#","retried":true"#);
        }
        if message.occasion.origin.backfill {
            out.extend_from_slice(br#","backfill":true"#);
        }
        out.extend_from_slice(br#","data":{"#);
    }

    fn write_value(
        &self,
        message: &Message<'_>,
        subject: &[u8],
        fields: &[Field],
        omitted: &[usize],
        out: &mut Vec<u8>,
    ) {
        let change = message.change;
        if self.is_batched {
            for part in [
                &br#"{"id":""#[..],
                &message.occasion.id.hex(),
                br#"","action":""#,
                change.action.name().as_bytes(),
                br#"","#,
            ] {
                out.extend_from_slice(part);
            }
        } else {
            self.write_attributes(message, subject, change.action.name(), out);
        }
        self.rows.write(change, fields, out);
        out.extend_from_slice(br#","key":"#);
        write_row(self.keyed_row(change).filter(|_| !self.key_is_secret), &self.key, out);
        out.extend_from_slice(br#","variables":"#);
        out.extend_from_slice(message.variables.unwrap_or("{}").as_bytes());
        if !omitted.is_empty() && change.record().is_some() {
            out.extend_from_slice(br#","omitted":"#);
            write_list(*b"[]", omitted, out, |column, out| {
                write_json_string(&change.table.columns[*column], out)
            });
        }
        out.extend_from_slice(if self.is_batched { b"}" } else { b"}}" });
    }
}

/// Commit times as text. A transaction's changes share one, so the last is kept.
#[derive(Default)]
pub(super) struct Times(Option<(i64, String)>);

impl Times {
    pub fn text(&mut self, micros: i64) -> &str {
        self.0.take_if(|(last, _)| *last != micros);
        let format = || format!("{:.6}", jiff::Timestamp::from_microsecond(micros).unwrap_or_default());
        &self.0.get_or_insert_with(|| (micros, format())).1
    }
}
