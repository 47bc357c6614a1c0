//! Whether the databases have what the steps name, and let their roles use it. Nothing is written.

use std::{collections::HashSet, sync::Arc};

use rowcall_change::{Action, Problem, TableName, nearest};
use rowcall_postgres::sql::{Call, Client, Failure, Parameter, identifier};
use serde::Deserialize;

use super::cycles::{self, Aliases};
use crate::{
    config::{Config, Finding, RecordStep, Step, Task, Workflow},
    jobs::{
        Store,
        databases::{Databases, is_same_database},
        run::{ASSUME_ROLE, rows_as_json},
        worker::gap_problem,
    },
    runtime::{Fault, Site},
};

/// From Postgres 16 on, a member may lack the right to `set role`.
const ROLE: &str = "
    select name, current_user, (select pg_has_role(oid, needed) from pg_roles where rolname = name),
        case when needed = 'set' then ' with set true' end
    from (
        select coalesce($1, current_user) as name,
            case when current_setting('server_version_num')::int < 160000 then 'member' else 'set' end needed
    ) asked";

const TABLE: &str = "
    select json_build_object(
        'may_use_schema', has_schema_privilege($3, relnamespace, 'usage'),
        'may_delete', has_table_privilege($3, c.oid, 'delete'),
        'columns', (select json_agg(json_build_object(
            'name', attname,
            'is_key', exists (select from pg_index where indrelid = c.oid and indisprimary and attnum = any (indkey)),
            'is_generated', attgenerated <> '' or attidentity = 'a',
            'privileges', array(
                select name from unnest(array['select', 'insert', 'update']) name
                where has_column_privilege($3, c.oid, attnum, name)),
            'sequences', array(
                select format('%s', s.oid::regclass) from pg_attrdef a
                join pg_depend d on d.classid = 'pg_attrdef'::regclass and d.objid = a.oid
                join pg_class s on s.oid = d.refobjid
                where (a.adrelid, a.adnum) = (c.oid, attnum)
                    and case when s.relkind = 'S' then not has_sequence_privilege($3, s.oid, 'usage, update') end)
        ) order by attnum) from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped))
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname = $1 and relname = $2 and relkind in ('r', 'p', 'v', 'f')";

/// A relation, and all that it is a view of.
const BENEATH: &str = "
    with recursive beneath (oid) as (
        select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace where nspname = $1 and relname = $2
        union select refobjid from beneath join pg_rewrite r on ev_class = beneath.oid
        join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid and refclassid = 'pg_class'::regclass
    )
    select nspname, relname from beneath join pg_class c using (oid) join pg_namespace n on n.oid = relnamespace";

#[derive(Deserialize)]
struct Table {
    may_use_schema: bool,
    may_delete: bool,
    columns: Vec<Column>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
    is_key: bool,
    is_generated: bool,
    privileges: Vec<String>,
    /// Those that its default needs and the role may not use.
    sequences: Vec<String>,
}

/// Adds the problems of the configuration to `findings`. Returns what else is in a worker's way.
pub async fn online(
    config: &Arc<Config>,
    sites: &[Site],
    findings: &mut Vec<Finding>,
) -> Result<Vec<Finding>, Fault> {
    let (store, databases) = (Store::new(config)?, Databases::new(config)?);
    let (mut seen, mut failed, mut failures) = (HashSet::new(), HashSet::new(), Vec::new());
    let is_current = store.inspect().await;
    if let Err(fault @ Fault::Unavailable(_)) = is_current {
        return Err(fault);
    }
    for root in &config.workflows {
        let started_by = config.triggers().filter(|(_, trigger)| trigger.workflow == root.name);
        let tables: Vec<_> = started_by.map(|(_, trigger)| trigger.table.value.resolve("public")).collect();
        let tracks_row = config.has_optimistic_step(root);
        let steps = with_roles(config, root).into_iter();
        for (step, role) in
            steps.flat_map(|(workflow, role)| workflow.all_steps().into_iter().map(move |step| (step, role)))
        {
            let source = step.source().filter(|source| databases.has(source) && !failed.contains(source));
            let Some(source) = source.filter(|_| seen.insert((&step.at, role, tables.clone(), tracks_row)))
            else {
                continue;
            };
            let checked = async {
                check_step(&mut *databases.of(source).await?.get().await?, step, role, &tables, tracks_row)
                    .await
            };
            let problems = checked.await.unwrap_or_else(|failure| {
                failed.insert(source);
                let cause =
                    format!("the steps on source `{source}` cannot be checked: {}", Fault::from(failure));
                failures.push(step.at.finding(Problem::new(cause, "see that a worker can connect to it")));
                Vec::new()
            });
            for finding in problems.into_iter().map(|problem| step.at.finding(problem)) {
                findings.extend((!findings.contains(&finding)).then_some(finding));
            }
        }
    }
    if failed.is_empty() {
        let mut cycles = Vec::new();
        cycles::check(config, sites, &aliases(config, sites, &databases).await?, &mut cycles);
        cycles.retain(|cycle| findings.iter().all(|known| known.at != cycle.at));
        findings.extend(cycles);
    }
    let positions = if is_current? { store.positions().await? } else { Vec::new() };
    failures.extend(positions.iter().filter_map(|position| Some(gap_problem(position.gap.as_ref()?).into())));
    Ok(failures)
}

