//! From the log's bytes, and from what `SELECT` shows, to the one spelling of each value.
//!
//! Whatever the bytes, the result is well-formed or [`Malformed`].

mod charset;
mod decimal;
mod json;
mod shown;
mod time;

use std::{
    borrow::Cow,
    io::{Read, Write},
    net::{Ipv4Addr, Ipv6Addr},
};

use bumpalo::Bump;
pub use charset::{Charset, Charsets};
use flate2::bufread::{DeflateDecoder, ZlibDecoder};
use rowcall_change::Value;
pub use shown::Shown;

use crate::wire::{Cursor, Malformed, Parsed, big_endian, little_endian, push_hex, push_uuid};

/// How a column lies in a row image.
#[derive(Clone, Debug)]
pub enum Kind {
    Integer {
        width: usize,
        unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Year,
    Date,
    /// With so many bytes of fraction.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    Bits(usize),
    Enum {
        width: usize,
        labels: Vec<String>,
    },
    Set {
        width: usize,
        labels: Vec<String>,
    },
    /// Bytes after a length of `prefix` bytes. `compressed` is MariaDB's column attribute.
    Bytes {
        prefix: usize,
        content: Content,
        compressed: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Content {
    Text(Charset),
    /// The log leaves out the trailing zeros of a fixed-width column.
    Binary {
        padded_to: usize,
    },
    /// MySQL's binary form.
    Json,
    /// The rest are MariaDB's.
    JsonText,
    Uuid,
    Inet6,
    Inet4,
}

impl Kind {
    /// Takes one value that is not null off a row image.
    #[inline]
    pub fn split<'a>(&self, image: &mut Cursor<'a>) -> Parsed<&'a [u8]> {
        image.take(match *self {
            Self::Bytes { prefix, .. } => return image.prefixed(prefix),
            Self::Integer { width, .. } | Self::Enum { width, .. } | Self::Set { width, .. } => width,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => decimal::width(precision, scale),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(fraction) => 3 + fraction,
            Self::DateTime(fraction) => 5 + fraction,
            Self::Timestamp(fraction) => 4 + fraction,
            Self::Bits(count) => count.div_ceil(8),
        })
    }

    /// `bytes` come from [`Self::split`].
    #[inline(always)]
    pub fn convert<'a>(&'a self, bytes: &'a [u8], arena: &'a Bump, out: &mut Vec<u8>) -> Parsed<Value<'a>> {
        out.clear();
        match self {
            Self::Integer { unsigned: true, .. } => return Ok(integer(little_endian(bytes), arena)),
            Self::Integer { .. } => return Ok(integer(signed(bytes), arena)),
            Self::Year => {
                return Ok(integer(if bytes[0] == 0 { 0 } else { 1900 + u16::from(bytes[0]) }, arena));
            }
            Self::Float => return float(f32::from_bits(little_endian(bytes) as u32), arena, out),
            Self::Double => return float(f64::from_bits(little_endian(bytes)), arena, out),
            Self::Decimal { precision, scale } => {
                decimal::write(bytes, *precision, *scale, out)?;
                return keep(out, arena).map(Value::Number);
            }
            Self::Enum { labels, .. } => {
                // Zero is the empty string that stands for an invalid value.
                let Some(index) = little_endian(bytes).checked_sub(1) else { return Ok(Value::Text("")) };
                return labels.get(index as usize).map(|label| Value::Text(label)).ok_or(Malformed);
            }
            Self::Bytes { content, compressed: true, .. } if !bytes.is_empty() => {
                let inflated =
                    if bytes[0] == 0 { &bytes[1..] } else { arena.alloc_slice_copy(&inflate(bytes)?) };
                return content.convert(inflated, arena, out);
            }
            Self::Bytes { content, .. } => return content.convert(bytes, arena, out),
            Self::Set { labels, .. } => write_set(little_endian(bytes), labels, out),
            Self::Bits(count) => write_bits(big_endian(bytes), *count, out),
            Self::Date => time::write_date(bytes, out),
            Self::Time(_) => time::write_time(bytes, out),
            Self::DateTime(_) => time::write_date_time(bytes, out),
            Self::Timestamp(_) => time::write_timestamp(bytes, out)?,
        }
        keep(out, arena).map(Value::Text)
    }
}

impl Content {
    #[inline(always)]
    fn convert<'a>(&self, bytes: &'a [u8], arena: &'a Bump, out: &mut Vec<u8>) -> Parsed<Value<'a>> {
        match self {
            Self::Text(charset) => return Ok(Value::Text(kept(charset.decode(bytes), arena))),
            Self::JsonText => return Ok(json_text(bytes, arena, out)),
            Self::Json => {
                json::write(bytes, out)?;
                let text = keep(out, arena)?;
                let is_nested = text.starts_with(['{', '[']);
                return if is_nested {
                    Ok(Value::Json(text))
                } else {
                    Ok(json_text(text.as_bytes(), arena, out))
                };
            }
            Self::Binary { padded_to } => write_binary(bytes, *padded_to, out),
            Self::Uuid => push_uuid(&padded::<16>(bytes), out),
            Self::Inet6 => write_inet6(Ipv6Addr::from(padded(bytes)), out),
            Self::Inet4 => display(Ipv4Addr::from(padded(bytes)), out),
        }
        keep(out, arena).map(Value::Text)
    }
}

