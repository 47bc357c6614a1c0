//! Idempotency keys. Row data goes into them, so the hash must resist crafted collisions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::now_micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub(super) [u8; 16]);

impl Id {
    pub(super) fn of(hash: &blake3::Hash) -> Self {
        Self(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    pub fn hex(self) -> [u8; 32] {
        let mut hex = [0; 32];
        for (byte, pair) in self.0.iter().zip(hex.chunks_exact_mut(2)) {
            pair[0] = b"0123456789abcdef"[usize::from(byte >> 4)];
            pair[1] = b"0123456789abcdef"[usize::from(byte & 15)];
        }
        hex
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(|number| Self(number.to_be_bytes()))
    }
}

/// The parts that many ids share, hashed once.
#[derive(Clone, Copy)]
pub(super) struct Seed([u8; 32]);

impl Seed {
    pub const NONE: Self = Self([0; 32]);

    pub fn new(parts: &[&str]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
        }
        Self(hasher.finalize().into())
    }

    pub fn id(&self, last_part: &[u8]) -> Id {
        Id::of(&blake3::keyed_hash(&self.0, last_part))
    }
}

/// A name that nothing else has had. The clock is in it because `fastrand` seeds itself from the
/// time since boot.
pub fn random_name() -> String {
    format!("{:x}{:016x}", now_micros(), fastrand::u64(..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(Seed::new(&["a", "bc"]).id(b"k"), Seed::new(&["ab", "c"]).id(b"k"));
    }

    #[test]
    fn both_spellings_agree_and_parse() {
        for n in 0..1000u32 {
            let id = Seed::new(&[]).id(&n.to_be_bytes());
            assert_eq!(id.hex(), id.to_string().as_bytes());
            assert_eq!(Id::try_from(id.to_string()), Ok(id));
        }
    }
}
