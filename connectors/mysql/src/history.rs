//! Whether a server's log goes on from a checkpoint.
//!
//! It does if the server has every transaction that the checkpoint has, they are the same
//! transactions, and it has purged none that the checkpoint lacks. A promoted replica passes.

use std::cmp::min_by_key;

use rowcall_change::{AcceptedGap, Gap, GapKind};

use crate::{
    binlog::{Dump, Origin},
    bookmark::{Bookmark, Witness},
    client::{Failure, Flavour, Session},
    gtid::{Gtid, Gtids, parse_mariadb},
    server::Server,
    sql::literal,
    url::Address,
};

/// How many of the newest files are searched for a first witness.
const FILES_SEARCHED: usize = 8;

pub struct History<'a> {
    address: &'a Address,
    pub server: String,
    files: Vec<String>,
    pub logged: Gtids,
    purged: Gtids,
    /// MariaDB: the last transaction of each server in each domain.
    lasts: Vec<Gtid>,
}

/// A gap, and where reading can go on once it is accepted. `None` is the present.
pub struct Breach(pub Gap, pub Option<Bookmark>);

impl<'a> History<'a> {
    pub async fn read(sql: &mut Session, address: &'a Address, server: &Server) -> Result<Self, Failure> {
        let files: Vec<_> = sql.rows("SHOW BINARY LOGS").await?.into_iter().map(|[file]| file).collect();
        let logged = Gtids::parse(&sql.value(sql.flavour.logged_gtids()).await?)?;
        let (purged, lasts) = if sql.flavour == Flavour::Mysql {
            (sql.value("SELECT @@GLOBAL.gtid_purged").await?, String::new())
        } else {
            let oldest = literal(files.first().ok_or(Failure::Malformed)?);
            let lasts = sql.value("SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)").await?;
            (sql.value(&format!("SELECT BINLOG_GTID_POS({oldest}, 4)")).await?, lasts)
        };
        let lasts =
            lasts.split(',').filter(|last| !last.is_empty()).map(parse_mariadb).collect::<Result<_, _>>()?;
        Ok(Self {
            address,
            server: server.instance.clone(),
            files,
            logged,
            purged: Gtids::parse(&purged)?,
            lasts,
        })
    }

    /// The end of the log.
    pub async fn present(&self) -> Result<Bookmark, Failure> {
        let blank_server = self.logged.is_empty().then(|| self.server.clone());
        let mut present = Bookmark { done: self.logged.clone(), blank_server, ..Bookmark::default() };
        for file in self.files.iter().rev().take(FILES_SEARCHED) {
            let first = self.first_transaction(Origin::Place(file, 4)).await?;
            present.witness = first.filter(|witness| self.logged.contains(&witness.gtid));
            if present.witness.is_some() {
                break;
            }
        }
        Ok(present)
    }

    /// The earliest point that is still readable after the gap.
    pub async fn resume(&self, gap: &AcceptedGap) -> Result<Bookmark, Failure> {
        let present = self.present().await?;
        let Some(Ok(stopped_at)) = gap.checkpoint.as_ref().map(Bookmark::parse) else { return Ok(present) };
        let next = match self.compare(&stopped_at).await? {
            Some(Breach(_, next)) => next,
            // Only reading finds a damaged event. Any other gap has closed since.
            None => Some(stopped_at.clone()).filter(|_| gap.kind != GapKind::Unreadable),
        };
        let next = match next {
            Some(next) => Bookmark {
                witness: next.witness.or(present.witness),
                blank_server: present.blank_server,
                ..next
            },
            None => present,
        };
        Ok(self.expecting_the_rest(next, stopped_at))
    }

    /// MariaDB: what was read elsewhere may lie after `next` in this log, or be on its way to a
    /// replica that lags. What the server wrote itself and has lost will not come back.
    fn expecting_the_rest(
        &self,
        mut next: Bookmark,
        Bookmark { mut writers, begun, .. }: Bookmark,
    ) -> Bookmark {
        let is_own =
            |gtid: &Gtid| gtid.writer().is_some_and(|(_, id)| self.server.starts_with(&format!("{id}:")));
        writers.expect(|last| if self.has_head(last) { !next.done.contains(last) } else { !is_own(last) });
        next.begun.retain(|(gtid, _)| !writers.expects(gtid));
        next.begun.extend(begun.into_iter().filter(|(gtid, _)| writers.expects(gtid)));
        Bookmark { writers, ..next }
    }

