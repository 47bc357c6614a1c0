//! The engine against simple models, on seeded random input.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use fastrand::Rng;
use rowcall_change::{TableName, Transaction, Value};
use serde_json::{Value as Json, json};

use super::*;

const SECOND: i64 = 1_000_000;

pub(super) fn plan(triggers: &str) -> Rc<Plan> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("rowcall.yaml");
    let text =
        format!("name: shop\nsources: {{erp: {{url: 'postgres://db/erp'}}}}\ntriggers: {{{triggers}}}");
    std::fs::write(&path, text).unwrap();
    let loaded = crate::config::load(&path);
    assert_eq!(loaded.findings, []);
    let config = Arc::new(loaded.config.unwrap());
    let (plan, findings) = Plan::compile(config.clone(), &config.sources[0], "public");
    assert_eq!(findings, []);
    Rc::new(plan)
}

fn trigger(name: &str, settings: &str) -> String {
    format!("{name}: {{table: orders, actions: [create], workflow: w, {settings}}}")
}

/// What Kafka would hold.
#[derive(Default)]
struct Topics {
    state: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    starts: RefCell<Vec<Json>>,
    head: RefCell<Head>,
}

impl Store for Topics {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.state.borrow().get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let state = self.state.borrow();
        Ok(state.range(from.to_vec()..to.to_vec()).take(limit).map(|(k, v)| (k.clone(), v.clone())).collect())
    }
}

impl Topics {
    fn engine(self: &Rc<Self>, plan: &Rc<Plan>, limit: usize) -> Engine {
        let stored =
            self.get(ROSTER_KEY).unwrap().map(|json| serde_json::from_slice::<Roster>(&json).unwrap());
        let roster = stored.unwrap_or_default().adopt(plan, 0, &[]).unwrap();
        let limits = SizeLimits { starts: vec![limit; plan.triggers().len()], dead_letters: limit };
        Engine::new(plan.clone(), self.head.borrow().clone(), roster, self.clone(), limits)
    }

    fn commit(&self, commit: Commit, engine: &mut Engine) {
        self.starts
            .borrow_mut()
            .extend(commit.messages().map(|(_, message)| serde_json::from_slice::<Json>(message).unwrap()));
        for StateWrite { key, value } in commit.state_writes {
            match value {
                Some(value) => self.state.borrow_mut().insert(key.to_vec(), value.to_vec()),
                None => self.state.borrow_mut().remove(&key[..]),
            };
        }
        engine.stored_through(commit.head.sequence);
        *self.head.borrow_mut() = commit.head;
    }

    fn remembered_keys(&self) -> usize {
        self.scan(b"k", b"l", usize::MAX).unwrap().len()
    }
}

