//! Turns one topic's starts into jobs.
//!
//! The invariant: offsets move only together with the jobs that they pass, and never past a start
//! that has not been read. An advisory lock picks the worker that reads; it is only for thrift.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use rowcall_change::Problem;
use rowcall_postgres::sql::{Client, Parameter};
use tokio::{sync::watch, time::sleep};

use super::Trouble;
use crate::{
    config::Config,
    dispatch::{Cluster, Reader, StartFeed},
    failpoint,
    jobs::{Store, databases::jobs_section, metrics, start::Start, store::Arrival},
    runtime::Fault,
};

const PAUSE: Duration = Duration::from_millis(200);
const COUNT_PARTITIONS_EVERY: Duration = Duration::from_secs(2);
const MOST_RECORDS: usize = 1000;
const MOST_BYTES: usize = 4 << 20;

struct Intake<'a> {
    store: &'a Store,
    topic: &'a str,
    stopping: &'a watch::Receiver<bool>,
    trouble: Trouble,
}

pub async fn keep(config: &Arc<Config>, topic: &str, stopping: &watch::Receiver<bool>) {
    let store = Store::new(config).expect("the configuration has been checked");
    let trouble = Trouble::new(format!("cannot read the topic `{topic}`"));
    let mut intake = Intake { store: &store, topic, stopping, trouble };
    for outcome in ["created", "duplicate", "foreign", "unreadable"] {
        intake.count(outcome, 0);
    }
    while intake.goes_on() {
        if let Err(fault) = intake.session().await {
            metrics::INTAKE_UP.with_label_values(&[topic]).set(0);
            intake.trouble.wait_after(&fault).await;
        }
    }
}

