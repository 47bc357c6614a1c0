//! Noticing that a state topic has lost records beneath its owner, who reads only its cache.

use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rowcall_change::{Error, Result};

use super::{
    Cache, Reader,
    cluster::{Complaints, Detached, PATIENCE},
    reader::serve_queue,
};

pub struct Lookout {
    /// It reads uncommitted, so it is told the topic's true end.
    consumer: Arc<Detached<BaseConsumer<Complaints>>>,
    topic: String,
    /// The first offset when the state was read. Compaction leaves it as it is.
    first: i64,
}

impl Lookout {
    pub fn new(reader: Reader, source: &str) -> Result<Self> {
        let topic = reader.cluster.state_topic(source);
        let (first, _) = reader.bounds(&topic, 0)?;
        Ok(Self { consumer: Arc::new(reader.uncommitted), topic, first })
    }

    /// Fails if the topic was made anew or cut short. Whether that is a gap is for the next reading
    /// of the topic to say, so the cache is given up.
    pub async fn look(&self, cache: &Cache) -> Result<()> {
        let Some(bookmark) = cache.bookmark()? else { return Ok(()) };
        let (consumer, topic) = (self.consumer.clone(), self.topic.clone());
        let bounds = tokio::task::spawn_blocking(move || {
            serve_queue(&consumer);
            consumer.fetch_watermarks(&topic, 0, PATIENCE)
        });
        match bounds.await {
            Ok(Ok((first, end))) if first > self.first || end <= bookmark.offset => {
                cache.discard();
                Err(Error::Unavailable(format!("the topic `{}` has lost records", self.topic)))
            }
            // The committer reports a Kafka that is away.
            _ => Ok(()),
        }
    }
}