/// A polled view changes with its tables, and two sources can be one database.
async fn aliases<'a>(
    config: &'a Config,
    sites: &'a [Site],
    databases: &Databases,
) -> Result<Aliases<'a>, Failure> {
    let steps = config.workflows.iter().flat_map(Workflow::all_steps);
    let written: HashSet<_> = steps.filter_map(Step::source).filter(|source| databases.has(source)).collect();
    let mut aliases = Aliases::new();
    for site in sites.iter().filter(|site| site.is_polled && databases.has(site.name())) {
        for source in &written {
            let pool = databases.of(source).await?;
            // A polled source may be where no step could connect, such as on a standby.
            let is_same = async { is_same_database(pool, databases.of(site.name()).await?).await };
            if !is_same.await.unwrap_or(false) {
                continue;
            }
            for trigger in site.plan.triggers() {
                let TableName { schema, name } = site.plan.table_of(trigger);
                let rows = pool.get().await?.call(BENEATH, &[schema.into(), name.into()]).await?.rows;
                let tables = rows.into_iter().map(|row| (*source, TableName::new(&row[0], &row[1])));
                aliases.entry(&trigger.id).or_default().extend(tables);
            }
        }
    }
    Ok(aliases)
}

/// A workflow and all that it runs, each with every role that it may then have.
fn with_roles<'a>(config: &'a Config, root: &'a Workflow) -> Vec<(&'a Workflow, Option<&'a str>)> {
    let own = |workflow: &'a Workflow| workflow.run_as.as_ref().map(|role| role.value.as_str());
    let (mut all, mut next) = (vec![(root, own(root))], 0);
    while let Some((caller, inherited)) = all.get(next).copied() {
        for callee in caller.callees().filter_map(|name| config.workflow(name)) {
            let role = own(callee).or(inherited);
            if !all.iter().any(|(known, its_role)| known.name == callee.name && *its_role == role) {
                all.push((callee, role));
            }
        }
        next += 1;
    }
    all
}

async fn check_step(
    client: &mut Client,
    step: &Step,
    role: Option<&str>,
    tables: &[TableName],
    tracks_row: bool,
) -> Result<Vec<Problem>, Failure> {
    let row = client.call(ROLE, &[role.into()]).await?.rows.concat();
    let [role, user, is_member, option] = &row[..] else {
        return Err(Failure::unavailable("Postgres gave no answer"));
    };
    let mut problems = Vec::new();
    match is_member.as_str() {
        "t" => {}
        "f" => problems.push(Problem::new(
            format!("the role {user} may not act as {role}"),
            format!("run: grant {} to {}{option};", identifier(role), identifier(user)),
        )),
        _ => {
            return Ok(vec![Problem::new(
                format!("there is no role {role}"),
                "create it, or correct `run_as`",
            )]);
        }
    }
    match &step.task {
        Task::Query { sql, params, .. } if problems.is_empty() => {
            problems.extend(check_query(client, role, sql, params.len()).await?);
        }
        Task::Record(record) => {
            let named = record.table.as_ref().map(|table| vec![table.resolve("public")]);
            for name in named.as_deref().unwrap_or(tables) {
                let reply = client
                    .call(
                        TABLE,
                        &[name.schema.as_str().into(), name.name.as_str().into(), role.as_str().into()],
                    )
                    .await?;
                match reply.values().next().and_then(|json| serde_json::from_str::<Table>(&json).ok()) {
                    Some(table) => {
                        problems.extend(table.column_problems(name, record));
                        problems.extend(table.lacking_privileges(
                            name,
                            role,
                            record,
                            step.store_as.is_some() || tracks_row && record.is_of_current_row(),
                        ));
                    }
                    None => problems.push(Problem::new(
                        format!("there is no table {name}"),
                        "create it, or correct `table`",
                    )),
                }
            }
        }
        _ => {}
    }
    Ok(problems)
}

