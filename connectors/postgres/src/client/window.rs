//! What the kernel holds for a replication connection. Left alone, it grows to many megabytes.

use std::time::{Duration, Instant};

use super::{Failure, Session};

/// Within Linux's default limit. Linux doubles it.
const NARROW: usize = 128 << 10;
/// Up to this round trip, a narrow window carries over twice what a server decodes.
const NEAR: Duration = Duration::from_micros(500);
const ROUND_TRIPS: usize = 5;

impl Session {
    /// Keeps the receive buffer small if the server is near, and returns how many bytes may stand
    /// unread without making the server wait.
    pub async fn narrow_window(&mut self) -> Result<usize, Failure> {
        // A Unix socket merges nothing, and holds under 300 messages however short they are.
        let Some(socket) = self.tcp.take() else { return Ok(12 << 10) };
        for _ in 0..ROUND_TRIPS {
            let began = Instant::now();
            self.execute("").await?;
            if began.elapsed() <= NEAR {
                // A refusal costs only speed.
                let _ = socket.set_recv_buffer_size(NARROW);
                break;
            }
        }
        // A narrow buffer, and as much again in the server's. One left to grow holds it all.
        Ok(4 * NARROW)
    }
}
