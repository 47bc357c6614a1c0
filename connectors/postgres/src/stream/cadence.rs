//! When to read a backlog, so that the server sends it in large packets.
//!
//! The server writes each message to its socket by itself. While our receive window is open, each
//! write becomes a packet, which costs the server as much again as decoding the row. Behind a closed
//! window the writes merge. So the reader stays a little more than one window behind the server.
//!
//! How far behind it is shows in the times that the server stamps on its messages. A reader that a
//! slow network or a slow sink has held back that far already does not wait.

use std::time::Duration;

/// A longer gap between two messages is the server waiting, for us or for the log.
const LONGEST_GAP_MICROS: i64 = 100;
/// The server's rate is that of about this many of the last bytes.
const RATE_BYTES: u64 = 2 << 20;
const LONGEST_LAG_MICROS: u64 = 15_000;

pub struct Cadence {
    /// How much should stand between the server and us.
    queue_bytes: u64,
    /// Our clock less the server's, for the message of this backlog that waited the least.
    least_offset_micros: Option<i64>,
    sent_micros: i64,
    bytes: u64,
    /// What the server took to write `bytes`.
    busy_micros: u64,
}

impl Cadence {
    pub fn new(queue_bytes: usize) -> Self {
        Self {
            queue_bytes: queue_bytes as u64,
            least_offset_micros: None,
            sent_micros: 0,
            bytes: 0,
            busy_micros: 0,
        }
    }

    /// Takes note of a message of the stream.
    #[inline]
    pub fn note(&mut self, sent_micros: i64, bytes: usize) {
        let gap = sent_micros.saturating_sub(std::mem::replace(&mut self.sent_micros, sent_micros));
        self.busy_micros += gap.clamp(0, LONGEST_GAP_MICROS).cast_unsigned();
        self.bytes += bytes as u64;
        if self.bytes > RATE_BYTES {
            (self.bytes, self.busy_micros) = (self.bytes / 2, self.busy_micros / 2);
        }
    }

    /// How long to wait before the next read. `now_micros` may count from any moment.
    pub fn pause(&mut self, now_micros: i64) -> Duration {
        let offset = now_micros.saturating_sub(self.sent_micros);
        let least = *self.least_offset_micros.insert(self.least_offset_micros.unwrap_or(offset).min(offset));
        let age = offset.abs_diff(least);
        let lag = (self.queue_bytes * self.busy_micros / self.bytes.max(1)).min(LONGEST_LAG_MICROS);
        // Overshooting makes for fewer and larger reads.
        Duration::from_micros(if age < lag { lag + lag / 4 - age } else { 0 })
    }

    /// The clocks may drift apart before the next backlog.
    pub fn rest(&mut self) {
        self.least_offset_micros = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: usize = 400_000;

    /// Messages of 100 bytes, one each microsecond, so that the queue takes 4 ms to fill.
    fn hear(cadence: &mut Cadence, sent_micros: std::ops::Range<i64>) {
        sent_micros.for_each(|sent| cadence.note(sent, 100));
    }

    #[test]
    fn waits_until_the_queue_has_formed_whatever_the_clocks_say() {
        for offset in [-5_000_000_000, 0, 5_000_000_000] {
            let mut cadence = Cadence::new(QUEUE);
            hear(&mut cadence, 1..1001);
            let pauses = [1000, 3000, 5000].map(|now| cadence.pause(now + offset).as_micros());
            assert_eq!(pauses, [5000, 3000, 0]);
        }
    }

    #[test]
    fn a_server_that_had_to_wait_is_not_taken_for_a_slow_one() {
        let mut cadence = Cadence::new(QUEUE);
        hear(&mut cadence, 1..5001);
        hear(&mut cadence, 900_000..905_000);
        assert_eq!(cadence.pause(0).as_millis(), 5);
    }

    #[test]
    fn large_messages_are_hardly_waited_for_and_sparse_ones_not_long() {
        let pause = |bytes| {
            let mut cadence = Cadence::new(QUEUE);
            (1..1000).for_each(|nth| cadence.note(nth * 300, bytes));
            cadence.pause(0).as_micros()
        };
        assert_eq!([pause(100_000), pause(100)], [498, 18_750]);
    }

    #[test]
    fn a_clock_that_was_set_back_stops_the_pauses_only_until_the_next_rest() {
        let mut cadence = Cadence::new(QUEUE);
        hear(&mut cadence, 1..1001);
        cadence.pause(0);
        assert!(cadence.pause(1_000_000).is_zero());
        cadence.rest();
        assert!(!cadence.pause(1_000_000).is_zero());
    }
}