/// Creates a row whose columns are `id`, `c1`, `c2`, …
fn create(engine: &mut Engine, row: &[Value<'_>], position: usize, commit_micros: i64) {
    let columns = (0..row.len()).map(|n| if n == 0 { "id".into() } else { format!("c{n}") }).collect();
    let change = Change {
        table: &Rc::new(Table { name: TableName::new("public", "orders"), columns, key: vec![0] }),
        action: Action::Create,
        old: None,
        new: Some(row),
        position: &position,
        transaction: &Transaction { id: commit_micros.to_string(), commit_micros, ..Transaction::default() },
        defect: None,
    };
    engine.change(&change).unwrap();
}

fn cut(engine: &mut Engine, next: usize) -> Option<Commit> {
    engine.cut(Checkpoint(next.to_string())).unwrap()
}

/// Cuts, commits late and crashes at random. Returns each started row's trigger, order and id.
fn run_with_crashes(
    plan: &Rc<Plan>,
    log: &[(u8, i64)],
    rng: &mut Rng,
    crash_one_in: u32,
) -> Vec<(String, i64, String)> {
    let topics = Rc::<Topics>::default();
    let (mut engine, mut pending, mut next) = (topics.engine(plan, SizeLimits::MOST), Vec::new(), 0);
    while let Some((order, time)) = log.get(next) {
        create(&mut engine, &[Value::Number(&order.to_string())], next, *time);
        next += 1;
        if rng.u8(..4) == 0 || next == log.len() {
            pending.extend(cut(&mut engine, next));
        }
        if rng.u8(..8) == 0 || next == log.len() {
            pending.drain(..).for_each(|commit| topics.commit(commit, &mut engine));
        }
        if rng.u32(..crash_one_in) == 0 {
            (engine, pending) = (topics.engine(plan, SizeLimits::MOST), Vec::new());
            next = engine.head().checkpoint().map_or(0, |checkpoint| checkpoint.0.parse().unwrap());
        }
    }
    let mut rows = Vec::new();
    for start in topics.starts.take() {
        let own = json!([{"id": start["id"], "key": start["data"]["key"]}]);
        for row in start["data"].get("rows").unwrap_or(&own).as_array().unwrap() {
            rows.push((
                start["trigger"].as_str().unwrap().to_owned(),
                row["key"]["id"].as_i64().unwrap(),
                row["id"].to_string(),
            ));
        }
    }
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    rows
}

#[test]
fn crashes_change_neither_the_starts_nor_their_ids() {
    let triggers = [
        trigger("all", ""),
        trigger("batched", "batch: {max_rows: 3}"),
        trigger("once", "idempotency_key: record.id"),
        trigger("window", "idempotency_key: record.id, dedupe_for: 10s"),
    ];
    let plan = plan(&triggers.join(","));
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let mut now = 0;
        let mut change = |_| {
            now += rng.i64(0..2) * SECOND;
            (rng.u8(..12), now)
        };
        let log: Vec<_> = (0..150).map(&mut change).collect();

        let mut expected = Vec::new();
        for (name, window) in [("all", 0), ("batched", 0), ("once", i64::MAX), ("window", 10 * SECOND)] {
            let mut opened = HashMap::new();
            for (order, time) in &log {
                if opened.get(order).is_none_or(|opened| time - opened >= window) {
                    opened.insert(order, *time);
                    expected.push((name.to_owned(), i64::from(*order)));
                }
            }
        }
        let calm = run_with_crashes(&plan, &log, rng, u32::MAX);
        assert_eq!(
            calm.iter().map(|(name, order, _)| (name.clone(), *order)).collect::<Vec<_>>(),
            expected,
            "seed {seed}"
        );
        assert_eq!(calm.iter().map(|(_, _, id)| id).collect::<HashSet<_>>().len(), calm.len(), "seed {seed}");
        assert_eq!(run_with_crashes(&plan, &log, rng, 25), calm, "seed {seed}");
    }
}

