//! From a value's text, under the settings that every session pins, to what `to_jsonb` gives.
//!
//! Whatever the text, the result is well-formed or `None`. Only the type's nesting recurses, never the value's.

mod nested;

use std::rc::Rc;

use bumpalo::{Bump, collections::String as ArenaString};
use rowcall_change::Value;
pub use rowcall_common::Workspace;
use rowcall_common::{json, number};

/// How a type's text is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Bool,
    Number,
    Timestamp,
    TimestampTz,
    Json,
    Jsonb,
    Hstore,
    /// `int2vector` and `oidvector`, which are arrays spelled with spaces.
    Vector(Rc<Kind>),
    Array {
        element: Rc<Kind>,
        delimiter: u8,
    },
    Composite(Rc<Composite>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Composite {
    fields: Vec<(String, Kind)>,
    /// Indexes into `fields`, in the order that `jsonb` keeps keys.
    order: Vec<usize>,
    /// No field was ever dropped, so a shorter value was written before the last ones were added.
    only_grew: bool,
}

impl Kind {
    pub fn composite(fields: Vec<(String, Self)>, only_grew: bool) -> Self {
        let mut order: Vec<usize> = (0..fields.len()).collect();
        order.sort_by_key(|index| json::key_order(&fields[*index].0));
        Self::Composite(Rc::new(Composite { fields, order, only_grew }))
    }
}

/// `None` if the text is not of that kind, as when a composite type has since been altered.
#[inline(always)]
pub fn convert<'a>(
    kind: &Kind,
    bytes: &'a [u8],
    arena: &'a Bump,
    scratch: &mut Vec<u8>,
) -> Option<Value<'a>> {
    let text = str::from_utf8(bytes)
        .unwrap_or_else(|_| ArenaString::from_utf8_lossy_in(bytes, arena).into_bump_str());
    match kind {
        Kind::Json | Kind::Jsonb if !text.trim_ascii_start().starts_with(['{', '[']) => {
            json::scalar(text, arena)
        }
        Kind::Jsonb => Some(Value::Json(json::compact(text, arena))),
        Kind::Json | Kind::Hstore | Kind::Vector(_) | Kind::Array { .. } | Kind::Composite(_) => {
            scratch.clear();
            write(kind, text, arena, scratch)?;
            Some(Value::Json(arena.alloc_str(str::from_utf8(scratch).ok()?)))
        }
        _ => scalar(kind, text, arena),
    }
}

/// Appends the value as JSON.
fn write(kind: &Kind, text: &str, arena: &Bump, out: &mut Vec<u8>) -> Option<()> {
    match kind {
        // Inside another value even `jsonb` is checked, as the field may have had another type.
        Kind::Json | Kind::Jsonb => json::normalise(text, arena, out),
        Kind::Hstore => nested::hstore(text, arena, out),
        Kind::Vector(element) => nested::vector(element, text, arena, out),
        Kind::Array { element, delimiter } => nested::array(element, *delimiter, text, arena, out),
        Kind::Composite(composite) => nested::composite(composite, text, arena, out),
        _ => scalar(kind, text, arena).map(|value| value.write_json(out)),
    }
}

#[inline(always)]
fn scalar<'a>(kind: &Kind, text: &'a str, arena: &'a Bump) -> Option<Value<'a>> {
    Some(match (kind, text) {
        (Kind::Bool, "t") => Value::Bool(true),
        (Kind::Bool, "f") => Value::Bool(false),
        (Kind::Bool, _) => return None,
        (Kind::Number, "NaN" | "Infinity" | "-Infinity") => Value::Text(text),
        (Kind::Number, _) => Value::Number(number::normalise(text, arena)?),
        (Kind::Timestamp, _) => Value::Text(timestamp(text, "", arena)),
        (Kind::TimestampTz, _) => Value::Text(timestamp(text, ":00", arena)),
        _ => Value::Text(text),
    })
}

/// `2027-01-02 10:00:00+00 BC` becomes `2027-01-02T10:00:00+00:00 BC`. The infinities stay.
fn timestamp<'a>(text: &'a str, offset_minutes: &str, arena: &'a Bump) -> &'a str {
    let Some(space) = text.bytes().position(|byte| byte == b' ') else { return text };
    let (date, time) = (&text[..space], &text[space + 1..]);
    let (time, era) = time.strip_suffix(" BC").map_or((time, ""), |time| (time, " BC"));
    let mut iso = ArenaString::with_capacity_in(text.len() + offset_minutes.len(), arena);
    iso.extend([date, "T", time, offset_minutes, era]);
    iso.into_bump_str()
}
