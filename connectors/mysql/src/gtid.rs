//! Global transaction ids, which name a transaction alike on every server that has it.
//!
//! A MySQL set is kept exactly, holes included. MariaDB has one sequence for each domain.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{
    client::Flavour,
    wire::{Malformed, Parsed},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Gtid {
    /// `origin` is a server's UUID, followed by `:tag` if there is one.
    Mysql {
        origin: String,
        number: u64,
    },
    Mariadb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

impl Gtid {
    pub fn number(&self) -> u64 {
        let (Self::Mysql { number, .. } | Self::Mariadb { number, .. }) = self;
        *number
    }

    /// MariaDB: the domain and the server.
    pub fn writer(&self) -> Option<(u32, u32)> {
        match *self {
            Self::Mariadb { domain, server, .. } => Some((domain, server)),
            Self::Mysql { .. } => None,
        }
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mysql { origin, number } => write!(f, "{origin}:{number}"),
            Self::Mariadb { domain, server, number } => write!(f, "{domain}-{server}-{number}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Gtids {
    /// MySQL: for each origin, ranges in order that do not touch.
    origins: BTreeMap<String, Vec<RangeInclusive<u64>>>,
    /// MariaDB: for each domain, the server and the number of its last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    /// Either server's spelling, that of `gtid_owned` too.
    pub fn parse(text: &str) -> Parsed<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let Some((uuid, items)) = part.split_once(':') else {
                set.insert(&parse_mariadb(part)?);
                continue;
            };
            let mut origin = uuid.to_lowercase();
            for item in items.split(':').map(|item| item.split_once('#').map_or(item, |(number, _)| number)) {
                if item.starts_with(|first: char| first.is_ascii_digit()) {
                    let (first, last) = item.split_once('-').unwrap_or((item, item));
                    set.insert_range(&origin, number(first)?..=number(last)?);
                } else {
                    origin = format!("{uuid}:{item}").to_lowercase();
                }
            }
        }
        Ok(set)
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        match *gtid {
            Gtid::Mysql { ref origin, number } => self.insert_range(origin, number..=number),
            Gtid::Mariadb { domain, server, number } => drop(self.domains.insert(domain, (server, number))),
        }
    }

    fn insert_range(&mut self, origin: &str, new: RangeInclusive<u64>) {
        let Some(ranges) = self.origins.get_mut(origin) else {
            self.origins.insert(origin.into(), vec![new]);
            return;
        };
        let from = ranges.partition_point(|range| range.end().saturating_add(1) < *new.start());
        let to = ranges.partition_point(|range| *range.start() <= new.end().saturating_add(1)).max(from);
        let joined = ranges[from..to]
            .iter()
            .fold(new, |all, range| *all.start().min(range.start())..=*all.end().max(range.end()));
        ranges.splice(from..to, [joined]);
    }

    /// Adds what `other` has and this lacks.
    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in &other.origins {
            ranges.iter().for_each(|range| self.insert_range(origin, range.clone()));
        }
        for (domain, theirs) in &other.domains {
            let ours = self.domains.entry(*domain).or_insert(*theirs);
            *ours = std::cmp::max_by_key(*theirs, *ours, |(_, number)| *number);
        }
    }

    /// The set from which a dump begins with that transaction.
    pub fn just_before(mut self, gtid: &Gtid) -> Self {
        match *gtid {
            Gtid::Mysql { ref origin, number } => {
                self.remove_range(origin, &(number..=number));
            }
            Gtid::Mariadb { domain, number: ..=1, .. } => _ = self.domains.remove(&domain),
            Gtid::Mariadb { domain, server, number } => _ = self.domains.insert(domain, (server, number - 1)),
        }
        self
    }

    fn remove_range(&mut self, origin: &str, gone: &RangeInclusive<u64>) {
        let Some(ranges) = self.origins.get_mut(origin) else { return };
        let around = |range: &RangeInclusive<u64>| {
            [
                *range.start()..=gone.start().saturating_sub(1).min(*range.end()),
                gone.end().saturating_add(1).max(*range.start())..=*range.end(),
            ]
        };
        *ranges = ranges.iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        self.origins.retain(|_, ranges| !ranges.is_empty());
    }

    /// MySQL: what `other` lacks.
    pub fn without(mut self, other: &Self) -> Self {
        for (origin, ranges) in &other.origins {
            ranges.iter().for_each(|range| self.remove_range(origin, range));
        }
        self
    }

    /// MySQL: what one server has written itself.
    pub fn written_by(mut self, uuid: &str) -> Self {
        self.origins.retain(|origin, _| origin.starts_with(uuid));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.origins.is_empty() && self.domains.is_empty()
    }

    /// Whether one server has written to both. On MariaDB, the last transaction of a domain.
    pub fn shares_origin_with(&self, other: &Self) -> bool {
        let writer = |set: &Self, domain: &u32| set.domains.get(domain).map(|(server, _)| *server);
        self.origins.keys().any(|origin| other.origins.contains_key(origin))
            || self.domains.keys().any(|domain| writer(self, domain) == writer(other, domain))
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        match *gtid {
            Gtid::Mysql { ref origin, number } => self.has_range(origin, &(number..=number)),
            Gtid::Mariadb { domain, number, .. } => self.has_reached(domain, number),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.origins.iter().all(|(origin, ranges)| ranges.iter().all(|range| self.has_range(origin, range)))
            && other.domains.iter().all(|(domain, (_, number))| self.has_reached(*domain, *number))
    }

    fn has_range(&self, origin: &str, wanted: &RangeInclusive<u64>) -> bool {
        let mut ranges = self.origins.get(origin).into_iter().flatten();
        ranges.any(|range| range.start() <= wanted.start() && wanted.end() <= range.end())
    }

    fn has_reached(&self, domain: u32, number: u64) -> bool {
        self.domains.get(&domain).is_some_and(|(_, last)| *last >= number)
    }

    pub fn has_domain_of(&self, gtid: &Gtid) -> bool {
        gtid.writer().is_some_and(|(domain, _)| self.domains.contains_key(&domain))
    }

    /// MariaDB: the last transaction of each domain.
    pub fn heads(&self) -> impl Iterator<Item = Gtid> {
        self.domains.iter().map(|(&domain, &(server, number))| Gtid::Mariadb { domain, server, number })
    }

    /// MySQL: as a dump request carries it.
    pub fn encode(&self) -> Parsed<Vec<u8>> {
        let has_tags = self.origins.keys().any(|origin| origin.contains(':'));
        let count = self.origins.len() as u64;
        let mut out = (if has_tags { 1 << 56 | count << 8 | 1 } else { count }).to_le_bytes().to_vec();
        for (origin, ranges) in &self.origins {
            let (uuid, tag) = origin.split_once(':').unwrap_or((origin, ""));
            out.extend(
                u128::from_str_radix(&uuid.replace('-', ""), 16).map_err(|_| Malformed)?.to_be_bytes(),
            );
            if has_tags {
                out.push((tag.len() as u8) << 1);
                out.extend(tag.as_bytes());
            }
            let bounds = ranges.iter().flat_map(|range| [*range.start(), range.end().saturating_add(1)]);
            out.extend([ranges.len() as u64].into_iter().chain(bounds).flat_map(u64::to_le_bytes));
        }
        Ok(out)
    }
}

impl Flavour {
    /// Asks for every transaction in the log. MySQL counts one as executed only some time after it
    /// has sent it, so those still owned are read first.
    pub fn logged_gtids(self) -> &'static str {
        match self {
            Self::Mysql => "SELECT CONCAT(@@GLOBAL.gtid_owned, ',', @@GLOBAL.gtid_executed)",
            Self::Mariadb => "SELECT @@GLOBAL.gtid_binlog_pos",
        }
    }
}

