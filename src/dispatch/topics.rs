//! Making the topics that a source needs, and finding settings that would lose data.

use std::{collections::BTreeMap, time::Duration};

use rdkafka::{
    admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use rowcall_change::{Error, Problem, Result};

use super::{
    Reader,
    cache::TOMBSTONE_LIFE,
    cluster::{Complaints, Detached, PATIENCE},
    reader::Layout,
};
use crate::engine::{Plan, SizeLimits};

/// The broker's own default, for partitions and for replicas.
const BROKER_DEFAULT: i32 = -1;
const SMALLEST_USABLE_LIMIT: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Starts,
    DeadLetters,
    /// State and requests: compacted, and in one order.
    Log,
}

#[derive(Default)]
pub struct TopicReport {
    pub missing: Vec<String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// `max.message.bytes` of those that exist.
    batch_limits: BTreeMap<String, usize>,
    /// Of all the starts topics together.
    pub(super) partitions: usize,
}

impl TopicReport {
    /// Fails if a topic has a setting that would lose records.
    pub fn require_sound(&self) -> Result<()> {
        if self.problems.is_empty() {
            Ok(())
        } else {
            Err(rowcall_change::Error::Refused(self.problems.clone()))
        }
    }

    /// What a record's key and value may take, leaving room for headers and for lz4's worst case.
    pub fn record_limit(&self, topic: &str) -> usize {
        let batch = self.batch_limits.get(topic).copied().unwrap_or(usize::MAX).min(SizeLimits::MOST);
        batch - batch / 128 - 1024
    }

    pub fn size_limits(&self, plan: &Plan, cluster: &super::Cluster) -> SizeLimits {
        let dead_letters = self.record_limit(&cluster.dead_letters_topic());
        // A retry carries the dead letter through the requests topic.
        let requests = self.record_limit(&cluster.requests_topic()) - 1024;
        SizeLimits {
            starts: plan.triggers().iter().map(|trigger| self.record_limit(&trigger.topic)).collect(),
            dead_letters: dead_letters.min(requests),
        }
    }

    /// The broker judges whole batches, so none may be larger than the strictest topic allows.
    pub(super) fn batch_size(&self) -> usize {
        self.batch_limits.keys().map(|topic| self.record_limit(topic)).fold(SizeLimits::MOST, usize::min)
    }
}

/// Looks at the topics of `plan`'s source, having made the missing ones if `create` is set.
pub async fn survey_topics(reader: &Reader, plan: &Plan, create: bool) -> Result<TopicReport> {
    let cluster = &reader.cluster;
    let starts = plan.triggers().iter().filter(|trigger| trigger.enabled);
    let mut topics: BTreeMap<_, _> = starts.map(|trigger| (trigger.topic.clone(), Kind::Starts)).collect();
    topics.insert(cluster.dead_letters_topic(), Kind::DeadLetters);
    topics.insert(cluster.requests_topic(), Kind::Log);
    topics.insert(cluster.state_topic(&plan.source.name), Kind::Log);

    let admin = Admin::new(reader)?;
    let mut report = TopicReport::default();
    for (topic, kind) in topics {
        let mut found = admin.describe(&topic).await?;
        if found.is_none() && create {
            found = Some(admin.create(&topic, kind).await?);
        }
        match found {
            Some((layout, settings)) => judge(&topic, kind, &layout, &settings, &mut report),
            None => report.missing.push(topic),
        }
    }
    Ok(report)
}

