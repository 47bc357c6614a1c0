//! The jobs' schema, and what commands and pages do with it.

mod endings;
mod migrations;
mod rows;

use std::sync::Arc;

use rowcall_change::Problem;
use rowcall_postgres::sql::{Call, Client, Parameter, Reply};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

pub use self::endings::Ending;
pub use self::rows::{Detail, Filter, Job, Position, Started, Status};
use super::{
    databases::{about_jobs, jobs_address, jobs_section},
    pool::{Connection, Pool},
    start::{Start, on_demand, without_excluded},
};
use crate::{config::Config, runtime::Fault};

const CONNECTIONS: usize = 4;
const MOST_LISTED: usize = 1000;
/// Of one answer.
const MOST_BYTES: usize = 64 << 20;
const JOB_EVENTS: &str = "created started succeeded failed cancelled";
/// The SQLSTATE of a write that comes too late.
pub(super) const FENCED: &str = "RC001";

/// Puts the configured schema in place of the default, in which all SQL is written.
#[derive(Clone)]
pub(super) struct Schema(String);

impl Schema {
    pub fn of(config: &Config) -> Result<Self, Problem> {
        Ok(Self(jobs_section(config)?.schema.clone()))
    }

    pub fn sql(&self, template: &str) -> String {
        let mut parts = template.split("rowcall_jobs");
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let quote = if part.starts_with('\'') { "" } else { "\"" };
            sql.extend([quote, &self.0, quote, part]);
        }
        sql
    }
}

/// A start that is to become a job.
pub(super) struct Arrival<'a> {
    pub start: Start<'a>,
    pub message: &'a str,
    pub lane: Option<i64>,
}

/// Connects when first used, and then brings the schema up to date.
#[derive(Clone)]
pub struct Store {
    pub(super) config: Arc<Config>,
    pub(super) schema: Schema,
    pool: Arc<Pool>,
    migrated: Arc<OnceCell<()>>,
}

impl Store {
    pub fn new(config: &Arc<Config>) -> Result<Self, Fault> {
        let pool = Pool::new(jobs_address(config)?, CONNECTIONS, jobs_section(config)?.lease);
        Ok(Self { config: config.clone(), schema: Schema::of(config)?, pool, migrated: Arc::default() })
    }