/// MariaDB's compression of columns and events: flags, the length, and a zlib or deflate stream.
pub fn inflate(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut bytes = Cursor(bytes);
    let flags = bytes.byte()?;
    let length = big_endian(bytes.take(usize::from(flags & 7))?);
    if flags >> 4 != 8 || length > 1 << 30 {
        return Err(Malformed);
    }
    let stream: Box<dyn Read> = if flags & 8 == 0 {
        Box::new(ZlibDecoder::new(bytes.0))
    } else {
        Box::new(DeflateDecoder::new(bytes.0))
    };
    let mut inflated = Vec::new();
    let count = stream.take(length + 1).read_to_end(&mut inflated).map_err(|_| Malformed)?;
    if count as u64 == length { Ok(inflated) } else { Err(Malformed) }
}

#[inline]
fn keep<'a>(out: &[u8], arena: &'a Bump) -> Parsed<&'a str> {
    Ok(arena.alloc_str(str::from_utf8(out).map_err(|_| Malformed)?))
}

#[inline]
fn kept<'a>(text: Cow<'a, str>, arena: &'a Bump) -> &'a str {
    match text {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => arena.alloc_str(&text),
    }
}

fn display(value: impl std::fmt::Display, out: &mut Vec<u8>) {
    write!(out, "{value}").expect("writing to memory cannot fail");
}

/// Little-endian, of one to eight bytes.
#[inline]
fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len();
    (little_endian(bytes) << unused).cast_signed() >> unused
}

#[inline]
fn integer(number: impl itoa::Integer, arena: &Bump) -> Value<'_> {
    Value::Number(arena.alloc_str(itoa::Buffer::new().format(number)))
}

/// The fewest digits that give the same value back, and no negative zero.
fn float<'a, F>(number: F, arena: &'a Bump, out: &mut Vec<u8>) -> Parsed<Value<'a>>
where
    F: Into<f64> + std::fmt::Display + Copy,
{
    match number.into() {
        0.0 => Ok(Value::Number("0")),
        wide if wide.is_finite() => {
            display(number, out);
            keep(out, arena).map(Value::Number)
        }
        _ => Err(Malformed),
    }
}

/// Text that is not JSON, which MariaDB stores when its checks are off, stays text.
fn json_text<'a>(bytes: &'a [u8], arena: &'a Bump, out: &mut Vec<u8>) -> Value<'a> {
    let text = kept(Charset::Utf8.decode(bytes), arena);
    out.clear();
    let value = rowcall_common::json::normalise(text, arena, out).and_then(|()| match out[0] {
        b'{' | b'[' => keep(out, arena).ok().map(Value::Json),
        _ => rowcall_common::json::scalar(text, arena),
    });
    value.unwrap_or(Value::Text(text))
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// As Postgres shows `bytea`.
fn write_binary(bytes: &[u8], padded_to: usize, out: &mut Vec<u8>) {
    out.extend(b"\\x");
    push_hex(bytes, out);
    out.resize(out.len() + 2 * padded_to.saturating_sub(bytes.len()), b'0');
}

fn write_bits(bits: u64, count: usize, out: &mut Vec<u8>) {
    out.extend((0..count.min(64)).rev().map(|place| b'0' + (bits >> place & 1) as u8));
}

fn write_set(bits: u64, labels: &[String], out: &mut Vec<u8>) {
    for (_, label) in labels.iter().take(64).enumerate().filter(|(place, _)| bits >> place & 1 == 1) {
        out.extend((!out.is_empty()).then_some(b','));
        out.extend(label.as_bytes());
    }
}

/// Unlike RFC 5952, MariaDB shortens a single group of zeros too, and shows `::1.2.3.4`.
fn write_inet6(address: Ipv6Addr, out: &mut Vec<u8>) {
    let (text, groups) = (address.to_string(), address.segments());
    match (address.to_ipv4(), groups.iter().position(|group| *group == 0)) {
        (Some(inner), _) if groups[5] == 0 && groups[6] != 0 => display(format_args!("::{inner}"), out),
        (_, Some(zero)) if !text.contains("::") => {
            let parts: Vec<_> = text.split(':').collect();
            display(format_args!("{}::{}", parts[..zero].join(":"), parts[zero + 1..].join(":")), out);
        }
        _ => out.extend(text.as_bytes()),
    }
}