    pub async fn compare(&self, bookmark: &Bookmark) -> Result<Option<Breach>, Failure> {
        let Bookmark { done, begun, witness, stop, orphans, writers, blank_server, .. } = bookmark;
        let breach = |kind, reason, next| Ok(Some(Breach(Gap { kind, reason }, next)));
        let mut seen = done.clone();
        begun.iter().filter(|(gtid, _)| !writers.expects(gtid)).for_each(|(gtid, _)| seen.insert(gtid));
        let seen = seen.without(orphans);
        let mut fork = None;
        let difference = if !self.has(&seen) {
            fork = self.fork(bookmark, &seen).map(|fork| self.past_purged(fork));
            Some(format!(
                "has {{{}}} and so lacks transactions of {{{seen}}}, which have been read",
                self.logged
            ))
        } else if let Some(witness) = witness {
            self.contradicts(witness)
                .await?
                .then(|| format!("has another transaction {} than was read", witness.gtid))
        } else {
            let first = blank_server.as_ref().filter(|server| seen.is_empty() && **server != self.server);
            first.map(|server| format!("is not {server}, on which reading began"))
        };
        if let Some(difference) = difference {
            let reason = format!(
                "the server that `url` leads to {difference}. If it is a replica that lags, let it catch up. If \
                 this is a second installation, such as staging, give it a `name` of its own. If the database \
                 was restored, has moved or lost transactions in a failover, starts may have gone out for \
                 changes that it lacks, and {}",
                match fork {
                    Some(_) => "accepting the gap goes on from the last transaction that both have",
                    None => "its changes until the gap is accepted are missed",
                }
            );
            return breach(GapKind::Foreign, reason, fork);
        }
        let next = self.past_purged(bookmark.clone());
        if !done.covers(&self.purged) {
            let reason = format!(
                "the server has purged its binary log up to {{{}}}, and only {{{done}}} has been read; the \
                 changes in between are missed{}",
                self.purged,
                stop.as_ref().map_or(String::new(), |stop| format!(". Before that, {stop}"))
            );
            return breach(GapKind::Lost, reason, Some(next));
        }
        let Some(stop) = stop else { return Ok(None) };
        let reason = format!(
            "{stop}. Accepting the gap passes over it, and over others that cannot be read and are in the log \
             by then; all other changes arrive"
        );
        breach(GapKind::Unreadable, reason, Some(Bookmark { excused: Some(self.logged.clone()), ..next }))
    }

    fn past_purged(&self, mut bookmark: Bookmark) -> Bookmark {
        bookmark.done.extend(&self.purged);
        bookmark.begun.retain(|(gtid, _)| !self.purged.contains(gtid));
        Bookmark { stop: None, ..bookmark }
    }

    /// Where this log parts from the one that was read, as it does after a failover that lost
    /// transactions. `None` if they have nothing in common.
    fn fork(&self, bookmark: &Bookmark, seen: &Gtids) -> Option<Bookmark> {
        let mut next = Bookmark { witness: None, ..bookmark.clone() };
        if self.lasts.is_empty() {
            if !seen.shares_origin_with(&self.logged) || seen.heads().next().is_some() {
                return None;
            }
            let lacking = seen.clone().without(&self.logged);
            // The server will give these ids to new transactions.
            let reissued = lacking.clone().written_by(&self.server);
            next.done = next.done.without(&reissued);
            next.begun.retain(|(gtid, _)| !reissued.contains(gtid));
            next.orphans.extend(&lacking.without(&reissued));
            return Some(next);
        }
        let in_both =
            |last: Gtid| self.last_like(&last).map(|here| min_by_key(last, here.clone(), Gtid::number));
        let shared = bookmark.writers.lasts().chain(bookmark.done.heads()).filter_map(in_both);
        let mut shared: Vec<_> = shared.filter(|gtid| bookmark.done.contains(gtid)).collect();
        if shared.is_empty() {
            return None;
        }
        shared.sort_by_key(Gtid::number);
        // A domain with no writer in common goes on from the present, and one that was never read from its start.
        next.done = Gtids::default();
        let present = self.logged.heads().filter(|head| bookmark.done.has_domain_of(head));
        present.chain(shared).for_each(|gtid| next.done.insert(&gtid));
        next.begun.retain(|(gtid, _)| self.has_head(gtid));
        Some(next)
    }

    fn has(&self, seen: &Gtids) -> bool {
        if self.lasts.is_empty() {
            self.logged.covers(seen)
        } else {
            seen.heads().all(|head| self.has_head(&head))
        }
    }

    fn has_head(&self, head: &Gtid) -> bool {
        self.last_like(head).is_some_and(|last| last.number() >= head.number())
    }

    /// MariaDB: the last transaction here of the same domain and server.
    fn last_like(&self, head: &Gtid) -> Option<&Gtid> {
        self.lasts.iter().filter(|last| last.writer() == head.writer()).max_by_key(|last| last.number())
    }

    /// A witness that has been purged says nothing either way.
    async fn contradicts(&self, witness: &Witness) -> Result<bool, Failure> {
        if self.purged.contains(&witness.gtid) {
            return Ok(false);
        }
        let is_it = |found: &Witness| found.gtid == witness.gtid;
        let mut found = None;
        if witness.server == self.server && self.files.contains(&witness.file) {
            found = self.first_transaction(Origin::Place(&witness.file, witness.offset)).await?.filter(is_it);
        }
        if found.is_none() {
            let before = self.logged.clone().just_before(&witness.gtid);
            found = self.first_transaction(Origin::Near(&before)).await?.filter(is_it);
        }
        Ok(found.is_some_and(|found| found.stamp != witness.stamp))
    }

    async fn first_transaction(&self, origin: Origin<'_>) -> Result<Option<Witness>, Failure> {
        let dump = Dump::open(Session::open(self.address).await?, origin, self.server.clone()).await?;
        match dump.first_witness().await {
            Err(failure) if failure.is_unreadable_log() || matches!(failure, Failure::Malformed) => Ok(None),
            outcome => outcome,
        }
    }
}
