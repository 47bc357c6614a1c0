//! Text in a column's own character set.
//!
//! The server's tables for the older sets differ from everybody else's in places, so they are asked
//! of the server: what the log gives is then what `SELECT` gives.

use std::{borrow::Cow, collections::HashMap, rc::Rc};

use crate::{
    client::{Failure, Flavour, Session},
    sql::identifier,
    wire::{big_endian, little_endian, lossy},
};

#[derive(Clone, Debug)]
pub enum Charset {
    Utf8,
    Utf16 { little_endian: bool },
    Utf32,
    Mapped(Rc<Map>),
}

#[derive(Debug)]
pub struct Map {
    single: [char; 256],
    /// Characters of two or three bytes, as big-endian numbers.
    longer: HashMap<u32, char>,
    keeps_ascii: bool,
    /// GB 18030's characters of four bytes are too many to ask for.
    is_gb18030: bool,
}

impl Charset {
    #[inline(always)]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Cow<'a, str> {
        let is_like_utf8 = match self {
            Self::Utf8 => true,
            Self::Mapped(map) => map.keeps_ascii && bytes.is_ascii(),
            Self::Utf16 { .. } | Self::Utf32 => false,
        };
        if is_like_utf8 && let Ok(text) = str::from_utf8(bytes) {
            return Cow::Borrowed(text);
        }
        Cow::Owned(self.transcode(bytes))
    }

    fn transcode(&self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => lossy(bytes),
            Self::Mapped(map) => map.decode(bytes),
            Self::Utf16 { little_endian: is_little } => {
                let read = if *is_little { little_endian } else { big_endian };
                String::from_utf16_lossy(&bytes.chunks(2).map(|unit| read(unit) as u16).collect::<Vec<_>>())
            }
            Self::Utf32 => {
                let character =
                    |unit| char::from_u32(big_endian(unit) as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
                bytes.chunks(4).map(character).collect()
            }
        }
    }
}

impl Map {
    async fn ask(sql: &mut Session, name: &str, widest: usize) -> Result<Self, Failure> {
        let digits: Vec<_> = (0..16).map(|digit| format!("SELECT '{digit:X}' AS d")).collect();
        let mut codes = vec!["SELECT b FROM bytes"];
        codes
            .extend((widest > 1).then_some("SELECT CONCAT(x.b, y.b) FROM bytes x, bytes y WHERE x.b > '80'"));
        codes.extend((widest == 3).then_some(
            "SELECT CONCAT('8F', x.b, y.b) FROM bytes x, bytes y WHERE x.b > 'A0' AND y.b > 'A0'",
        ));
        let character = format!("CONVERT(UNHEX(b) USING {})", identifier(name));
        let query = format!(
            "WITH digits AS ({}), bytes AS (SELECT CONCAT(x.d, y.d) AS b FROM digits x, digits y) \
             SELECT b, CONVERT({character} USING utf8mb4) FROM ({}) codes \
             WHERE CHAR_LENGTH({character}) = 1 AND CAST({character} AS BINARY) = UNHEX(b)",
            digits.join(" UNION ALL "),
            codes.join(" UNION ALL ")
        );
        let mut map =
            Self { single: ['?'; 256], longer: HashMap::new(), keeps_ascii: false, is_gb18030: widest == 4 };
        for [code, text] in sql.rows(&query).await? {
            match (u32::from_str_radix(&code, 16), text.chars().next().unwrap_or('?')) {
                (Ok(code @ ..256), character) => map.single[code as usize] = character,
                (Ok(code), character) => drop(map.longer.insert(code, character)),
                _ => return Err(Failure::Malformed),
            }
        }
        map.keeps_ascii = (0..128u8).all(|byte| map.single[usize::from(byte)] == char::from(byte));
        Ok(map)
    }

    fn decode(&self, mut bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        while let Some(&first) = bytes.first() {
            let longer = (first >= 0x80 && !self.longer.is_empty()).then(|| self.longer(bytes)).flatten();
            let (character, width) = longer.unwrap_or((self.single[usize::from(first)], 1));
            text.push(character);
            bytes = &bytes[width..];
        }
        text
    }

    fn longer(&self, bytes: &[u8]) -> Option<(char, usize)> {
        if self.is_gb18030
            && let [_, b'0'..=b'9', _, _, ..] = bytes
        {
            let text = encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(&bytes[..4]);
            return Some((text.and_then(|text| text.chars().next()).unwrap_or('?'), 4));
        }
        (2..=3).find_map(|width| Some((*self.longer.get(&(big_endian(bytes.get(..width)?) as u32))?, width)))
    }
}

/// The character sets of one server's collations.
pub struct Charsets {
    /// For each collation, its set's name and the width of its widest character.
    collations: HashMap<u64, (String, usize)>,
    maps: HashMap<String, Rc<Map>>,
}

impl Charsets {
    pub const BINARY: u64 = 63;

    pub async fn read(sql: &mut Session) -> Result<Self, Failure> {
        // Since 10.10 MariaDB has collations that serve several sets, and lists their ids elsewhere.
        let has_shared = "SELECT COUNT(*) > 0 FROM information_schema.COLLATIONS WHERE ID IS NULL";
        let has_shared = sql.flavour == Flavour::Mariadb && sql.value(has_shared).await? == "1";
        let query = format!(
            "SELECT ID, CHARACTER_SET_NAME, MAXLEN FROM information_schema.{} \
             JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME)",
            if has_shared { "COLLATION_CHARACTER_SET_APPLICABILITY" } else { "COLLATIONS" }
        );
        let entry = |[id, name, widest]: [String; 3]| Some((id.parse().ok()?, (name, widest.parse().ok()?)));
        Ok(Self {
            collations: sql.rows(&query).await?.into_iter().filter_map(entry).collect(),
            maps: HashMap::new(),
        })
    }

    /// `None` if the server does not list the collation. `connect` is called only to ask for a table.
    pub async fn of(
        &mut self,
        collation: u64,
        connect: impl AsyncFnOnce() -> rowcall_change::Result<Session>,
    ) -> Result<Option<Charset>, Failure> {
        let Some((name, widest)) = self.collations.get(&collation) else { return Ok(None) };
        Ok(Some(match name.as_str() {
            "utf8" | "utf8mb3" | "utf8mb4" | "binary" => Charset::Utf8,
            "ucs2" | "utf16" | "utf16le" => Charset::Utf16 { little_endian: name == "utf16le" },
            "utf32" => Charset::Utf32,
            _ => {
                if !self.maps.contains_key(name) {
                    self.maps
                        .insert(name.clone(), Map::ask(&mut connect().await?, name, *widest).await?.into());
                }
                Charset::Mapped(self.maps[name].clone())
            }
        }))
    }
}
