//! The ways in which Kafka transactions and topics go wrong.

use std::{collections::BTreeSet, fs::File, time::Duration};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    producer::{BaseProducer, BaseRecord, Producer},
};
use rowcall_harness::{PATIENCE, Postgres, Signal, eventually, unique, within};
use serde_json::{Value, json};

use crate::{exactly_once::under_steady_writes, shop::*};

/// Long enough for a test to act between a request and its reply.
const SLOW: Duration = Duration::from_millis(700);

/// What a Java consumer with default settings finds in a topic of one partition.
pub fn uncommitted(topic: &str) -> Vec<Value> {
    let mut config = kafka().client_config();
    config.set("group.id", "e2e").set("enable.auto.commit", "false").set("fetch.wait.max.ms", "10");
    config.set("isolation.level", "read_uncommitted").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.create().unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, 0, Offset::Offset(0)).unwrap();
    consumer.assign(&assignment).unwrap();
    let next = || match consumer.poll(PATIENCE).unwrap() {
        Err(KafkaError::PartitionEOF(_)) => None,
        message => Some(serde_json::from_slice(message.unwrap().payload().unwrap()).unwrap()),
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_row_too_large_for_its_topic_loses_its_largest_column_and_blocks_nothing() {
    let small = unique("small-");
    kafka().create_topic(&small, 1, &[]);
    let shop = Shop::new(&[
        CREATED,
        &format!("tight: {{table: orders, actions: create, workflow: w, topic: {small}}}"),
    ]);
    let running = shop.run();
    shop.sql("insert into orders (id, note) select 1, string_agg(md5(n::text), '') from generate_series(1, 160000) n");
    shop.sql("insert into orders (id, note) values (2, 'short')");
    assert_eq!(
        text(&shop.expect(&["created 1", "created 2"])[0]["data"]["newData"]["note"]).len(),
        5_120_000
    );

    let [cut, whole] = &kafka().read(&small)[..] else { panic!("not two starts") };
    assert_eq!(cut.json()["data"]["omitted"], json!(["note"]));
    assert_eq!(cut.json()["data"]["newData"], json!({"id": 1, "status": "DRAFT", "total": null}));
    assert_eq!(whole.json()["data"]["newData"]["note"], "short");
    running.wait_for_metric("rowcall_oversized_starts_total", &[("trigger", "tight")], 1.0);
}

#[test]
fn a_transaction_that_times_out_is_made_again_with_the_same_id() {
    let line = Line::take();
    let shop = Shop::behind(&line, Postgres::shared(), "transaction.timeout.ms: 5000", &[CREATED]);
    let _running = shop.run();
    let topic = shop.rowcall.starts_topic();
    // The commit may get through before the line is stalled.
    let mut order = 0;
    eventually("a transaction to be caught open", || {
        order += 1;
        line.delay(SLOW);
        shop.sql(&format!("insert into orders values ({order})"));
        eventually("the start to be written", || uncommitted(&topic).len() >= order);
        line.stall();
        // Reading ends when the broker has ended the transaction.
        let is_aborted = kafka().read(&topic).len() < order;
        line.delay(Duration::ZERO);
        line.heal();
        is_aborted
    });

    let starts = shop.starts();
    assert_eq!(labels(&starts), (1..=order).map(|order| format!("created {order}")).collect::<Vec<_>>());
    assert_eq!(
        uncommitted(&topic)[order - 1..=order],
        [starts[order - 1].clone(), starts[order - 1].clone()]
    );
}

#[test]
fn a_commit_whose_reply_is_lost_is_not_sent_again() {
    let line = Line::take();
    let shop = Shop::behind(&line, Postgres::shared(), "transaction.timeout.ms: 10000", &[CREATED]);
    let running = shop.run();
    let mut reader = kafka().reader(&shop.rowcall.starts_topic());
    line.delay(SLOW);
    shop.sql("insert into orders values (1)");
    reader.take(1);
    line.drop_replies();
    // If that reply got through after all, this commit fails in its place.
    shop.sql("insert into fences values ('next')");
    running
        .wait_until("the commit to fail", || running.metric("rowcall_source_errors_total", &[]) > Some(0.0));
    line.delay(Duration::ZERO);
    line.heal();
    shop.sql("insert into orders values (2)");
    shop.expect(&["created 1", "created 2"]);
}

#[test]
fn a_frozen_owner_that_wakes_commits_nothing() {
    let shop = Shop::new(&[UPDATED]);
    let (first, other) = (shop.run(), shop.rowcall.replica(&shop.config(&[UPDATED])));
    let second = under_steady_writes(&shop, || {
        first.wait_until("commits", || first.metric("rowcall_commits_total", &[]) > Some(3.0));
        first.signal(Signal::SIGSTOP);
        let second = other.spawn(&["run"]);
        second.wait_until("commits", || second.metric("rowcall_commits_total", &[]) > Some(3.0));
        first.signal(Signal::SIGCONT);
        first.wait_for_state("erp", "standby");
        second
    });
    let up = [&first, &second].map(|running| running.metric("rowcall_source_up", &[]));
    assert_eq!(up, [Some(0.0), Some(1.0)]);
}

#[test]
fn an_idle_source_holds_no_transaction_open() {
    let shop = Shop::new(&[CREATED]);
    let running = shop.run();
    shop.sql("insert into orders values (1)");
    shop.expect(&["created 1"]);
    running.signal(Signal::SIGSTOP);
    let (topic, producer) = (shop.rowcall.starts_topic(), open_transaction(&shop.rowcall.starts_topic()));
    producer.commit_transaction(PATIENCE).unwrap();
    // One that was open would hide the later record until its timeout of a minute.
    let mut reader = kafka().reader(&topic);
    let later = || reader.poll(Duration::from_millis(100)).filter(|record| record.key == b"stranger");
    assert!(within(Duration::from_secs(40), later).is_some());
}

#[test]
fn a_new_owner_fences_both_of_the_last_one_s_producers() {
    let shop = Shop::new(&[CREATED]);
    shop.rowcall.call(&["setup", "--apply"]).success();
    let id = |turn| format!("rowcall.{}.erp.{turn}", shop.rowcall.name());
    let former = [1, 2].map(|turn| open_transaction_as(&id(turn), &shop.rowcall.starts_topic()));
    let _running = shop.run();
    for producer in former {
        assert!(producer.commit_transaction(PATIENCE).is_err());
    }
    shop.sql("insert into orders values (1)");
    shop.expect(&["created 1"]);
}

#[test]
fn an_owner_that_loses_either_producer_fences_anew() {
    let shop = Shop::new(&[CREATED]);
    let _running = shop.run();
    for turn in [2, 1] {
        let id = format!("rowcall.{}.erp.{turn}", shop.rowcall.name());
        let rival = open_transaction_as(&id, &shop.rowcall.starts_topic());
        for order in [10 * turn, 10 * turn + 1] {
            shop.sql(&format!("insert into orders values ({order})"));
            shop.expect(&[&format!("created {order}")]);
        }
        assert!(rival.commit_transaction(PATIENCE).is_err());
    }
}

fn open_transaction(topic: &str) -> BaseProducer {
    open_transaction_as(&unique(""), topic)
}

fn open_transaction_as(id: &str, topic: &str) -> BaseProducer {
    let mut config = kafka().client_config();
    // Longer than any test waits, so that only fencing can end it.
    config.set("transactional.id", id).set("transaction.timeout.ms", "900000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::to(topic).key("stranger").payload("{}")).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer
}

#[test]
fn state_behind_a_stranger_s_open_transaction_is_waited_for() {
    let shop = Shop::new(&[ONCE]);
    let running = shop.run();
    let stranger = open_transaction(&shop.rowcall.topic("erp.state"));
    shop.sql("insert into orders values (1); update orders set total = 1");
    shop.expect(&["once 1"]);
    stop(running);
    shop.wipe_cache();
    shop.sql("update orders set total = 2");

    let running = shop.rowcall.spawn(&["run"]);
    let is_up = || (running.metric("rowcall_source_up", &[]) == Some(1.0)).then_some(());
    assert_eq!(within(Duration::from_secs(4), is_up), None);
    stranger.abort_transaction(PATIENCE).unwrap();
    shop.expect(&[]);
}

#[test]
fn state_is_read_to_its_end_after_compaction() {
    let shop = Shop::new(&[ONCE]);
    let state = shop.rowcall.topic("erp.state");
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    kafka().create_topic(&state, 1, &eager);
    let running = shop.run();
    shop.sql("insert into orders values (1); update orders set total = 1");
    shop.expect(&["once 1"]);
    let written = kafka().read(&state);
    eventually("compaction", || {
        shop.expect(&[]);
        !kafka().read(&state).starts_with(&written)
    });
    stop(running);
    shop.wipe_cache();
    shop.sql("insert into orders values (2); update orders set total = 2");
    let _running = shop.run();
    shop.expect(&["once 2"]);
}

#[test]
fn keys_land_where_the_java_producer_puts_them() {
    let (shop, twin) = (Shop::new(&[CREATED]), unique("twin-"));
    let topic = shop.rowcall.starts_topic();
    kafka().create_topic(&topic, 7, &[]);
    kafka().create_topic(&twin, 7, &[]);
    let _running = shop.run();
    shop.sql("insert into orders select generate_series(1, 30)");
    let ours = kafka().wait_for(&topic, 30);

    let lines: Vec<_> = ours.iter().map(|record| [&record.key[..], b"\t-\n"].concat()).collect();
    let input = File::open(shop.rowcall.sandbox().write("keys", lines.concat())).unwrap();
    let mut java = kafka().tool("org.apache.kafka.tools.ConsoleProducer");
    java.args(["--bootstrap-server", &kafka().brokers(), "--topic", &twin, "--property", "parse.key=true"]);
    assert!(java.stdin(input).output().unwrap().status.success());
    let places = |records: Vec<rowcall_harness::Record>| -> BTreeSet<_> {
        records.into_iter().map(|record| (record.key, record.partition)).collect()
    };
    assert_eq!(places(ours), places(kafka().wait_for(&twin, 30)));
}

#[test]
fn a_state_topic_that_would_lose_state_is_refused() {
    for (partitions, policy, expected) in [
        (1, "delete", "cleanup.policy"),
        (1, "compact,delete", "cleanup.policy"),
        (2, "compact", "partition"),
    ] {
        let shop = Shop::new(&[CREATED]);
        let state = shop.rowcall.topic("erp.state");
        kafka().create_topic(&state, partitions, &[("cleanup.policy", policy)]);
        for command in ["check", "run"] {
            assert_mentions(&said(shop.rowcall.call(&[command]).exits(2)), &[&state, expected]);
        }
        assert_eq!(shop.slots(), [""; 0]);
    }
}

#[test]
fn a_topic_made_anew_and_smaller_beneath_a_running_source_loses_no_later_start() {
    let topic = unique("fickle-");
    let trigger = format!("t: {{table: orders, actions: create, workflow: w, topic: {topic}}}");
    let shop = Shop::new(&[&trigger]);
    let _running = shop.run();
    shop.sql("insert into orders values (1)");
    shop.expect(&[]);
    kafka().delete_topic(&topic);
    kafka().create_topic(&topic, 1, &[]);
    shop.sql("insert into orders (id, note) select 2, string_agg(md5(n::text), '') from generate_series(1, 99999) n");
    shop.sql("insert into orders values (3)");
    shop.expect(&[]);
    let starts: Vec<_> = kafka().read(&topic).iter().map(|record| record.json()).collect();
    assert_eq!(labels(&starts), ["t 2", "t 3"]);
    assert_eq!(starts[0]["data"]["omitted"], json!(["note"]));
}
