//! How many bytes one round trip to the brokers carries.
//!
//! librdkafka keeps one request in flight for a partition, so the window sets the rate to a distant
//! broker. It makes a request for each partition, so the window sets their size too. It is also what
//! a backlog costs in memory, so it is no larger than those two need, and the sources that have a
//! backlog share it.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

pub(super) const LARGEST: usize = 16 << 20;
/// Smaller requests cost the broker and librdkafka more for each record.
pub(super) const USUAL: usize = 2560 << 10;
const SMALLEST: usize = 256 << 10;
/// A few times what a source writes, so that waiting for answers is the smaller part of its time.
const BYTES_PER_MILLISECOND: usize = 800 << 10;

/// A request costs as much as 64 KiB of records do, so this keeps that to a third of the work.
const BYTES_PER_PARTITION: usize = 128 << 10;
/// Twice this gains under a tenth, and costs 20 MiB more.
const MOST_FOR_PARTITIONS: usize = 8 << 20;

/// The windows that their last transaction filled.
static BUSY: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Window {
    /// Its size with a broker nearby.
    least: usize,
    /// How long the last commits took. Each is one round trip, whatever the transaction held.
    round_trips: [Duration; 3],
    /// Worked out at the first record of each window.
    room: usize,
    unanswered: usize,
    has_filled: bool,
    is_busy: bool,
}

impl Window {
    pub fn new(partitions: usize) -> Self {
        Self {
            least: (partitions * BYTES_PER_PARTITION).clamp(USUAL, MOST_FOR_PARTITIONS),
            round_trips: Default::default(),
            room: 0,
            unanswered: 0,
            has_filled: false,
            is_busy: false,
        }
    }

    fn size(&self, sharers: usize) -> usize {
        let round_trip = self.round_trips.into_iter().min().unwrap_or_default();
        let wanted = (round_trip.as_millis() as usize).saturating_mul(BYTES_PER_MILLISECOND);
        (wanted.clamp(self.least, LARGEST) / sharers.max(1)).max(SMALLEST)
    }

    /// Whether what has been sent must be answered before `bytes` more may go.
    pub fn lacks_room_for(&mut self, bytes: usize) -> bool {
        let is_full = self.unanswered > 0 && self.unanswered + bytes > self.room;
        if is_full {
            self.has_filled = true;
            self.set_busy(true);
        }
        is_full
    }

    pub fn add(&mut self, bytes: usize) {
        if self.unanswered == 0 {
            self.room = self.size(BUSY.load(Relaxed));
        }
        self.unanswered += bytes;
    }

    /// Returns whether anything awaits an answer.
    pub fn clear(&mut self) -> bool {
        std::mem::take(&mut self.unanswered) > 0
    }

    pub fn committed(&mut self, took: Duration) {
        self.round_trips.rotate_left(1);
        self.round_trips[0] = took;
        let has_filled = std::mem::take(&mut self.has_filled);
        self.set_busy(has_filled);
    }

    fn set_busy(&mut self, is_busy: bool) {
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => _ = BUSY.fetch_add(1, Relaxed),
            (true, false) => _ = BUSY.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_distance_and_not_one_slow_commit() {
        let mut window = Window::new(1);
        let sizes = [900, 1, 10, 10, 10, 900, 900, 900, 0].map(|millis| {
            window.committed(Duration::from_millis(millis));
            window.size(1) >> 10
        });
        assert_eq!(sizes, [2560, 2560, 2560, 2560, 8000, 8000, 8000, 16384, 2560]);
        assert_eq!([2, 100].map(|sharers| window.size(sharers)), [USUAL / 2, SMALLEST]);
    }

    #[test]
    fn grows_with_many_partitions() {
        let sizes = [0, 20, 32, 64, 5000].map(|partitions| Window::new(partitions).size(1) >> 10);
        assert_eq!(sizes, [2560, 2560, 4096, 8192, 8192]);
    }
}
