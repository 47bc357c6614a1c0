//! How soon a producer may begin its next transaction.
//!
//! A producer that comes back before its last transaction's markers are written is turned away,
//! whereupon librdkafka waits a fixed 20 ms. Taking turns with another mostly leaves time enough;
//! where it does not, a rest of our own is cheaper. That depends on the cluster, so it is learnt.

use std::time::{Duration, Instant};

use super::transactor::TURNS;

const BACKOFF: Duration = Duration::from_millis(20);
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(10);
const GROWTH: f64 = 1.3;
/// After this long at a brisk pace, the rest is back where it was before it grew. So a transaction is
/// turned away about this often, and its [`BACKOFF`] holds up well under one start in 100.
const CALM: Duration = Duration::from_secs(4);

pub(super) struct Pace {
    /// The rest after the last refusal, and how long the pace has been brisk since.
    peak: Duration,
    calm: Duration,
    /// Each producer's last commit, beginning with the one whose turn it is.
    commits: [Instant; TURNS],
}

impl Pace {
    pub fn new() -> Self {
        Self { peak: 3 * SHORTEST, calm: Duration::ZERO, commits: [Instant::now(); TURNS] }
    }

    pub fn since_last_commit(&self) -> Duration {
        self.commits[TURNS - 1].elapsed()
    }

    /// How long the next transaction should yet wait.
    pub fn pause(&self) -> Duration {
        self.rest().saturating_sub(self.commits[0].elapsed())
    }

    /// Whether commits follow each other so closely that the next could be turned away.
    pub fn is_brisk(&self) -> bool {
        self.commits[0].elapsed() < LONGEST
    }

    pub fn committed(&mut self) {
        self.commits[0] = Instant::now();
        self.commits.rotate_left(1);
    }

    /// Learns from a small transaction at a brisk pace that `took` this long, after it had `paused`.
    pub fn learn(&mut self, paused: Duration, took: Duration) {
        self.calm += paused + took;
        if took > BACKOFF {
            (self.peak, self.calm) = (self.rest().mul_f64(GROWTH).min(LONGEST), Duration::ZERO);
        }
    }

    fn rest(&self) -> Duration {
        // Ever faster, so that a bad spell, such as a broker's start, is soon forgotten.
        let shrinking = GROWTH.powf(-self.calm.div_duration_f64(CALM).powi(2));
        self.peak.mul_f64(shrinking).max(SHORTEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_a_bad_spell() {
        let mut pace = Pace::new();
        (0..20).for_each(|_| pace.learn(Duration::ZERO, 2 * BACKOFF));
        assert_eq!(pace.rest(), LONGEST);
        (0..12_000).for_each(|_| pace.learn(Duration::ZERO, SHORTEST));
        assert_eq!(pace.rest(), SHORTEST);
    }

    #[test]
    fn settles_just_above_the_time_that_markers_take() {
        let mut pace = Pace::new();
        for markers in [6, 2].map(Duration::from_millis) {
            let mut turned_away = 0;
            for _ in 0..50_000 {
                let too_soon = pace.rest() < markers;
                turned_away += usize::from(too_soon);
                pace.learn(SHORTEST, SHORTEST + if too_soon { BACKOFF } else { Duration::ZERO });
            }
            assert!(turned_away < 30 && pace.rest() < markers * 3 / 2, "{turned_away}, {:?}", pace.rest());
        }
    }
}
