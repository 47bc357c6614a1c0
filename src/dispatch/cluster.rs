//! How this installation reaches Kafka, and what it calls its things there.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};
use rowcall_change::{Error, Problem, Result};
use secrecy::ExposeSecret;

use crate::{
    config::{Config, Kafka},
    lock::lock,
};

/// How long one request to a broker may take before the attempt is given up.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// What users may override in `kafka.properties`.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "rowcall"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // Half of this also parts a client's first connection from its second.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("retry.backoff.ms", "20"),
    ("enable.metrics.push", "false"),
    // Otherwise a producer that asks about a missing topic makes it, with the wrong settings.
    ("allow.auto.create.topics", "false"),
];

#[derive(Clone, Debug)]
pub struct Cluster {
    installation: String,
    kafka: Kafka,
}

impl Cluster {
    pub fn of(config: &Config) -> Result<Self, Problem> {
        let Some(kafka) = config.kafka.clone() else {
            return Err(Problem::new(
                "this command needs Kafka, and the configuration names none",
                "add `kafka: {brokers: HOST:PORT}`",
            ));
        };
        let cluster = Self { installation: config.name.clone(), kafka };
        cluster.settings(&[], &[]).create_native_config().map_err(|error| cluster.bad_settings(&error))?;
        Ok(cluster)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.kafka.fingerprint == other.kafka.fingerprint
    }

    /// The consumer group, and the prefix of every other name.
    pub fn group(&self) -> String {
        format!("rowcall.{}", self.installation)
    }

    pub fn state_topic(&self, source: &str) -> String {
        format!("{}.{source}.state", self.group())
    }

    pub fn requests_topic(&self) -> String {
        format!("{}.requests", self.group())
    }

    pub fn dead_letters_topic(&self) -> String {
        format!("{}.dead-letters", self.group())
    }

    pub(super) fn transactional_id(&self, name: &str) -> String {
        format!("{}.{name}", self.group())
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.kafka.properties.get(name).map(ExposeSecret::expose_secret)
    }

    /// The user's properties go over `defaults` and under `fixed`.
    pub(super) fn settings(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let users = self.kafka.properties.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
        let mut settings = ClientConfig::new();
        for (name, value) in
            DEFAULTS.iter().chain(defaults).copied().chain(users).chain(fixed.iter().copied())
        {
            settings.set(name, value);
        }
        settings.set("bootstrap.servers", &self.kafka.brokers).set_log_level(RDKafkaLogLevel::Info);
        settings
    }

    pub(super) fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        settings: &ClientConfig,
        context: C,
    ) -> Result<T> {
        settings.create_with_context(context).map_err(|error| self.bad_settings(&error).into())
    }

    fn bad_settings(&self, error: &KafkaError) -> Problem {
        let cause = match error {
            // The error's own text repeats the value, which may be a secret.
            KafkaError::ClientConfig(_, reason, name, value) => {
                format!(
                    "librdkafka refuses the property `{name}`: {}",
                    reason.replace(&format!("\"{value}\""), "(hidden)")
                )
            }
            other => format!("librdkafka refuses the properties: {other}"),
        };
        Problem::new(cause, "correct `kafka.properties`")
    }

    /// Says what failed. `complaint` is the client's last word on its connections, which is often
    /// the real cause of a timeout.
    pub(super) fn failure(&self, doing: &str, error: &KafkaError, complaint: &Complaints) -> Error {
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            other => other.rdkafka_error_code(),
        };
        let complaint = complaint.last();
        let detail =
            complaint.as_ref().map_or_else(|| error.to_string(), |(_, text)| format!("{error}; {text}"));
        let cause = format!("Kafka at {} failed while {doing}: {detail}", self.kafka.brokers);
        let acl =
            |resource: &str| format!("give this principal the ACLs for {resource} that docs/kafka.md lists");
        let remedy = match (code, complaint.map(|(code, _)| code)) {
            (Some(Code::TopicAuthorizationFailed), _) => acl("topics"),
            (Some(Code::GroupAuthorizationFailed), _) => acl(&format!("the group `{}`", self.group())),
            (Some(Code::TransactionalIdAuthorizationFailed), _) => acl("transactional ids"),
            (Some(Code::InvalidTransactionTimeout), _) => {
                "lower `transaction.timeout.ms` in `kafka.properties`".into()
            }
            (_, Some(Code::Authentication)) => "correct the `sasl.*` settings in `kafka.properties`".into(),
            _ => return Error::Unavailable(cause),
        };
        Problem::new(cause, remedy).into()
    }
}

/// Keeps librdkafka's last complaint for the error message, and its chatter out of the log.
#[derive(Clone, Default)]
pub(super) struct Complaints(Arc<Mutex<Option<(Code, String)>>>);

impl Complaints {
    fn last(&self) -> Option<(Code, String)> {
        lock(&self.0).take()
    }

    fn note(&self, code: Code, text: String) {
        *lock(&self.0) = Some((code, text));
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        match error.rdkafka_error_code() {
            // These say less than the complaint before them.
            None | Some(Code::AllBrokersDown | Code::PartitionEOF) => {}
            Some(code) => self.note(code, reason.to_owned()),
        }
    }
}

impl ConsumerContext for Complaints {}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result
            && let Some(code) = error.rdkafka_error_code()
            && !matches!(code, Code::PurgeQueue | Code::PurgeInflight)
        {
            self.note(code, format!("topic `{}`: {code}", rdkafka::Message::topic(message)));
        }
    }
}

/// Drops its client on another thread, since closing one waits for its threads and its broker.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> std::ops::Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl<T: Send + 'static> std::ops::DerefMut for Detached<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
