//! rowcall starts a workflow when a database row changes.
//!
//! Data flows one way: a connector's changes go through the rules into the engine, whose commits
//! the dispatcher turns into Kafka transactions.

pub mod cli;
mod clock;
mod config;
mod console;
mod dispatch;
mod engine;
mod failpoint;
mod jobs;
mod lock;
mod rules;
mod runtime;