#[test]
fn a_start_fits_its_limit_and_names_what_it_left_out() {
    const LIMIT: usize = 20_000;
    for (seed, settings) in (0..60).zip(["", "batch: {}", "batch: {text: {}}"].into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let mut text = |_| {
            let (length, alphabet) =
                (rng.usize(..40).pow(rng.u32(1..3)) * rng.usize(..8), ['a', '"', '\u{1}', 'é', ',']);
            (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<String>()
        };
        let texts: Vec<_> = (0..8).map(&mut text).collect();
        let row: Vec<_> =
            [Value::Number("1")].into_iter().chain(texts.iter().map(|text| Value::Text(text))).collect();
        let mut engine = Rc::<Topics>::default().engine(&plan(&trigger("all", settings)), LIMIT);
        (0..5).for_each(|position| create(&mut engine, &row, position, 0));

        let mut rows = 0;
        for (start, message) in cut(&mut engine, 0).unwrap().messages() {
            assert!(start.key.len() + message.len() <= LIMIT, "seed {seed}");
            let data = serde_json::from_slice::<Json>(message).unwrap()["data"].take();
            for data in data.get("rows").map_or(vec![data.clone()], |rows| rows.as_array().unwrap().clone()) {
                rows += 1;
                let is_omitted = |n: usize| {
                    data["omitted"]
                        .as_array()
                        .is_some_and(|names| names.contains(&json!(format!("c{}", n + 1))))
                };
                let largest_kept =
                    (0..8).filter(|n| !is_omitted(*n)).map(|n| texts[n].len()).max().unwrap_or(0);
                for (n, text) in texts.iter().enumerate() {
                    assert_eq!(
                        data["newData"].get(format!("c{}", n + 1)),
                        (!is_omitted(n)).then_some(&json!(text)),
                        "seed {seed}"
                    );
                    assert!(!is_omitted(n) || text.len() >= largest_kept, "seed {seed}");
                }
            }
        }
        assert_eq!(rows, 5, "seed {seed}");
    }
}

#[test]
fn expired_keys_are_removed_as_fast_as_new_ones_come() {
    let topics = Rc::<Topics>::default();
    let mut engine = topics
        .engine(&plan(&trigger("window", "idempotency_key: record.id, dedupe_for: 100s")), SizeLimits::MOST);
    for order in 0..4000 {
        create(&mut engine, &[Value::Number(&order.to_string())], order, order as i64 * SECOND);
        if order % 100 == 99 {
            topics.commit(cut(&mut engine, order).unwrap(), &mut engine);
            assert!(
                (100..=700).contains(&topics.remembered_keys()),
                "{} at {order}",
                topics.remembered_keys()
            );
        }
    }
}

#[test]
fn a_connector_reads_its_own_writes_committed_or_not() {
    let plan = plan(&trigger("all", ""));
    for seed in 0..20 {
        let (rng, topics) = (&mut Rng::with_seed(seed), Rc::<Topics>::default());
        let (mut engine, mut pending, mut model) =
            (topics.engine(&plan, SizeLimits::MOST), Vec::new(), BTreeMap::new());
        for step in 0..300 {
            let (key, value) = (vec![rng.u8(..30)], rng.bool().then(|| vec![rng.u8(..)]));
            engine.connector_state().set(&key, value.as_deref());
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
            pending.extend((rng.u8(..5) == 0).then(|| cut(&mut engine, step)).flatten());
            if rng.u8(..7) == 0 && !pending.is_empty() {
                topics.commit(pending.remove(0), &mut engine);
            }
            let (from, limit) = (vec![rng.u8(..30)], rng.usize(..10));
            let expected: Vec<_> = model
                .range(from.clone()..vec![30])
                .take(limit)
                .map(|(k, v)| (k.clone(), v.clone()))
                .collect();
            assert_eq!(engine.connector_state().scan(&from, &[30], limit).unwrap(), expected, "seed {seed}");
            assert_eq!(
                engine.connector_state().get(&from).unwrap().as_ref(),
                model.get(&from),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn keys_follow_a_trigger_through_renames_and_a_rollback() {
    let topics = Rc::<Topics>::default();
    let key = "idempotency_key: \"trigger.id & ':' & record.id\"";
    let configs = [("a", ""), ("b", ", renamed_from: a"), ("b", ""), ("c", ", renamed_from: b"), ("a", "")];
    for (step, (name, rename)) in configs.into_iter().enumerate() {
        let mut engine = topics.engine(&plan(&trigger(name, &format!("{key}{rename}"))), SizeLimits::MOST);
        topics.state.borrow_mut().insert(ROSTER_KEY.into(), engine.roster().encode());
        (0..=step).for_each(|order| create(&mut engine, &[Value::Number(&order.to_string())], order, 0));
        topics.commit(cut(&mut engine, step).unwrap(), &mut engine);
    }
    let subjects: Vec<_> = topics.starts.take().iter().map(|start| start["subject"].clone()).collect();
    assert_eq!(subjects, ["0", "1", "2", "3", "4"]);
}

/// These are stored for ever. If this fails, a later release could not open an earlier one's state.
#[test]
fn format_1_opens_and_its_keys_still_match() {
    let head = r#"{"lineage":"l","sequence":7,"epoch":"e","identity":"i","phase":{"reading":{"checkpoint":"1",
        "gap":{"kind":"unreadable","reason":"r"}}},"dead_letters":0,"next_request":3,"backfills":[{"scope":
        {"trigger":"t","condition":null,"remember_only":false},"run":"r","rows_per_second":5,"space":1,"after":"9",
        "counts":{"rows":1,"started":1,"duplicates":0,"failed":0},"obstacle":null}]}"#;
    let roster = r#"{"digest":"d","loaded_micros":1,"counting":{},"spaces":{"once":{"number":0,"name":"once",
        "table":{"schema":"public","name":"orders"},"used":true}},"spaces_made":2,"dropped":[],"ended_backfills":[]}"#;
    let topics =
        Rc::new(Topics { head: serde_json::from_str::<Head>(head).unwrap().into(), ..Topics::default() });
    let remembered = keys::entry(0, Id::try_from("ad5ea964296b2ec9b8e91df52a10ea79".to_owned()).unwrap());
    topics.state.borrow_mut().extend([(ROSTER_KEY.into(), roster.into()), (remembered.into(), vec![0; 8])]);

    let plan = plan(&[trigger("all", ""), trigger("once", "idempotency_key: record.id")].join(","));
    let mut engine = topics.engine(&plan, SizeLimits::MOST);
    create(&mut engine, &[Value::Number("1")], 0, 0);
    topics.commit(cut(&mut engine, 1).unwrap(), &mut engine);
    let ids: Vec<_> = topics.starts.take().iter().map(|start| start["id"].clone()).collect();
    assert_eq!(ids, ["ef37c10c9d7f11ac91e035a3a065c528"]);
}