pub fn parse_mariadb(text: &str) -> Parsed<Gtid> {
    let [domain, server, last] = text.trim().split('-').collect::<Vec<_>>()[..] else {
        return Err(Malformed);
    };
    Ok(Gtid::Mariadb { domain: number(domain)?, server: number(server)?, number: number(last)? })
}

fn number<T: std::str::FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| Malformed)
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |range: &RangeInclusive<u64>| match range.clone().into_inner() {
            (first, last) if first == last => format!(":{first}"),
            (first, last) => format!(":{first}-{last}"),
        };
        let origins = self
            .origins
            .iter()
            .map(|(origin, ranges)| origin.clone() + &ranges.iter().map(spell).collect::<String>());
        f.write_str(&origins.chain(self.heads().map(|head| head.to_string())).collect::<Vec<_>>().join(","))
    }
}

impl From<Gtids> for String {
    fn from(set: Gtids) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for Gtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).map_err(|_| "not a set of GTIDs")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn a_set_holds_exactly_what_was_put_in() {
        let gtid = |number| Gtid::Mysql { origin: A.into(), number };
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut set, mut model) = (Gtids::default(), BTreeSet::new());
            for _ in 0..rng.u32(1..30) {
                let number = rng.u64(1..20);
                if rng.u8(..4) == 0 {
                    set = set.just_before(&gtid(number));
                    model.remove(&number);
                } else {
                    set.insert(&gtid(number));
                    model.insert(number);
                }
            }
            assert_eq!((0..21).filter(|number| set.contains(&gtid(*number))).collect::<BTreeSet<_>>(), model);
            assert_eq!(Gtids::parse(&set.to_string()), Ok(set));
        }
    }

    #[test]
    fn holes_tags_and_domains_are_kept() {
        let parse = |text: &str| Gtids::parse(&text.replace('A', A)).unwrap();
        assert_eq!(parse("A:9#12,\nA:1-7:10:blue:1-2").to_string(), format!("{A}:1-7:9-10,{A}:blue:1-2"));
        assert!(
            parse("A:1-10").covers(&parse("A:1-7:9-10")) && !parse("A:1-7:9-10").covers(&parse("A:1-10"))
        );
        assert_eq!(parse("A:1-10:blue:1").without(&parse("A:2-3:9-12")), parse("A:1:4-8:blue:1"));
        assert!(
            parse("0-2-9,1-1-3").covers(&parse("0-1-9")) && !parse("0-1-9").covers(&parse("0-1-9,1-1-1"))
        );
    }
}
