//! A commit to one Kafka transaction, and the state read back and cached.
//!
//! The invariant: Kafka is the only authority. After any failure, whatever is in memory is thrown
//! away and the state is read again, so nothing is ever sent twice from memory.

mod bloom;
mod cache;
mod cluster;
mod committer;
mod dead_letters;
mod group;
mod lookout;
mod mailbox;
mod members;
mod pace;
mod producer;
mod reader;
mod slot;
mod start_feed;
mod state_log;
mod topic_id;
mod topics;
mod transactor;
mod window;
mod writer;

pub use cache::Cache;
pub use cluster::Cluster;
pub use committer::{Committer, Observer};
pub use dead_letters::{follow_dead_letters, visit_dead_letters, visit_recent_dead_letters};
pub use group::{Claim, Group, Seat};
pub use lookout::Lookout;
pub use mailbox::{Mailbox, Postman, RequestFeed};
pub use members::{Card, Member};
pub use reader::{Extent, Reader};
pub use slot::member_name;
pub use start_feed::StartFeed;
pub use state_log::{Stored, read_head, read_state};
pub use topics::{TopicReport, delete_state_topic, survey_topics};
pub use writer::Writer;