#[test]
fn expressions_over_whole_rows_leak_no_credential() {
    let whole = "variables: {row: record, diff: data.changed, named: record.api_key}";
    let plan = plan(
        &[trigger("whole", whole), trigger("failing", "condition: '$number(record.*[2]) > 0'")].join(","),
    );
    let mut engine = Engine::detached(plan);
    let columns = ["id", "api_key", "password"].map(String::from).to_vec();
    let change = Change {
        table: &Rc::new(Table { name: TableName::new("public", "orders"), columns, key: vec![0] }),
        action: Action::Create,
        old: None,
        new: Some(&[Value::Number("1"), Value::Text("asked for"), Value::Text("hunter2")]),
        position: &0,
        transaction: &Transaction::default(),
        defect: None,
    };
    engine.change(&change).unwrap();
    let commit = cut(&mut engine, 1).unwrap();
    let start: Json = serde_json::from_slice(commit.messages().next().unwrap().1).unwrap();
    let variables =
        json!({"row": {"id": 1}, "diff": {"id": {"oldVal": null, "newVal": 1}}, "named": "asked for"});
    assert_eq!(start["data"]["variables"], variables);
    assert!(!String::from_utf8_lossy(commit.dead_letters[0].1.as_ref().unwrap()).contains("hunter2"));
}

#[test]
fn an_old_dead_letter_starts_once_despite_a_later_window_and_a_new_state() {
    let keyed = "idempotency_key: record.id, dedupe_for: 10s";
    let mut broken = Engine::detached(plan(&trigger("window", &format!("{keyed}, condition: $error('no')"))));
    create(&mut broken, &[Value::Number("1")], 0, 0);
    let letter = cut(&mut broken, 1).unwrap().dead_letters.remove(0).1.unwrap();

    let mut engine = Engine::detached(plan(&trigger("window", keyed)));
    create(&mut engine, &[Value::Number("1")], 1, 100 * SECOND);
    for offset in 0..2 {
        engine
            .carry_out(Task::Retry(serde_json::from_slice(&letter).unwrap()), String::new(), offset)
            .unwrap();
    }
    create(&mut engine, &[Value::Number("1")], 2, 101 * SECOND);
    let commit = cut(&mut engine, 3).unwrap();
    assert_eq!((commit.starts.len(), commit.head.dead_letters), (2, 0));
}

#[test]
fn no_checkpoint_passes_a_row_of_an_open_batch() {
    let (plan, topics) = (plan(&trigger("many", "batch: {max_rows: 3}")), Rc::<Topics>::default());
    for id in 0..10 {
        // Every other row is the last before a crash.
        let mut engine = topics.engine(&plan, SizeLimits::MOST);
        for position in [2 * id, 2 * id + 1] {
            create(&mut engine, &[Value::Number(&position.to_string())], position, SECOND);
        }
        topics.commit(cut(&mut engine, 2 * id + 2).unwrap(), &mut engine);
    }
    let starts = topics.starts.borrow();
    let rows = starts.iter().flat_map(|start| start["data"]["rows"].as_array().unwrap());
    assert_eq!(rows.map(|row| row["key"]["id"].as_u64().unwrap()).collect::<Vec<_>>(), Vec::from_iter(0..20));
}