impl Intake<'_> {
    fn goes_on(&self) -> bool {
        !*self.stopping.borrow() && self.stopping.has_changed().is_ok()
    }

    fn is_up(&mut self) {
        self.trouble.is_over();
        metrics::INTAKE_UP.with_label_values(&[self.topic]).set(1);
    }

    fn count(&self, outcome: &str, records: usize) {
        metrics::STARTS.with_label_values(&[self.topic, outcome]).inc_by(records as u64);
    }

    /// Ends well when the topic has changed its shape, or is another one.
    async fn session(&mut self) -> Result<(), Fault> {
        let (store, topic) = (self.store, self.topic);
        let mut client = store.open().await?;
        // A frozen worker loses its session, and with that the lock.
        let lease = jobs_section(&store.config)?.lease;
        client.script(&format!("set idle_session_timeout = {}", lease.as_millis())).await?;
        let lock =
            store.schema.sql("select pg_try_advisory_lock(hashtextextended('rowcall_jobs' || ' ' || $1, 0))");
        while !client.call(&lock, &[topic.into()]).await?.values().eq(["t"]) {
            self.is_up();
            sleep(PAUSE).await;
            if !self.goes_on() {
                return Ok(());
            }
        }
        let cluster = Cluster::of(&store.config)?;
        let reader = Reader::new(&cluster)?;
        let (id, held) = loop {
            let (id, held) = (reader.topic_id(topic)?, reader.held_offsets(topic)?);
            if !held.is_empty() && reader.topic_id(topic)? == id {
                break (id, held);
            }
            self.is_up();
            client.script("").await?;
            sleep(PAUSE).await;
            if !self.goes_on() {
                return Ok(());
            }
        };
        let mut stored = self.resume(&mut client, &reader, id.as_deref(), &held).await?;
        let mut feed = StartFeed::new(&cluster, topic, stored.clone())?;
        let mut counted = Instant::now();
        while self.goes_on() {
            let (mut records, mut bytes) = (Vec::new(), 0);
            feed.visit(PAUSE, |key, value| {
                bytes += key.len() + value.len();
                records.push((key.to_vec(), value.to_vec()));
                records.len() < MOST_RECORDS && bytes < MOST_BYTES
            })?;
            if feed.next_offsets() == stored {
                client.script("").await?;
            } else if reader.topic_id(topic)? != id {
                // What was read may be from the middle of the new topic, and would overtake its beginning.
                break;
            } else {
                self.take_in(&mut client, &records, [&stored, feed.next_offsets()]).await?;
                stored = feed.next_offsets().to_vec();
            }
            self.is_up();
            if counted.elapsed() > COUNT_PARTITIONS_EVERY {
                counted = Instant::now();
                if reader.partition_count(topic)? != stored.len() || reader.topic_id(topic)? != id {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The offsets to go on from, unless starts that have not been read are gone.
    async fn resume(
        &self,
        client: &mut Client,
        reader: &Reader,
        id: Option<&str>,
        held: &[Range<i64>],
    ) -> Result<Vec<i64>, Fault> {
        let (schema, topic) = (&self.store.schema, self.topic);
        // A topic is first read from what it holds. A partition that it gains later is owed whole.
        let register = schema.sql(
            "insert into rowcall_jobs.intake (topic, partition, topic_id, next_offset)
             select $1, number - 1, $3::text,
                 case when exists (select from rowcall_jobs.intake where topic = $1) then 0 else first end
             from unnest($2::bigint[]) with ordinality held (first, number)
             on conflict (topic, partition) do update set topic_id = excluded.topic_id where intake.topic_id is null",
        );
        let firsts = Parameter::numbers(held.iter().map(|held| held.start));
        client.call(&register, &[topic.into(), firsts, id.into()]).await?;
        // An earlier topic of this name may have had more partitions. Those that are left show the gap.
        let trim = schema
            .sql("delete from rowcall_jobs.intake where topic = $1 and topic_id <> $2 and partition >= $3");
        client.call(&trim, &[topic.into(), id.into(), (held.len() as i64).into()]).await?;
        let compare =
            schema.sql("select partition from rowcall_jobs.intake where topic = $1 and topic_id <> $2");
        let replaced = client.call(&compare, &[topic.into(), id.into()]).await?.values();
        let replaced: Vec<i64> = replaced.filter_map(|partition| partition.parse().ok()).collect();
        let read =
            schema.sql("select next_offset from rowcall_jobs.intake where topic = $1 order by partition");
        let stored = client.call(&read, &[topic.into()]).await?.values();
        let stored: Vec<i64> = stored.filter_map(|offset| offset.parse().ok()).take(held.len()).collect();

        let note = schema.sql(
            "update rowcall_jobs.intake set gap = $4, offset_after_gap = $5, topic_id_after_gap = $6
             where topic = $1 and partition = $2 and next_offset = $3 and ($4::text is not null or gap is not null)",
        );
        let mut gaps = Vec::new();
        for ((partition, next), held) in (0..).zip(&stored).zip(held) {
            let place = format!("partition {partition} of the topic `{topic}`");
            let (gap, onward) = if replaced.contains(&partition) {
                let rest = "the new one will be read from its beginning";
                (
                    Some(format!(
                        "{place} was deleted and made anew after offset {next} had been reached, and {rest}"
                    )),
                    held.start,
                )
            } else if *next < held.start {
                let last = held.start - 1;
                (
                    Some(format!("the offsets {next} to {last} of {place} expired before they were read")),
                    held.start,
                )
            } else if *next > held.end {
                // An older start may have had a job that has been pruned, and would run again.
                let since = jiff::Timestamp::now().as_millisecond()
                    - jobs_section(&self.store.config)?.keep.as_millis() as i64;
                let onward = reader.offset_since(topic, partition as i32, since)?.unwrap_or(held.end);
                let rest = "what it holds of the last `jobs.keep` will be read again";
                (
                    Some(format!("{place} ends before offset {next}, which had been reached, and {rest}")),
                    onward,
                )
            } else {
                (None, *next)
            };
            let parameters = [
                topic.into(),
                partition.into(),
                (*next).into(),
                gap.clone().into(),
                onward.into(),
                id.into(),
            ];
            client.call(&note, &parameters).await?;
            gaps.extend(gap);
        }
        metrics::GAP.with_label_values(&[topic]).set((!gaps.is_empty()).into());
        if gaps.is_empty() { Ok(stored) } else { Err(gap_problem(&gaps.join(", and ")).into()) }
    }

    async fn take_in(
        &self,
        client: &mut Client,
        records: &[(Vec<u8>, Vec<u8>)],
        offsets: [&[i64]; 2],
    ) -> Result<(), Fault> {
        let (config, mut arrivals) = (&self.store.config, Vec::new());
        for (key, value) in records {
            let parsed =
                str::from_utf8(value).ok().and_then(|message| Some((Start::parse(message)?, message)));
            arrivals.extend(parsed.map(|(start, message)| Arrival {
                lane: lane(&start, key),
                start,
                message,
            }));
        }
        let readable = arrivals.len();
        arrivals.retain(|arrival| arrival.start.is_of(config));
        if arrivals.iter().any(|arrival| is_for_another_consumer(config, &arrival.start)) {
            // In a rollout, a newer worker may define the workflow while this one still reads.
            let sql = self.store.schema.sql("select distinct unnest(workflows) from rowcall_jobs.worker");
            let defined: Vec<_> = client.call(&sql, &[]).await?.values().collect();
            arrivals.retain(|Arrival { start, .. }| {
                !is_for_another_consumer(config, start) || defined.iter().any(|name| *name == start.workflow)
            });
        }
        let foreign = readable - arrivals.len();
        failpoint::pass("jobs-read");
        let created = self.store.take_in(client, self.topic, &arrivals, Some(offsets)).await?;
        let unreadable = records.len() - readable;
        if unreadable > 0 {
            tracing::warn!(
                topic = self.topic,
                records = unreadable,
                "passed over records that are not starts"
            );
        }
        self.count("created", created);
        self.count("duplicate", arrivals.len() - created);
        self.count("foreign", foreign);
        self.count("unreadable", unreadable);
        Ok(())
    }
}

pub fn gap_problem(gap: &str) -> Problem {
    Problem::new(
        format!("the worker is stopped at a gap: {gap}"),
        "to go on regardless, run `rowcall jobs accept-gap`",
    )
}

/// A start that this configuration knows nothing of may come from a newer one. It becomes a job,
/// and waits for a worker that has its workflow.
fn is_for_another_consumer(config: &Config, start: &Start<'_>) -> bool {
    config.workflow(&start.workflow).is_none()
        && config.triggers().any(|(_, trigger)| trigger.workflow == start.workflow)
}

/// The record's key names the row. The batches of a table follow each other, and rows without a key do not.
fn lane(start: &Start<'_>, record_key: &[u8]) -> Option<i64> {
    let names_a_row = start.table_text().is_some_and(|table| record_key.len() > table.len());
    (names_a_row || start.action == "batch").then(|| {
        let mut hasher = blake3::Hasher::new();
        for part in [start.source().unwrap_or_default().as_bytes(), start.workflow.as_bytes(), record_key] {
            hasher.update(part).update(&[0]);
        }
        i64::from_be_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes"))
    })
}
