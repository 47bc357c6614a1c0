//! The least that a reader of a slot can do: count the row messages and throw them away.
//!
//! It keeps a small receive buffer and stays a few milliseconds behind, so that the sender's writes
//! merge. A reader that waits in `read` gets a packet for every message, which the sender pays for.

use std::{
    io::{BufReader, Read, Result as IoResult, Write},
    net::TcpStream,
    thread::sleep,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use bytes::BytesMut;
use postgres_protocol::{
    authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    message::frontend,
};
use rowcall_harness::Postgres;
use socket2::SockRef;

use crate::backlog::Backlog;

/// Where pgoutput's tag stands in a CopyData message: after `w`, two positions and a time.
const TAG: usize = 25;
const RECEIVE_BUFFER: usize = 128 << 10;
const LAG: Duration = Duration::from_millis(5);
/// From 1970 to 2000, where Postgres's clock begins.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

#[derive(clap::Args)]
pub struct Reader {
    address: String,
    database: String,
    slot: String,
    changes: u64,
}

impl Reader {
    pub fn run(&self) -> Result<()> {
        let mut server = Server::connect(&self.address, &self.database)?;
        let options = format!("proto_version '1', publication_names '{}'", Backlog::PUBLICATION);
        let start = format!("START_REPLICATION SLOT {} LOGICAL 0/0 ({options})", self.slot);
        server.send(|out| frontend::query(&start, out))?;
        let mut changes = 0;
        while changes < self.changes {
            let data = server.next(b'd')?;
            if data[0] == b'w' {
                changes += u64::from(matches!(data[TAG], b'I' | b'U' | b'D'));
                let sent_micros = u64::from_be_bytes(data[TAG - 8..TAG].try_into()?);
                server.socket.get_mut().sent = Duration::from_micros(sent_micros);
            }
        }
        Ok(())
    }
}

struct Server {
    socket: BufReader<Coalescing>,
    body: Vec<u8>,
}

impl Server {
    fn connect(address: &str, database: &str) -> Result<Self> {
        let socket = Coalescing { socket: TcpStream::connect(address)?, sent: Duration::ZERO };
        SockRef::from(&socket.socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
        let mut server = Self { socket: BufReader::with_capacity(1 << 18, socket), body: Vec::new() };
        let parameters = [
            ("user", "postgres"),
            ("database", database),
            ("replication", "database"),
            // It sends no status. Zero would put the sender on its slow path.
            ("wal_sender_timeout", "1d"),
        ];
        server.send(|out| frontend::startup_message(parameters, out))?;
        let mut scram = ScramSha256::new(Postgres::PASSWORD.as_bytes(), ChannelBinding::unsupported());
        server.next(b'R')?;
        server.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
        scram.update(&server.next(b'R')?[4..])?;
        server.send(|out| frontend::sasl_response(scram.message(), out))?;
        server.next(b'Z')?;
        Ok(server)
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> IoResult<()>) -> IoResult<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.socket.get_mut().socket.write_all(&message)
    }

    /// The body of the next message of this kind.
    fn next(&mut self, kind: u8) -> Result<&[u8]> {
        loop {
            let mut head = [0; 5];
            self.socket.read_exact(&mut head)?;
            let [found, length @ ..] = head;
            self.body.resize(u32::from_be_bytes(length) as usize - 4, 0);
            self.socket.read_exact(&mut self.body)?;
            match found {
                b'E' => bail!("{}", String::from_utf8_lossy(&self.body)),
                _ if found == kind => return Ok(&self.body),
                _ => {}
            }
        }
    }
}

struct Coalescing {
    socket: TcpStream,
    /// When the last message was, by the clock that both sides share.
    sent: Duration,
}

impl Read for Coalescing {
    fn read(&mut self, buffer: &mut [u8]) -> IoResult<usize> {
        let age = (SystemTime::UNIX_EPOCH + POSTGRES_EPOCH + self.sent).elapsed().unwrap_or_default();
        if age < LAG {
            sleep(LAG + LAG / 4 - age);
        }
        self.socket.read(buffer)
    }
}
