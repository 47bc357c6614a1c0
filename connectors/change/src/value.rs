//! A column's value, in the form that messages show.

/// A value as Postgres's `to_jsonb` gives it. Each has one spelling, so `==` tells whether a
/// column changed.
#[derive(Clone, Copy, Debug, Eq)]
// A one-byte tag would have values moved in overlapping pieces, which stalls the processor.
#[repr(u64)]
pub enum Value<'a> {
    Null,
    /// The database did not send it. It is never shown as null or as changed.
    Unknown,
    Bool(bool),
    /// A JSON number with all its digits.
    Number(&'a str),
    /// A string, not escaped.
    Text(&'a str),
    /// A JSON object or array, valid and on one line.
    Json(&'a str),
}

impl PartialEq for Value<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) | (Self::Unknown, Self::Unknown) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            // Connectors hand over an unchanged column's text once, for both rows.
            (Self::Number(a), Self::Number(b))
            | (Self::Text(a), Self::Text(b))
            | (Self::Json(a), Self::Json(b)) => std::ptr::eq(*a, *b) || a == b,
            _ => false,
        }
    }
}

impl Value<'_> {
    /// Appends the value as JSON. Callers leave unknown values out; there is no JSON for them.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null | Self::Unknown => out.extend_from_slice(b"null"),
            Self::Bool(true) => out.extend_from_slice(b"true"),
            Self::Bool(false) => out.extend_from_slice(b"false"),
            Self::Number(json) | Self::Json(json) => out.extend_from_slice(json.as_bytes()),
            Self::Text(text) => write_json_string(text, out),
        }
    }

    /// About how many bytes the value takes.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Unknown | Self::Bool(_) => 5,
            Self::Number(text) | Self::Json(text) | Self::Text(text) => text.len(),
        }
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    if needs_escaping(text.as_bytes()) {
        serde_json::to_writer(out, text).expect("writing to memory cannot fail");
    } else {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Most text is short and needs none, so this has no early exit and no loop over a remainder.
#[inline]
fn needs_escaping(text: &[u8]) -> bool {
    fn any(bytes: &[u8]) -> bool {
        bytes.iter().fold(false, |any, &b| any | (b < 0x20) | (b == b'"') | (b == b'\\'))
    }
    match (text.last_chunk::<16>(), text.first_chunk::<8>().zip(text.last_chunk::<8>())) {
        (Some(last), _) => text.as_chunks::<16>().0.iter().fold(any(last), |found, chunk| found | any(chunk)),
        (None, Some((first, last))) => any(first) | any(last),
        (None, None) => any(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_at_every_place_of_every_length() {
        for special in ["\"", "\\", "\0", "\x1f", " ", "é"] {
            for (before, after) in (0..40).flat_map(|before| (0..40).map(move |after| (before, after))) {
                let (text, mut json) = (["a".repeat(before), "z".repeat(after)].join(special), Vec::new());
                write_json_string(&text, &mut json);
                assert_eq!(json, serde_json::to_vec(&text).unwrap(), "{text:?}");
            }
        }
    }
}
