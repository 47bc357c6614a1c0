//! A connection to the primary, and simple queries over it.

use std::{collections::HashMap, io, time::Duration};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rowcall_change::{Error, Result};
use serde::de::DeserializeOwned;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{Failure, Inbox, ServerError, Transport, dial, frame};
use crate::{
    conninfo::{ConnInfo, Host, SslMode},
    pgoutput::{Cursor, Malformed},
};

pub(super) const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sql,
    /// Takes replication commands as well as SQL.
    Replication,
    /// For [`Session::select`]. It changes no setting, so a pooler may stand in between.
    Tables,
    /// For workflows. The role keeps its `search_path`, which users' queries and SQL triggers need.
    Work,
}

/// A null is empty.
type Row = Vec<String>;

pub struct Session {
    pub(super) transport: Transport,
    /// Kept for [`Self::narrow_window`].
    pub(super) tcp: Option<socket2::Socket>,
    pub(super) inbox: Inbox,
    mode: Mode,
    /// With the address that answered.
    pub host: Host,
    /// What the server reports unasked.
    parameters: HashMap<String, String>,
    /// The last query's results have not been read to their end.
    pub(super) unfinished: bool,
}

impl Session {
    /// Connects to the first host that is a primary.
    pub async fn open(info: &ConnInfo, mode: Mode) -> Result<Self> {
        let mut reasons = Vec::new();
        for host in &info.hosts {
            let addresses = timeout(info.connect_timeout, dial::resolve(host)).await;
            let addresses = addresses.unwrap_or_else(|late| Err(late.into())).unwrap_or_else(|error| {
                reasons.push(format!("{host}: {error}"));
                Vec::new()
            });
            for address in addresses {
                match Self::open_at(info, &address, mode).await {
                    Err(Error::Unavailable(reason)) => reasons.push(format!("{host}: {reason}")),
                    settled => return settled,
                }
            }
        }
        reasons.dedup();
        Err(Error::Unavailable(format!("cannot connect to {}", reasons.join(", nor to "))))
    }

    /// Connects to the very server that another session has reached.
    pub async fn open_at(info: &ConnInfo, host: &Host, mode: Mode) -> Result<Self> {
        let session = within(info.connect_timeout, Self::negotiate(info, host, mode)).await?;
        // Of several hosts, standbys could each be at another point in time.
        let may_be_standby = mode == Mode::Tables && info.hosts.len() == 1;
        if session.parameter("in_hot_standby") == "on" && !may_be_standby {
            return Err(Error::Unavailable("it is a standby, and rowcall reads from the primary".into()));
        }
        Ok(session)
    }

    /// Under `allow` and `prefer`, a rejected attempt is followed by one of the other kind.
    async fn negotiate(info: &ConnInfo, host: &Host, mode: Mode) -> Result<Self, Failure> {
        let encrypt = info.tls.mode >= SslMode::Prefer;
        let has_choice = matches!(info.tls.mode, SslMode::Allow | SslMode::Prefer) && host.address.is_some();
        match Self::attempt(info, host, mode, encrypt).await {
            Err(first) if has_choice && (first.is("28000") || matches!(first, Failure::Other(_))) => {
                let second = Self::attempt(info, host, mode, !encrypt).await;
                second.map_err(|second| if second.is("28000") { first } else { second })
            }
            settled => settled,
        }
    }

    async fn attempt(info: &ConnInfo, host: &Host, mode: Mode, encrypt: bool) -> Result<Self, Failure> {
        let dial::Dialed { transport, tcp, end_point } = dial::dial(info, host, encrypt).await?;
        let inbox = Inbox::new(if matches!(mode, Mode::Sql | Mode::Work) { 16 << 10 } else { 512 << 10 });
        let mut session = Self {
            transport,
            tcp: tcp.filter(|_| mode == Mode::Replication),
            inbox,
            mode,
            host: host.clone(),
            parameters: HashMap::new(),
            unfinished: false,
        };
        match session.log_in(info, mode, end_point).await {
            Err(Failure::Server(error)) => Err(Failure::Server(ServerError { at_login: true, ..error })),
            outcome => outcome.map(|()| session),
        }
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// The server's major version.
    pub fn version(&self) -> u32 {
        let digits = self.parameter("server_version").split(|c: char| !c.is_ascii_digit()).next();
        digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }

    /// Several statements run as one transaction.
    pub async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        self.rows(sql).await.map(drop)
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        self.rows_within(DEADLINE, sql).await
    }

