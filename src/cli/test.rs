//! `rowcall test`

use std::{collections::BTreeMap, path::Path, process::ExitCode, sync::Arc};

use rowcall_change::{Action, Checkpoint, Problem, Table, TableName, Transaction};
use serde_json::value::RawValue;

use super::{
    jobs::{parse_params, say_log},
    output::{one_line, say, write},
};
use crate::{
    clock::now_micros,
    config::{Config, TableRef},
    engine::{Engine, KeptChange, Row},
    jobs,
    rules::Decision,
    runtime::{Fault, Site},
};

pub const EXAMPLE: &str = r#"Example:
  rowcall test --table purchase_orders --old '{"id":1,"status":"DRAFT"}' --new '{"id":1,"status":"RELEASED"}'

Both rows make an update, --new alone a create, and --old alone a delete. In an update, a column
that only one row has is unchanged. The starts go to stdout, and each trigger's reason to stderr."#;

#[derive(clap::Args)]
pub struct Options {
    /// The table, as the triggers name it
    #[arg(long, required_unless_present = "workflow")]
    table: Option<String>,
    /// The row before the change
    #[arg(long, value_name = "JSON")]
    old: Option<String>,
    /// The row after the change
    #[arg(long, value_name = "JSON")]
    new: Option<String>,
    /// The action, if the rows do not tell it
    #[arg(long, value_parser = ["create", "update", "delete", "truncate"], ignore_case = true)]
    action: Option<String>,
    /// The columns of the primary key [default: id, if the row has it]
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    key: Vec<String>,
    /// Only this source's triggers
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Run the workflows that start and print their step logs; writes are rolled back and nothing is sent
    #[arg(long)]
    run: bool,
    /// With --run, keep the writes and send the mail and the requests
    #[arg(long, requires = "run")]
    commit: bool,
    /// With --run, run this workflow as `rowcall start` would, instead of judging a change
    #[arg(long, requires = "run", conflicts_with_all = ["table", "old", "new", "action"], value_name = "NAME")]
    workflow: Option<String>,
    /// With --workflow, an object that the steps read as `params`
    #[arg(long, requires = "workflow", value_name = "JSON")]
    params: Option<String>,
}

