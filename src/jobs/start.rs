//! A start as jobs read it. Rows stay JSON text, so that numbers keep their digits.

use std::{borrow::Cow, collections::BTreeMap};

use percent_encoding::percent_decode_str;
use rowcall_change::{Problem, TableName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{config::Config, engine::random_name};

const TYPE: &str = "rowcall.workflow.start.v1";
/// For what goes into an index.
const LONGEST_NAME: usize = 512;
const MOST_PARAMS_BYTES: usize = 1 << 20;

pub type Json = Box<RawValue>;
/// Values by name, in which letter case does not count.
pub type Names = Vec<(String, Json)>;

#[derive(Deserialize)]
pub struct Start<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    #[serde(borrow)]
    source: Cow<'a, str>,
    #[serde(borrow)]
    pub workflow: Cow<'a, str>,
    #[serde(borrow)]
    pub action: Cow<'a, str>,
    #[serde(borrow)]
    time: Cow<'a, str>,
    pub priority: u8,
    pub trigger: Option<String>,
    pub subject: Option<String>,
    pub txid: Option<String>,
    pub chain: Option<String>,
    #[serde(borrow)]
    pub data: &'a RawValue,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Data<'a> {
    #[serde(borrow)]
    pub new_data: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_data: Option<&'a RawValue>,
    #[serde(borrow)]
    pub key: Option<&'a RawValue>,
    #[serde(borrow)]
    pub variables: Option<&'a RawValue>,
    pub omitted: Vec<String>,
}

impl<'a> Start<'a> {
    /// `None` for anything that the jobs' tables could not hold.
    pub fn parse(message: &'a str) -> Option<Self> {
        let start: Self = serde_json::from_str(message).ok()?;
        let indexed =
            [Some(&*start.id), Some(&*start.workflow), start.txid.as_deref(), start.trigger.as_deref()];
        let fits =
            indexed.into_iter().flatten().all(|name| name.len() <= LONGEST_NAME && !name.contains('\0'));
        (start.kind == TYPE && fits).then_some(start)
    }

    /// The installation, the source and the table, as far as it names them.
    fn origin(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let parts = self.source.strip_prefix("/rowcall/").into_iter().flat_map(|path| path.split('/'));
        parts.map(|part| percent_decode_str(part).decode_utf8_lossy())
    }

    pub fn is_of(&self, config: &Config) -> bool {
        self.origin().next().is_some_and(|installation| installation == config.name)
    }

    pub fn source(&self) -> Option<Cow<'_, str>> {
        self.origin().nth(1)
    }

    pub fn table_text(&self) -> Option<Cow<'_, str>> {
        self.origin().nth(2)
    }

    /// The trigger knows where the schema ends, if its name holds a dot.
    pub fn table(&self, config: &Config) -> Option<TableName> {
        let text = self.table_text()?;
        let trigger = self.trigger.as_ref().and_then(|id| config.trigger(id));
        let configured = trigger.map(|(_, trigger)| trigger.table.value.resolve("public"));
        let split = || text.split_once('.').map(|(schema, name)| TableName::new(schema, name));
        configured.filter(|table| table.to_string() == text).or_else(split)
    }

    pub fn time(&self) -> Option<jiff::Timestamp> {
        self.time.parse().ok().filter(|time| *time >= jiff::Timestamp::UNIX_EPOCH)
    }
}

pub fn names(object: Option<&RawValue>) -> Names {
    let fields = object.and_then(|object| serde_json::from_str::<BTreeMap<_, _>>(object.get()).ok());
    fields.into_iter().flatten().collect()
}

pub fn object(names: &Names) -> Json {
    json(&names.iter().map(|(name, value)| (name, value)).collect::<BTreeMap<_, _>>())
}

pub fn json(value: &impl Serialize) -> Json {
    serde_json::value::to_raw_value(value).expect("it has a JSON form")
}

/// A value as text: a string without its quotes, and anything else as JSON. Null has none.
pub fn text(value: &RawValue) -> Option<String> {
    let json = value.get();
    (json != "null").then(|| serde_json::from_str(json).unwrap_or_else(|_| json.into()))
}

/// A stored start without the columns that have been excluded since. `None` if it holds none.
pub fn without_excluded(config: &Config, message: &RawValue) -> Option<Json> {
    fn scrub(part: &RawValue, columns: &[&String]) -> Json {
        let fields = names(Some(part)).into_iter().filter_map(|(name, value)| {
            let value = match &*name {
                "data" => scrub(&value, columns),
                "rows" => {
                    let rows: Vec<Json> = serde_json::from_str(value.get()).ok()?;
                    json(&rows.iter().map(|row| scrub(row, columns)).collect::<Vec<_>>())
                }
                "newData" | "oldData" | "changed" | "key" => object(
                    &names(Some(&value)).into_iter().filter(|(name, _)| !columns.contains(&name)).collect(),
                ),
                // These are made of columns, and do not say of which.
                "variables" | "text" => return None,
                _ => value,
            };
            Some((name, value))
        });
        object(&fields.collect())
    }
    let start = Start::parse(message.get())?;
    let (name, table) = (start.source()?, start.table(config)?);
    let excluded = config.sources.iter().find(|source| source.name == name)?.exclude_columns.iter();
    let of_table = excluded.filter(|(of, _)| of.resolve(&table.schema) == table).map(|(_, column)| column);
    let held: Vec<_> =
        of_table.filter(|column| message.get().contains(&format!("{}:", json(column)))).collect();
    (!held.is_empty()).then(|| scrub(message, &held))
}

/// The message of a start that no change has caused.
pub fn on_demand(
    config: &Config,
    workflow: &str,
    params: Option<&RawValue>,
    key: Option<&str>,
) -> Result<String, Problem> {
    let params = params.map_or("{}", RawValue::get);
    if serde_json::from_str::<BTreeMap<String, &RawValue>>(params).is_err() {
        return Err(Problem::new("the params are not a JSON object", r#"write them like {"order": 7}"#));
    }
    if params.len() > MOST_PARAMS_BYTES {
        return Err(Problem::new(
            "the params take more than 1 MiB",
            "pass an id, and read the rest with a `query`",
        ));
    }
    if key == Some("") {
        return Err(Problem::new("the key is empty", "give one that names this start, or leave it out"));
    }
    let seed = json(&("on demand", &config.name, workflow, key.map_or_else(random_name, Into::into)));
    let head = serde_json::json!({
        "type": TYPE,
        "id": blake3::hash(seed.get().as_bytes()).to_hex()[..32],
        "source": format!("/rowcall/{}", config.name),
        "time": jiff::Timestamp::now().to_string(),
        "workflow": workflow,
        "action": "manual",
        "priority": 5,
    });
    Ok(format!(r#"{},"data":{{}},"params":{params}}}"#, head.to_string().trim_end_matches('}')))
}