    /// Newest first.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<Job>, Fault> {
        let (mut conditions, mut parameters) = (String::new(), Vec::new());
        for (test, value) in [
            ("id =", filter.id.map(|id| id.to_string())),
            ("id <", filter.before.map(|id| id.to_string())),
            ("workflow =", filter.workflow.clone()),
            ("key =", filter.key.clone()),
            ("source =", filter.source.clone()),
            ("txid =", filter.txid.clone()),
            ("status =", filter.status.map(|status| status.name().into())),
        ] {
            if let Some(value) = value {
                parameters.push(Parameter::from(value.replace('\0', "\u{fffd}")));
                conditions += &format!(" and {test} ${}", parameters.len());
            }
        }
        // These have an index, which the view's status has not.
        conditions += match filter.status {
            Some(Status::Queued) => " and id in (select job from rowcall_jobs.queue)",
            Some(Status::Running) => {
                " and id in (select job from rowcall_jobs.queue where worker is not null)"
            }
            Some(Status::Failed) => {
                " and id in (select job from rowcall_jobs.attempt where outcome = 'failed')"
            }
            Some(Status::Cancelled) => {
                " and id in (select job from rowcall_jobs.attempt where outcome = 'cancelled')"
            }
            Some(Status::Succeeded) | None => "",
        };
        parameters.push((filter.limit.unwrap_or(MOST_LISTED).min(MOST_LISTED) as i64).into());
        // They can be large, and a list of many jobs does not show them.
        let is_narrow = filter.id.is_some() || filter.key.is_some() || filter.txid.is_some();
        let sql = format!(
            "select id, key, workflow, status, topic, priority, source, txid, trigger, subject, occurred_at,
                created_at, started_at, ended_at, attempts, error, {} results,
                (select since from rowcall_jobs.queue where job = id and state = 'delayed') next_run_at
             from rowcall_jobs.jobs where true{conditions} order by id desc limit ${}",
            if is_narrow { "results" } else { "null" },
            parameters.len()
        );
        self.select(&sql, &parameters).await
    }

    pub async fn show(&self, id: i64) -> Result<Option<Detail>, Fault> {
        let Some(job) = self.list(&Filter { id: Some(id), ..Filter::default() }).await?.pop() else {
            return Ok(None);
        };
        let history = "
            select number, outcome, started_at, ended_at, error, log::json from rowcall_jobs.attempt where job = $1
            union all select attempt, 'running', started_at, null, null, log::json from rowcall_jobs.queue
            where job = $1 and worker is not null order by 1";
        let history = self.select(history, &[id.into()]).await?;
        let start =
            self.values("select start from rowcall_jobs.job where id = $1", &[id.into()]).await?.pop();
        let detail = |start: Box<RawValue>| match without_excluded(&self.config, &start) {
            // Its results may have been made of the same column.
            Some(start) => Detail { job: Job { results: None, ..job }, start, history },
            None => Detail { job, start, history },
        };
        Ok(start.and_then(|start| RawValue::from_string(start).ok()).map(detail))
    }

    /// The job of the batch that holds the row with this id.
    pub async fn of_batch_row(&self, txid: &str, row_id: &str) -> Result<Option<Job>, Fault> {
        let sql = "select id from rowcall_jobs.job where txid = $1 and strpos(start::text, $2) > 0 limit 1";
        let id = self.values(sql, &[txid.into(), row_id.into()]).await?.pop().and_then(|id| id.parse().ok());
        Ok(if id.is_some() { self.list(&Filter { id, ..Filter::default() }).await?.pop() } else { None })
    }

    /// The job with this number, or with this start's id.
    pub async fn find(&self, name: &str) -> Result<Option<Detail>, Fault> {
        let by_key = Filter { key: Some(name.into()), ..Filter::default() };
        match self.list(&by_key).await?.pop().map(|job| job.id).or(name.parse().ok()) {
            Some(id) => self.show(id).await,
            None => Ok(None),
        }
    }

    pub async fn cancel(&self, id: i64) -> Result<(), Fault> {
        let sql = "select rowcall_jobs.cancel($1, false)";
        self.change(id, sql, &[id.into()], "only a queued or running job can be cancelled").await
    }

    /// Leaves a job that has begun to run, or has ended. Returns whether it was still queued.
    pub async fn cancel_if_queued(&self, id: i64) -> Result<bool, Fault> {
        Ok(self.values("select rowcall_jobs.cancel($1, true)", &[id.into()]).await? == ["t"])
    }

    /// Gives it `max_attempts` anew. Its finished steps are repeated only `from_start`.
    pub async fn retry(&self, id: i64, from_start: bool) -> Result<(), Fault> {
        let (sql, parameters) =
            ("select rowcall_jobs.retry($1, $2)", [id.into(), from_start.to_string().into()]);
        self.change(id, sql, &parameters, "only a failed or cancelled job can be retried").await
    }

    async fn change(
        &self,
        id: i64,
        sql: &str,
        parameters: &[Parameter<'_>],
        rule: &str,
    ) -> Result<(), Fault> {
        if self.values(sql, parameters).await? == ["t"] {
            return self.wake_workers().await;
        }
        let problem = match self.list(&Filter { id: Some(id), ..Filter::default() }).await?.pop() {
            Some(job) => Problem::new(format!("job {id} has the status {}", job.status.name()), rule),
            None => Problem::new(format!("there is no job {id}"), "see `rowcall jobs list`"),
        };
        Err(problem.into())
    }

    /// Running jobs go on. Returns whether that was a change.
    pub async fn set_paused(&self, workflow: &str, paused: bool) -> Result<bool, Fault> {
        let (event, change) = match paused {
            true => ("paused", "insert into rowcall_jobs.paused values ($1) on conflict do nothing"),
            false => ("resumed", "delete from rowcall_jobs.paused where workflow = $1"),
        };
        let sql = format!(
            "with changed as ({change} returning workflow), told as (
                insert into rowcall_jobs.notice (workflow, event) select workflow, $2::text from changed where $2 is not null
             ) select workflow from changed"
        );
        let wanted = self.events_of(workflow).find(|wanted| *wanted == event);
        let changed = self.values(&sql, &[workflow.into(), wanted.into()]).await?;
        self.wake_workers().await?;
        Ok(!changed.is_empty())
    }

    pub async fn paused(&self) -> Result<Vec<String>, Fault> {
        self.values("select workflow from rowcall_jobs.paused order by 1", &[]).await
    }

    /// How many workers are alive.
    pub async fn workers(&self) -> Result<usize, Fault> {
        Ok(self.values("select id from rowcall_jobs.worker where expires_at > now()", &[]).await?.len())
    }

    /// A second start with the same key gives the first one's job.
    pub async fn start(
        &self,
        workflow: &str,
        params: Option<&RawValue>,
        key: Option<&str>,
    ) -> Result<Started, Fault> {
        let config = &self.config;
        if config.workflow(workflow).is_none() {
            let cause = format!("the configuration has no workflow `{workflow}`");
            return Err(Problem::new(cause, "name one of those under `workflows`").into());
        }
        let message = on_demand(config, workflow, params, key)?;
        let start = Start::parse(&message).expect("it was just made");
        let key = start.id.to_string();
        let trigger = config.triggers().find(|(_, trigger)| trigger.workflow == workflow);
        let topic =
            trigger.map_or_else(|| Config::default_topic(&config.name), |(_, trigger)| trigger.topic.clone());
        let arrivals = [Arrival { start, message: &message, lane: None }];
        let created = self.take_in(&mut *self.connection().await?, &topic, &arrivals, None).await? > 0;
        let job = self.list(&Filter { key: Some(key.clone()), ..Filter::default() }).await?.pop();
        let job =
            job.ok_or_else(|| Fault::Unavailable("the job with this key has just been pruned".into()))?;
        Ok(Started { id: job.id, key, created })
    }

    /// How far each partition has been turned into jobs.
    pub async fn positions(&self) -> Result<Vec<Position>, Fault> {
        self.select("select * from rowcall_jobs.intake order by topic, partition", &[]).await
    }

    /// Returns the gaps that there were.
    pub async fn accept_gaps(&self) -> Result<Vec<String>, Fault> {
        let sql = "
            update rowcall_jobs.intake new
            set next_offset = old.offset_after_gap, topic_id = coalesce(old.topic_id_after_gap, old.topic_id),
                gap = null, offset_after_gap = null, topic_id_after_gap = null
            from rowcall_jobs.intake old
            where (new.topic, new.partition) = (old.topic, old.partition) and new.gap is not null returning old.gap";
        self.values(sql, &[]).await
    }

    /// Moves the offsets from the first list to the second in the same transaction. Returns how
    /// many jobs are new.
    pub(super) async fn take_in(
        &self,
        client: &mut Client,
        topic: &str,
        arrivals: &[Arrival<'_>],
        offsets: Option<[&[i64]; 2]>,
    ) -> Result<usize, Fault> {
        let starts = || arrivals.iter().map(|arrival| &arrival.start);
        let storable = |text: &str| text.replace('\0', "");
        // Whoever has a workflow that is unknown here may want to hear of anything.
        let events = |start: &Start<'_>| match self.config.workflow(&start.workflow) {
            Some(_) => self.events_of(&start.workflow).collect::<Vec<_>>().join(" "),
            None => JOB_EVENTS.into(),
        };
        let columns = [
            topic.into(),
            Parameter::list(starts().map(|start| Some(&start.id))),
            Parameter::list(starts().map(|start| Some(&start.workflow))),
            Parameter::numbers(starts().map(|start| start.priority)),
            Parameter::list(arrivals.iter().map(|arrival| arrival.lane.map(|lane| lane.to_string()))),
            Parameter::list(starts().map(|start| start.source().as_deref().map(storable))),
            Parameter::list(starts().map(|start| start.txid.as_ref())),
            Parameter::list(starts().map(|start| start.trigger.as_ref())),
            Parameter::list(starts().map(|start| start.subject.as_deref().map(storable))),
            Parameter::list(starts().map(|start| start.time().map(|time| time.to_string()))),
            Parameter::list(starts().map(|start| Some(events(start)).filter(|events| !events.is_empty()))),
            Parameter::list(arrivals.iter().map(|arrival| Some(arrival.message))),
        ];
        let moves =
            offsets.map(|[old, new]| [topic.into(), Parameter::numbers(old), Parameter::numbers(new)]);
        let advance = self.schema.sql("select rowcall_jobs.advance_intake($1, $2, $3)");
        let insert =
            self.schema.sql("select rowcall_jobs.take_in($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)");
        // The large call goes first, so that a worker that freezes while sending it has locked nothing.
        let mut calls = Vec::from_iter((!arrivals.is_empty()).then_some(Call::new(&insert, &columns)));
        calls.extend(moves.iter().map(|moves| Call::new(&advance, moves)));
        let created = client
            .run(&calls)
            .await?
            .into_iter()
            .flat_map(Reply::values)
            .find_map(|count| count.parse().ok());
        Ok(created.unwrap_or(0))
    }

    fn events_of(&self, workflow: &str) -> impl Iterator<Item = &'static str> + Send {
        let subscriptions = self.config.workflow(workflow).into_iter().flat_map(|workflow| &workflow.notify);
        subscriptions.flat_map(|subscription| subscription.events.iter().copied())
    }

    async fn wake_workers(&self) -> Result<(), Fault> {
        self.values("notify rowcall_jobs", &[]).await.map(drop)
    }

    /// The first column of each row.
    pub(super) async fn values(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<String>, Fault> {
        let (sql, mut connection) = (self.schema.sql(sql), self.connection().await?);
        let replies = connection.run_within(MOST_BYTES, &[Call::new(&sql, parameters)]).await?;
        Ok(replies.into_iter().flat_map(Reply::values).collect())
    }

    /// Each row, by its column names.
    pub(super) async fn select<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<T>, Fault> {
        let rows = self
            .values(&format!("with found as ({sql}) select to_json(found) from found"), parameters)
            .await?;
        let rows = rows.iter().map(|row| serde_json::from_str(row)).collect::<Result<_, _>>();
        rows.map_err(|error| {
            Fault::Unavailable(format!("the jobs' database gave an unexpected answer: {error}"))
        })
    }

    /// A connection for the caller to keep.
    pub(super) async fn open(&self) -> Result<Client, Fault> {
        let mut client = self.pool.open().await.map_err(about_jobs)?;
        self.migrate(&mut client).await?;
        Ok(client)
    }

    async fn connection(&self) -> Result<Connection, Fault> {
        let mut connection = self.pool.get().await.map_err(about_jobs)?;
        self.migrate(&mut connection).await?;
        Ok(connection)
    }

    async fn migrate(&self, client: &mut Client) -> Result<(), Fault> {
        self.migrated
            .get_or_try_init(|| migrations::apply(client, &self.schema, &self.config.name))
            .await
            .copied()
    }

    /// Whether the schema exists and is current. Changes nothing.
    pub(super) async fn inspect(&self) -> Result<bool, Fault> {
        migrations::is_current(
            &mut *self.pool.get().await.map_err(about_jobs)?,
            &self.schema,
            &self.config.name,
        )
        .await
    }
}