/// Returns whether the topic was there.
pub async fn delete_state_topic(reader: &Reader, source: &str) -> Result<bool> {
    let topic = reader.cluster.state_topic(source);
    let failure = |error| reader.failure(&format!("deleting the topic `{topic}`"), &error);
    let outcomes = Admin::new(reader)?.client.delete_topics(&[&topic], &options()).await.map_err(failure)?;
    match outcomes.into_iter().find_map(Result::err) {
        None => Ok(true),
        Some((_, Code::UnknownTopicOrPartition)) => Ok(false),
        Some((_, code)) => Err(failure(KafkaError::AdminOp(code))),
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

struct Admin<'a> {
    reader: &'a Reader,
    client: Detached<AdminClient<Complaints>>,
}

impl<'a> Admin<'a> {
    fn new(reader: &'a Reader) -> Result<Self> {
        let cluster = &reader.cluster;
        Ok(Self {
            reader,
            client: Detached::new(cluster.client(&cluster.settings(&[], &[]), Complaints::default())?),
        })
    }

    async fn describe(&self, topic: &str) -> Result<Option<(Layout, ConfigResource)>> {
        let Some(layout) = self.reader.layout(topic)? else { return Ok(None) };
        let failure =
            |error| self.reader.failure(&format!("reading the settings of the topic `{topic}`"), &error);
        let described = self.client.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()).await;
        match described.map_err(failure)?.pop() {
            Some(Ok(settings)) if !settings.entries.is_empty() => Ok(Some((layout, settings))),
            Some(Err(code)) => Err(failure(KafkaError::AdminOp(code))),
            // The client library passes a refusal on as an empty list.
            _ => Err(Problem::new(
                format!("Kafka does not show the settings of the topic `{topic}`"),
                "give this principal the DescribeConfigs ACL on it",
            )
            .into()),
        }
    }

    async fn create(&self, topic: &str, kind: Kind) -> Result<(Layout, ConfigResource)> {
        let largest = SizeLimits::MOST.to_string();
        let tombstone_life = TOMBSTONE_LIFE.as_millis().to_string();
        let partitions = if kind == Kind::Starts { BROKER_DEFAULT } else { 1 };
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(BROKER_DEFAULT))
            .set("max.message.bytes", &largest)
            .set("unclean.leader.election.enable", "false");
        let new = match kind {
            Kind::Starts => new.set("cleanup.policy", "delete"),
            // The open segment is never compacted. These are the least that hosted brokers accept.
            Kind::DeadLetters | Kind::Log => new
                .set("cleanup.policy", "compact")
                .set("segment.bytes", "52428800")
                .set("segment.ms", "14400000")
                .set("delete.retention.ms", &tombstone_life),
        };
        let failure = |error| self.reader.failure(&format!("creating the topic `{topic}`"), &error);
        match self.client.create_topics([&new], &options()).await.map_err(failure)?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => {}
            Some(Err((
                _,
                code @ (Code::TopicAuthorizationFailed | Code::PolicyViolation | Code::InvalidConfig),
            ))) => {
                let settings: Vec<_> =
                    new.config.iter().map(|(name, value)| format!(" --config {name}={value}")).collect();
                let partitions = if kind == Kind::Starts { "" } else { " --partitions 1" };
                let remedy = format!(
                    "have it made: kafka-topics.sh --create --topic {topic}{partitions}{}",
                    settings.concat()
                );
                return Err(Problem::new(
                    format!("Kafka refuses to create the topic `{topic}`: {code}"),
                    remedy,
                )
                .into());
            }
            Some(Err((_, code))) => return Err(failure(KafkaError::AdminOp(code))),
            _ => tracing::info!(topic, "created a topic"),
        }
        // Brokers learn of a new topic a moment after the controller.
        for _ in 0..100 {
            if let Ok(Some(found)) = self.describe(topic).await {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.describe(topic)
            .await?
            .ok_or_else(|| Error::Unavailable(format!("the new topic `{topic}` has not appeared yet")))
    }
}

fn judge(topic: &str, kind: Kind, layout: &Layout, settings: &ConfigResource, report: &mut TopicReport) {
    let text = |name| settings.get(name).and_then(|entry| entry.value.as_deref()).unwrap_or_default();
    let below = |name, least: u64| text(name).parse::<u64>().is_ok_and(|value| value < least);
    let wrong = |name, harm: &str, right: &dyn std::fmt::Display| {
        Problem::new(
            format!("the topic `{topic}` has {name}={}, so {harm}", text(name)),
            format!("change it: kafka-configs.sh --alter --topic {topic} --add-config {name}={right}"),
        )
    };
    let problems = &mut report.problems;
    if kind == Kind::Starts && text("cleanup.policy").contains("compact") {
        problems.push(wrong("cleanup.policy", "a row's later start would erase its earlier ones", &"delete"));
    }
    if kind != Kind::Starts && text("cleanup.policy") != "compact" {
        problems.push(wrong("cleanup.policy", "retention would erase records that must stay", &"compact"));
    }
    if kind == Kind::Log && below("delete.retention.ms", TOMBSTONE_LIFE.as_secs() * 1000) {
        problems.push(wrong(
            "delete.retention.ms",
            "a cache could miss removals",
            &TOMBSTONE_LIFE.as_millis(),
        ));
    }
    if kind == Kind::Starts {
        report.partitions += layout.partitions;
    }
    if kind == Kind::Log && layout.partitions != 1 {
        problems.push(Problem::new(
            format!(
                "the topic `{topic}` has {} partitions, and its records need one order",
                layout.partitions
            ),
            "make it with one partition",
        ));
    }
    if text("unclean.leader.election.enable") == "true" {
        problems.push(wrong(
            "unclean.leader.election.enable",
            "a failover could lose committed records",
            &false,
        ));
    }
    if below("max.message.bytes", SMALLEST_USABLE_LIMIT) {
        problems.push(wrong("max.message.bytes", "ordinary records would not fit", &SizeLimits::MOST));
    } else if let Ok(limit) = text("max.message.bytes").parse() {
        report.batch_limits.insert(topic.to_owned(), limit);
    }
    if layout.replicas > 2 && below("min.insync.replicas", 2) {
        report.warnings.push(wrong("min.insync.replicas", "a commit may rest on a single broker", &2));
    }
    if kind == Kind::Starts && below("retention.ms", 3_600_000) {
        report.warnings.push(wrong("retention.ms", "a consumer that pauses would miss starts", &604_800_000));
    }
    if kind == Kind::Starts && below("retention.bytes", u64::MAX) {
        report.warnings.push(wrong("retention.bytes", "a burst could push out unread starts", &-1));
    }
}