    pub async fn rows_within(&mut self, deadline: Duration, sql: &str) -> Result<Vec<Row>, Failure> {
        let exchange = async {
            while self.unfinished {
                self.results().await?;
            }
            self.send(|out| frontend::query(sql, out)).await?;
            self.unfinished = true;
            self.results().await
        };
        within(deadline, exchange).await
    }

    /// Each row of a query, by its column names.
    pub async fn query<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>, Failure> {
        let pin =
            if self.mode == Mode::Tables { "SET LOCAL search_path = pg_catalog, pg_temp; " } else { "" };
        let rows = self.rows(&format!("{pin}SELECT to_json(found) FROM ({sql}) found")).await?;
        let rows = rows.iter().flatten().map(|json| serde_json::from_str(json)).collect::<Result<_, _>>();
        rows.map_err(|error| Failure::unavailable(format!("Postgres gave an unexpected answer: {error}")))
    }

    pub async fn query_one<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T, Failure> {
        Ok(self.query(sql).await?.pop().ok_or(Malformed)?)
    }

    /// Runs a command that turns the connection into a stream.
    pub async fn into_stream(mut self, command: &str) -> Result<(Transport, Inbox), Failure> {
        self.execute(command).await?;
        Ok((self.transport, self.inbox))
    }

    /// Waits until the server ends an idle session. Cancelling it loses nothing.
    pub async fn ended(&mut self) -> Failure {
        loop {
            match self.receive().await {
                Ok((b'Z', _)) => self.unfinished = false,
                Ok(_) => {}
                Err(failure) => return failure,
            }
        }
    }

    pub(super) async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.transport.0.write_all(&message).await?;
        self.transport.0.flush().await
    }

    /// Reads until the server is ready for the next query, or begins to stream.
    pub(super) async fn results(&mut self) -> Result<Vec<Row>, Failure> {
        let mut rows = Vec::new();
        loop {
            match self.receive().await? {
                (b'D', body) => rows.push(row(&body)?),
                (b'Z' | b'W', _) => break,
                _ => {}
            }
        }
        self.unfinished = false;
        Ok(rows)
    }

    /// The next message that is neither a notice nor a parameter, as its tag and body.
    pub(super) async fn receive(&mut self) -> Result<(u8, Vec<u8>), Failure> {
        loop {
            let Some(frame) = frame(self.inbox.unread())?.filter(|frame| frame.is_whole()) else {
                self.inbox.fill(&mut self.transport.0).await?;
                continue;
            };
            let (tag, body) = (frame.tag, frame.body.to_vec());
            self.inbox.consume(frame.size);
            match tag {
                b'E' => return Err(Failure::Server(ServerError::parse(&body))),
                b'N' => tracing::debug!("{}", ServerError::parse(&body)),
                b'S' => {
                    let mut fields = Cursor(&body);
                    self.parameters.insert(fields.name()?, fields.name()?);
                }
                _ => return Ok((tag, body)),
            }
        }
    }
}

pub(super) async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::unavailable(format!("Postgres did not answer within {} s", deadline.as_secs()));
    timeout(deadline, work).await.map_err(late)?
}

pub(super) fn row(body: &[u8]) -> Result<Row, Malformed> {
    let mut cursor = Cursor(body);
    let column = |cursor: &mut Cursor<'_>| match cursor.u32()? {
        u32::MAX => Ok(String::new()),
        length => Ok(String::from_utf8_lossy(cursor.take(length as usize)?).into_owned()),
    };
    (0..cursor.u16()?).map(|_| column(&mut cursor)).collect()
}
