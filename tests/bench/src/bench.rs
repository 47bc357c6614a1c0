//! The one Postgres and the one broker that every contender uses.

use std::time::Duration;

use rowcall_harness::{Authority, Kafka, Postgres};

use crate::{Options, warm_up};

pub struct Bench<'a> {
    pub options: &'a Options,
    pub postgres: Postgres,
    pub kafka: Kafka,
    /// Signs both servers' certificates.
    pub authority: Authority,
}

impl<'a> Bench<'a> {
    pub fn start(options: &'a Options) -> Self {
        let authority = Authority::generate();
        let identity = authority.localhost();
        // No housekeeping falls into a timed run.
        let postgres = Postgres::builder()
            .tls(&identity, &authority)
            .setting("shared_buffers", "1GB")
            .setting("autovacuum", "off")
            .setting("checkpoint_timeout", "1d")
            .setting("max_wal_size", "50GB")
            .start();
        let kafka = Kafka::builder()
            .full_speed()
            .proxied()
            .listener("TLS", "SSL")
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", &identity.bundle.to_string_lossy())
            .property("num.partitions", &options.partitions.to_string())
            // With zero, the broker would look for deleted logs without a pause.
            .property("log.segment.delete.delay.ms", "100")
            .start();
        warm_up::broker(&kafka, Duration::from_secs(30).mul_f64(options.scale.min(1.0)));
        Self { options, postgres, kafka, authority }
    }

    pub fn runs(&self) -> usize {
        self.options.runs.into()
    }

    /// A number of rows under `--scale`, in whole hundreds.
    pub fn rows(&self, full: u64) -> u64 {
        ((full as f64 * self.options.scale) as u64).max(1).next_multiple_of(100)
    }

    /// A timed period under `--scale`.
    pub fn seconds(&self, full: u64) -> Duration {
        Duration::from_secs(full).mul_f64(self.options.scale).max(Duration::from_secs(2))
    }
}
