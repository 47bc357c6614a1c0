//! Wiring: ownership, retries, reload, metrics and health.
//!
//! Each source has a thread that surveys, waits to be its owner, and reads. Whatever fails, that
//! thread drops what it holds and begins again from what Kafka has.

mod backfill;
mod board;
mod databases;
pub mod dead_letters;
mod fault;
mod guard;
mod health;
pub mod http;
mod lifecycle;
pub mod metrics;
mod observer;
mod offline;
mod process;
mod pump;
pub mod rates;
mod reload;
mod replica;
mod service;
mod session;
mod site;
mod source;
mod survey;

pub use backfill::PAGE_ROWS;
pub use board::SourceState;
pub use databases::{default_schema, postgres_settings};
pub use fault::Fault;
pub use guard::{made_token_file, reachable};
pub use lifecycle::{establish, remove};
pub use offline::{CheckWorkflows, load_sites};
pub use process::{Signals, spawn_source_thread};
pub use reload::try_site;
pub use replica::Replica;
pub use service::{LOOK_AT_FILES_EVERY, cache_dir, serve};
pub use site::Site;
pub use survey::{Standing, Survey};
