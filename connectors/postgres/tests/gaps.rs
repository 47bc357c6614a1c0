//! Gaps are found, and what only looks like one is not.

use rowcall_change::{Checkpoint, GapKind, Reach};
use rowcall_harness::{Postgres, eventually};

use crate::{
    stream::ORDERS,
    support::{ALL, Subject, assert_gap, assert_mentions, assert_unavailable, watch},
};

fn on(server: &Postgres) -> Subject {
    Subject::new(server, ORDERS, &[watch("orders", ALL)]).set_up()
}

fn insert(subject: &Subject, id: u32) {
    subject.db.execute(&format!("insert into orders values ({id})"));
}

/// The gap stays until it is accepted, and after that rows flow.
#[track_caller]
fn accept(subject: &Subject, kind: GapKind) -> Vec<String> {
    subject.prepare(Reach::Own).unwrap();
    assert_gap(subject.read().end(), kind);
    subject.begin(Some(kind)).unwrap();
    insert(subject, 99);
    let mut lines = subject.drain_lines();
    assert_eq!(lines.pop().unwrap(), "create orders 99,null");
    lines
}

#[test]
fn a_dropped_slot_is_a_gap_and_so_is_one_made_anew() {
    let subject = on(Postgres::shared());
    let name = subject.slot("slot_name");
    subject.slot("pg_drop_replication_slot(slot_name)");
    assert_gap(subject.verify(), GapKind::Lost);
    insert(&subject, 1);
    subject.db.execute(&format!("select pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    insert(&subject, 2);
    assert_eq!(accept(&subject, GapKind::Overtaken), ["create orders 2,null"]);
}

#[test]
fn a_slot_moved_by_someone_else_is_a_gap_and_reading_goes_on_from_there() {
    let subject = on(Postgres::shared());
    insert(&subject, 1);
    subject.slot("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())");
    insert(&subject, 2);
    assert_gap(subject.verify(), GapKind::Overtaken);
    assert_eq!(accept(&subject, GapKind::Overtaken), ["create orders 2,null"]);
}

#[test]
fn an_invalidated_slot_is_a_gap() {
    let server = Postgres::builder().setting("max_slot_wal_keep_size", "1").start();
    let subject = on(&server);
    let mut id = 0;
    eventually("the slot to be lost", || {
        id += 100;
        insert(&subject, id);
        subject.db.execute("select pg_switch_wal(); checkpoint");
        subject.slot("wal_status") == "lost"
    });
    assert_gap(subject.verify(), GapKind::Lost);
    assert_eq!(accept(&subject, GapKind::Lost), [""; 0]);
}

#[test]
fn a_dropped_publication_is_a_gap_also_when_made_again_and_all_before_it_arrives() {
    let subject = on(Postgres::shared());
    insert(&subject, 1);
    subject.db.execute(&format!("drop publication {}", subject.publication("insert")));
    insert(&subject, 2);
    subject.prepare(Reach::Own).unwrap();
    insert(&subject, 3);
    assert_mentions(subject.inspect().warnings, "was dropped");
    assert_eq!(accept(&subject, GapKind::Unreadable), ["create orders 1,null"]);
    assert_eq!(subject.inspect().warnings, []);
}

#[test]
fn a_publication_that_someone_else_dropped_and_made_again_is_a_gap() {
    let subject = on(Postgres::shared());
    let name = subject.publication("insert");
    subject.db.execute(&format!("drop publication {name}"));
    insert(&subject, 1);
    subject.db.execute(&format!("create publication {name} for table orders with (publish = 'insert')"));
    assert_eq!(accept(&subject, GapKind::Unreadable), [""; 0]);
}

#[test]
fn a_publication_dropped_under_an_idle_reader_is_a_gap() {
    let subject = on(Postgres::shared());
    let reader = subject.read();
    subject.db.execute(&format!("drop publication {}", subject.publication("truncate")));
    assert_gap(reader.end(), GapKind::Unreadable);
}

#[test]
fn another_database_is_foreign_and_its_reader_is_left_alone() {
    let (ours, theirs) = (on(Postgres::shared()), on(Postgres::shared()));
    let (reader, confused) = (theirs.read(), theirs.fork());
    confused.store().progress = ours.store().progress.clone();
    assert_gap(confused.read().end(), GapKind::Foreign);
    assert_eq!(reader.changes(), []);
    reader.stop();
    assert_gap(
        ours.call(async |source| source.verify(&Checkpoint("binlog.7:4".into())).await),
        GapKind::Foreign,
    );
}

#[test]
fn after_a_crash_moves_the_slot_back_nothing_repeats() {
    let server = Postgres::start();
    let subject = on(&server);
    insert(&subject, 1);
    assert_eq!(subject.drain().len(), 1);
    server.stop_immediate();
    assert_unavailable(subject.verify(), "cannot connect");
    server.start_again();
    insert(&subject, 2);
    assert_eq!(subject.drain_lines(), ["create orders 2,null"]);
}

#[test]
fn a_backup_from_before_the_checkpoint_is_foreign() {
    let server = Postgres::start();
    let subject = on(&server);
    let copy = server.restored_copy();
    for id in 1..4 {
        subject.db.execute("select pg_switch_wal()");
        insert(&subject, id);
    }
    subject.drain();
    assert_eq!(accept(&subject.on(&copy), GapKind::Foreign), [""; 0]);
}

#[test]
fn a_promoted_standby_without_the_slot_is_lost_or_if_it_was_behind_foreign() {
    let primary = Postgres::start();
    let subject = on(&primary);
    let standby = primary.standby("standby", &[]);
    let (early, promoted) = (subject.fork().on(&standby), subject.on(&standby));
    assert_unavailable(promoted.verify(), "standby");
    standby.catch_up_with(&primary);
    standby.promote();
    assert_gap(early.verify(), GapKind::Lost);

    // The same LSNs now name other changes on the two servers.
    insert(&subject, 1);
    subject.drain();
    promoted.db.execute("insert into orders select generate_series(100, 1000)");
    assert_eq!(accept(&promoted, GapKind::Foreign), [""; 0]);
    assert_gap(subject.verify(), GapKind::Foreign);
}

#[test]
fn a_failover_to_a_standby_with_a_synchronised_slot_loses_and_repeats_nothing() {
    let primary = Postgres::builder().version(18).start();
    let standby = primary.standby("standby", &[("hot_standby_feedback", "on")]);
    let direct = on(&primary);
    let (subject, follower) = (
        direct.at(direct.db.url_through(&format!("{},{}", standby.address(), primary.address()))),
        direct.on(&standby),
    );
    standby.catch_up_with(&primary);
    // Until it has caught up, the copy lasts only as long as the session that makes it.
    let mut synchroniser = follower.db.client();
    eventually("the slot to be synchronised", || {
        direct.db.execute("select pg_log_standby_snapshot()");
        direct.slot("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())");
        standby.catch_up_with(&primary);
        let _ = synchroniser.batch_execute("select pg_sync_replication_slots()");
        follower.db.value("select count(*) from pg_replication_slots where synced and not temporary") == "1"
    });
    direct.begin(None).unwrap();
    direct.db.execute("insert into orders values (1), (2)");
    insert(&direct, 3);
    assert_eq!(subject.read_only(1)[0].line(), "create orders 1,null");
    let identity = subject.inspect().identity;

    primary.stop_fast();
    standby.promote();
    let mut subject = subject;
    subject.db = follower.db;
    insert(&subject, 4);
    assert_eq!(
        subject.drain_lines(),
        ["create orders 2,null", "create orders 3,null", "create orders 4,null"]
    );
    assert_eq!(subject.inspect().identity, identity);
    assert_mentions(subject.checkpoint().0.replace('"', ""), "timeline:2");
    subject.verify().unwrap();
}
