//! The read buffer, from which messages are borrowed in place.
//!
//! It grows only as bytes arrive, whatever length a message claims, and shrinks again afterwards.

use std::io;

use futures_util::FutureExt;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    task::unconstrained,
};

use crate::pgoutput::Malformed;

/// A tag and a length.
const HEADER: usize = 5;

/// One message of the protocol.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub tag: u8,
    /// As much as has arrived.
    pub body: &'a [u8],
    /// When whole, with its header.
    pub size: usize,
}

impl Frame<'_> {
    pub fn is_whole(&self) -> bool {
        HEADER + self.body.len() == self.size
    }
}

/// The message that `bytes` begin with, once its header is there.
#[inline]
pub fn frame(bytes: &[u8]) -> Result<Option<Frame<'_>>, Malformed> {
    let Some(&[tag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    let size = u32::from_be_bytes([a, b, c, d]) as usize + 1;
    // The server builds no message above 1 GiB.
    if !(HEADER..=(1 << 30) + HEADER).contains(&size) {
        return Err(Malformed);
    }
    Ok(Some(Frame { tag, body: &bytes[HEADER..size.min(bytes.len())], size }))
}

pub struct Inbox {
    bytes: Vec<u8>,
    consumed: usize,
    usual_size: usize,
}

impl Inbox {
    pub fn new(usual_size: usize) -> Self {
        Self { bytes: Vec::with_capacity(usual_size), consumed: 0, usual_size }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Waits for bytes and takes all that have arrived and fit. Cancelling it loses none.
    pub async fn fill(&mut self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        self.make_room();
        if from.read_buf(&mut self.bytes).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed it"));
        }
        // TLS yields a record at a time. An error met here leaves the socket closed for the next call.
        while self.bytes.len() < self.bytes.capacity()
            && matches!(unconstrained(from.read_buf(&mut self.bytes)).now_or_never(), Some(Ok(1..)))
        {}
        Ok(())
    }

    fn make_room(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        let held = self.bytes.len();
        let claimed = frame(&self.bytes).ok().flatten().map_or(0, |frame| frame.size);
        if claimed.max(held) <= self.usual_size / 2 {
            self.bytes.shrink_to(self.usual_size);
        } else if self.bytes.capacity() - held < self.usual_size / 8 {
            self.bytes.reserve_exact(claimed.saturating_sub(held).min(held) + self.usual_size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn grows_with_the_bytes_and_shrinks_afterwards() {
        let message = |claimed: u32, sent| [&b"d"[..], &(claimed + 4).to_be_bytes(), &vec![0; sent]].concat();
        let mut inbox = Inbox::new(1024);
        let bytes = [message(1 << 20, 1 << 20), message(3, 3)].concat();
        let mut source = &bytes[..];
        while inbox.fill(&mut source).await.is_ok() {}
        assert!(frame(inbox.unread()).unwrap().unwrap().is_whole());
        inbox.consume(bytes.len() - 8);
        inbox.make_room();
        assert_eq!((inbox.unread(), inbox.bytes.capacity()), (&message(3, 3)[..], 1024));

        inbox.consume(8);
        let boast = message(1 << 30, 5000);
        let mut source = &boast[..];
        while inbox.fill(&mut source).await.is_ok() {}
        assert!(inbox.bytes.capacity() < 3 * boast.len());
    }
}