/// Exits with 1 if a trigger or a workflow fails.
pub async fn run(path: &Path, options: &Options) -> Result<ExitCode, Fault> {
    let (config, sites) = super::load(path, options.source.as_deref())?;
    if let Some(workflow) = &options.workflow {
        super::require_workflow(&config, workflow)?;
        let message = jobs::on_demand(&config, workflow, parse_params(options.params.as_deref())?, None)?;
        let has_succeeded = rehearse(&config, workflow, &message, options.commit).await?;
        return Ok(if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let typed = options.table.as_deref().unwrap_or_default();
    let table: TableRef = typed.parse::<TableRef>()?;
    let name_in = |site: &Site| table.resolve(site.plan.default_schema());
    let concerned: Vec<_> =
        sites.iter().filter(|site| site.plan.table_index(&name_in(site)).is_some()).collect();
    if concerned.is_empty() {
        let known = sites.iter().flat_map(|site| site.plan.tables());
        let known: Vec<_> = known
            .map(|name| if table.schema.is_some() { name.to_string() } else { name.name.clone() })
            .collect();
        super::require_known("trigger on the table", typed, known.iter().map(String::as_str))?;
        return Err(Problem::new(
            format!("the triggers on `{typed}` are in another schema"),
            "write it as SCHEMA.TABLE",
        )
        .into());
    }
    let mut code = ExitCode::SUCCESS;
    for site in concerned {
        let mut engine = Engine::detached(site.plan.clone());
        let decisions = sample(options, name_in(site))?
            .lend(|change| engine.change(change).map(|()| engine.explain(change)))?;
        for (trigger, decision) in decisions {
            let trigger = &site.plan.triggers()[trigger];
            match decision {
                Decision::Start { key: None, .. } => eprintln!("{}: starts {}", trigger.id, trigger.workflow),
                Decision::Start { key: Some(key), .. } => {
                    eprintln!("{}: starts {}, once for the key {key:?}", trigger.id, trigger.workflow)
                }
                Decision::Skip(reason) => eprintln!("{}: does not fire: {reason}", trigger.id),
                Decision::Fail(reason) => {
                    eprintln!("{}: fails, and would be a dead letter: {reason}", trigger.id);
                    code = ExitCode::FAILURE;
                }
            }
        }
        for (start, message) in
            engine.cut(Checkpoint(String::new()))?.iter().flat_map(|commit| commit.messages())
        {
            let workflow = &site.plan.triggers()[start.trigger].workflow;
            if !options.run {
                write(&[message, b"\n"].concat());
            } else if config.workflow(workflow).is_none() {
                eprintln!("{workflow}: is not defined under `workflows`, so another consumer runs it");
            } else if !rehearse(&config, workflow, &String::from_utf8_lossy(message), options.commit).await? {
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

/// Returns whether the workflow succeeded.
async fn rehearse(config: &Arc<Config>, workflow: &str, message: &str, commit: bool) -> Result<bool, Fault> {
    let rehearsal = jobs::rehearse(config, workflow, message, commit).await?;
    say_log(&rehearsal.log);
    let outcome =
        rehearsal.error.as_ref().map_or("succeeded".into(), |error| format!("failed: {}", one_line(error)));
    say!("{workflow} {outcome}{}", if commit { "" } else { "; nothing was kept or sent" });
    Ok(rehearsal.error.is_none())
}

fn sample(options: &Options, name: TableName) -> Result<KeptChange, Problem> {
    let mut columns = Vec::new();
    let mut new = options.new.as_deref().map(|json| parse_row("--new", json, &mut columns)).transpose()?;
    let mut old = options.old.as_deref().map(|json| parse_row("--old", json, &mut columns)).transpose()?;
    let action = match (&mut old, &mut new) {
        (Some(old), Some(new)) => {
            let both: Row =
                old.iter().chain(new.iter()).map(|(column, value)| (column.clone(), value.clone())).collect();
            *old = both.clone().into_iter().chain(std::mem::take(old)).collect();
            *new = both;
            Action::Update
        }
        (None, Some(_)) => Action::Create,
        (Some(_), None) => Action::Delete,
        (None, None) => Action::Truncate,
    };
    if options
        .action
        .as_ref()
        .map_or(action == Action::Truncate, |asked| !asked.eq_ignore_ascii_case(action.name()))
    {
        let remedy = "give --new for a create, --old and --new for an update, --old for a delete, or only `--action truncate`";
        return Err(Problem::new("the rows do not fit the action", remedy));
    }
    let mut table = Table { name, columns, key: Vec::new() };
    let lacks =
        |column| Problem::new(format!("the row has no column `{column}` for --key"), "add it to the row");
    table.key = match &options.key[..] {
        [] => table.column("id").into_iter().collect(),
        key => key
            .iter()
            .map(|column| table.column(column).ok_or_else(|| lacks(column)))
            .collect::<Result<_, _>>()?,
    };
    let transaction = Transaction { id: "0".into(), commit_micros: now_micros(), ..Transaction::default() };
    Ok(KeptChange {
        table,
        action,
        position: format!("sample-{}", transaction.commit_micros),
        transaction,
        old_data: old,
        new_data: new,
    })
}

/// Adds the row's columns to `columns`, in the order in which they were typed.
fn parse_row(flag: &str, json: &str, columns: &mut Vec<String>) -> Result<Row, Problem> {
    let row: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(|error| {
        Problem::new(
            format!("{flag} is not a JSON object: {error}"),
            r#"write it like '{"id": 1, "status": "DRAFT"}'"#,
        )
    })?;
    let mut typed: Vec<_> = row.iter().filter(|(column, _)| !columns.contains(column)).collect();
    typed.sort_by_key(|(_, value)| value.get().as_ptr());
    columns.extend(typed.into_iter().map(|(column, _)| column.clone()).collect::<Vec<_>>());
    Ok(row.into_iter().map(|(column, value)| (column, value.to_owned())).collect())
}