/// The query is planned, which checks its privileges, and is not run.
async fn check_query(
    client: &mut Client,
    role: &str,
    sql: &str,
    given: usize,
) -> Result<Option<Problem>, Failure> {
    client.run(&[Call::new("begin read only", &[]), Call::new(ASSUME_ROLE, &[role.into()])]).await?;
    let sql = format!("{} limit 0", rows_as_json(sql));
    let outcome = async {
        let wanted = client.parameter_count(&sql).await?;
        client.call(&sql, &vec![Parameter::Null; wanted]).await.map(|_| wanted)
    };
    let problem = match outcome.await {
        Ok(wanted) => (wanted != given).then(|| {
            Problem::new(
                format!("the query takes {wanted} parameters and is given {given}"),
                "correct `params`",
            )
        }),
        Err(Failure::Server(error)) if error.code == "42501" => Some(Problem::new(
            format!("the role {role} may not run the query: {}", error.message),
            "grant it that",
        )),
        Err(Failure::Server(error)) => Some(Problem::new(
            format!("the query is refused: {}", error.message),
            "correct `sql`, which must be one SELECT",
        )),
        Err(failure) => return Err(failure),
    };
    client.script("rollback").await?;
    Ok(problem)
}

impl Table {
    fn column_problems(&self, table: &TableName, record: &RecordStep) -> Vec<Problem> {
        let problem = |(name, is_written): (&String, bool)| match self
            .columns
            .iter()
            .find(|column| column.name == *name)
        {
            Some(column) if column.is_generated && is_written => Some(Problem::new(
                format!("column `{name}` of {table} is generated"),
                "remove it from `values`",
            )),
            Some(_) => None,
            None => {
                let meant = nearest(name, self.columns.iter().map(|column| column.name.as_str()));
                let remedy = meant
                    .map_or("name one of its columns".into(), |meant| format!("did you mean `{meant}`?"));
                Some(Problem::new(format!("{table} has no column `{name}`"), remedy))
            }
        };
        let written = record.values.iter().map(|(name, _)| (name, true));
        written.chain(record.matching.iter().map(|(name, _)| (name, false))).filter_map(problem).collect()
    }

    fn lacking_privileges(
        &self,
        table: &TableName,
        role: &str,
        record: &RecordStep,
        returns_rows: bool,
    ) -> Option<Problem> {
        let names = |assignments: &crate::config::Assignments, column: &Column| {
            assignments.iter().any(|(name, _)| *name == column.name)
        };
        let lacks = |privilege: &str, needs: &dyn Fn(&Column) -> bool| {
            self.columns
                .iter()
                .any(|column| needs(column) && !column.privileges.iter().any(|held| held == privilege))
        };
        let is_read = |column: &Column| {
            returns_rows
                || record.optimistic
                || names(&record.matching, column)
                || column.is_key && record.is_of_current_row()
        };
        let is_written = |column: &Column| names(&record.values, column);
        let may_lock =
            self.columns.iter().any(|column| column.privileges.iter().any(|held| held == "update"));
        let on_table = [
            ("select", lacks("select", &is_read)),
            (
                "insert",
                record.action == Action::Create
                    && lacks("insert", &|column| record.values.is_empty() || is_written(column)),
            ),
            (
                "update",
                record.action == Action::Update && lacks("update", &is_written)
                    || record.optimistic && !may_lock,
            ),
            ("delete", record.action == Action::Delete && !self.may_delete),
        ];
        let on_table: Vec<_> =
            on_table.into_iter().filter(|(_, is_lacking)| *is_lacking).map(|(name, _)| name).collect();
        let schema = identifier(&table.schema);
        let mut lacking = Vec::from_iter((!self.may_use_schema).then(|| format!("usage on schema {schema}")));
        lacking.extend(
            (!on_table.is_empty())
                .then(|| format!("{} on {schema}.{}", on_table.join(", "), identifier(&table.name))),
        );
        let defaulted =
            self.columns.iter().filter(|column| record.action == Action::Create && !is_written(column));
        lacking.extend(
            defaulted.flat_map(|column| &column.sequences).map(|name| format!("usage on sequence {name}")),
        );
        let grants: String =
            lacking.iter().map(|what| format!(" grant {what} to {};", identifier(role))).collect();
        (!lacking.is_empty()).then(|| {
            Problem::new(format!("the role {role} lacks {}", lacking.join(" and ")), format!("run:{grants}"))
        })
    }
}
