//! Failovers, and everything that must stop a source rather than be passed over.

use std::os::unix::fs::FileExt;

use rowcall_change::{Error, GapKind};
use rowcall_harness::{Flavour, Mysql, MysqlDatabase, Signal, eventually};
use rowcall_poll::Standpoint;

use crate::support::{Subject, assert_gap, block_on, lines, numbers};

on_both!(
    a_promoted_replica_carries_on_and_no_other_server_does,
    a_failover_that_loses_transactions_goes_on_from_where_the_logs_part,
    accepting_a_replica_that_only_lags_starts_nothing_again,
    polling_follows_a_replica_that_has_caught_up_and_no_look_alike,
    a_purged_damaged_or_restored_log_is_a_gap,
    a_statement_stops_the_source_only_if_it_writes_to_a_watched_table,
    xa_on_a_watched_table_stops_the_source_and_fires_nothing,
);

const PLAIN: &str = "create table t (id int primary key); create table u (id int)";

fn newest_file(db: &MysqlDatabase) -> String {
    db.column("show binary logs").pop().unwrap()
}

/// MariaDB keeps a file until its transactions are on disk, and both while a dump is reading it.
fn purge(db: &MysqlDatabase) {
    db.execute("flush local binary logs");
    eventually("the old logs to go", || {
        db.execute(&format!("flush local engine logs; purge binary logs to '{}'", newest_file(db)));
        db.column("show binary logs").len() == 1
    });
}

/// Waits for the server's clock to reach its next second, by which MariaDB tells transactions apart.
fn tick(db: &MysqlDatabase) {
    let then = db.value("select now()");
    eventually("the next second", || db.value("select now()") != then);
}

fn servers(flavour: Flavour) -> [Mysql; 2] {
    std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| Mysql::builder(flavour).start())).map(|server| server.join().unwrap())
    })
}

fn a_promoted_replica_carries_on_and_no_other_server_does(flavour: Flavour) {
    let [primary, replica] = servers(flavour);
    let mut subject = Subject::new(&primary, PLAIN);
    let mut replay = subject.clone();
    subject.db.execute(&format!("insert into t select n from {}", numbers(5)));
    let mut changes = subject.read_only(2);
    tick(&subject.db);
    // The replica's files and times are its own.
    replica.existing_database("mysql").execute("flush local binary logs");
    replica.follow(&primary);
    replica.promote_after(&primary);

    let mut moved = subject.on(&replica);
    assert_eq!(moved.inspect().unwrap().identity, subject.inspect().unwrap().identity);
    moved.db.execute("insert into t values (6)");
    changes.extend(moved.drain());
    let ids = |changes: &[crate::support::Seen]| {
        changes.iter().map(|seen| seen.position.clone()).collect::<Vec<_>>()
    };
    assert_eq!(changes.len(), 6);
    assert_eq!(ids(&changes[..5]), ids(&replay.drain()));

    // The old primary lacks what was read from the new one, and the new one what the old took later.
    assert_gap(moved.on(&primary).verify(), GapKind::Foreign, "lacks transactions");
    subject.drain();
    assert_gap(subject.on(&replica).try_drain(), GapKind::Foreign, "");

    let stranger = Mysql::shared(flavour);
    stranger.existing_database("mysql").execute(&format!("create database {}", subject.db.name()));
    assert_gap(subject.on(stranger).verify(), GapKind::Foreign, "a `name` of its own");
}

fn a_failover_that_loses_transactions_goes_on_from_where_the_logs_part(flavour: Flavour) {
    let [primary, replica] = servers(flavour);
    let mut subject = Subject::new(&primary, PLAIN);
    assert_eq!(subject.after("insert into t values (1)"), ["create t 1"]);
    replica.follow(&primary);
    replica.promote_after(&primary);
    assert_eq!(subject.after("insert into t values (2)"), ["create t 2"]);

    let mut moved = subject.on(&replica);
    moved.db.execute("insert into t values (3)");
    moved.accept(GapKind::Foreign);
    assert_eq!(lines(&moved.drain()), ["create t 3"]);

    if flavour == Flavour::Mysql {
        // What was lost is recovered from the old primary, and has started already.
        replica.follow(&primary);
        replica.promote_after(&primary);
        assert_eq!(moved.db.column("select id from t order by id"), ["1", "2", "3"]);
        assert_eq!(moved.after("insert into t values (4)"), ["create t 4"]);
    }
}

fn accepting_a_replica_that_only_lags_starts_nothing_again(flavour: Flavour) {
    let [primary, replica] = servers(flavour);
    let mut subject = Subject::new(&primary, PLAIN);
    assert_eq!(subject.after("insert into t values (1)"), ["create t 1"]);
    let catch_up = || {
        replica.follow(&primary);
        replica.promote_after(&primary);
    };
    catch_up();
    subject.db.execute("truncate t; insert into t values (2)");
    let before_the_last_writer = subject.drain().len();
    if flavour == Flavour::Mariadb {
        subject.db.execute("set global server_id = 7");
    }
    subject.db.execute("insert into t values (3); insert into t values (4), (5), (6)");
    let mut inside = subject.clone();
    assert_eq!((before_the_last_writer, inside.read_only(2).len(), subject.read_only(4).len()), (2, 2, 4));

    let (mut inside, mut after) = (inside.on(&replica), subject.on(&replica));
    inside.accept(GapKind::Foreign);
    after.accept(GapKind::Foreign);
    inside.verify().unwrap();
    subject.db.execute("insert into t values (7)");
    catch_up();
    assert_eq!(lines(&inside.drain()), ["create t 5", "create t 6", "create t 7"]);
    assert_eq!(lines(&after.drain()), ["create t 7"]);
}

#[test]
fn mariadb_logs_part_after_the_last_transaction_of_any_writer() {
    let [primary, replica] = servers(Flavour::Mariadb);
    let mut subject = Subject::new(&primary, PLAIN);
    let write = |server: u32, id: u32| format!("set server_id = {server}; insert into t values ({id});");
    assert_eq!(subject.after(&(write(2, 1) + &write(1, 2))).len(), 2);
    replica.follow(&primary);
    replica.promote_after(&primary);
    // The replica lacks the last of a writer that it knows, or all of one that it does not.
    let readers = [(2, 10), (3, 20)].map(|(server, id)| {
        // Reading stops inside the second, so the first is the checkpoint's newest whole transaction.
        subject.db.execute(&(write(server, id) + &write(server, id + 1)));
        assert_eq!(subject.read_only(2).len(), 2);
        subject.on(&replica)
    });
    readers[0].db.execute("insert into t values (5)");
    for mut moved in readers {
        moved.accept(GapKind::Foreign);
        assert_eq!(lines(&moved.drain()), ["create t 5"]);
    }
}

#[test]
fn mariadb_repeats_are_still_expected_after_a_second_gap() {
    let [primary, replica] = servers(Flavour::Mariadb);
    let mut subject = Subject::new(&primary, PLAIN);
    let catch_up = || {
        replica.follow(&primary);
        replica.promote_after(&primary);
    };
    catch_up();
    assert_eq!(subject.after("insert into t values (1); insert into t values (2)").len(), 2);

    let mut moved = subject.on(&replica);
    moved.accept(GapKind::Foreign);
    moved.db.execute("set gtid_domain_id = 1, binlog_format = statement; insert into t values (3)");
    subject.db.execute("insert into t values (4)");
    catch_up();
    assert_gap(moved.try_drain(), GapKind::Unreadable, "binlog_format");
    moved.accept(GapKind::Unreadable);
    assert_eq!(lines(&moved.drain()), ["create t 4"]);
}

#[test]
fn mariadb_ids_that_are_handed_out_again_after_a_gap_are_no_repeats() {
    let [primary, replica] = servers(Flavour::Mariadb);
    let mut subject = Subject::new(&primary, PLAIN);
    assert_eq!(
        subject.after("set timestamp = unix_timestamp() + 86400; insert into t values (1)"),
        ["create t 1"]
    );
    replica.follow(&primary);
    replica.promote_after(&primary);
    let mut sooner = subject.clone();
    subject.db.execute("insert into t values (2), (3); insert into t values (4), (5)");
    assert_eq!((sooner.read_only(1).len(), subject.read_only(3).len()), (1, 3));

    let mut moved = [sooner.on(&replica), subject.on(&replica)];
    moved.iter_mut().for_each(|moved| moved.accept(GapKind::Foreign));
    tick(&subject.db);
    // As if the primary had been restored, and the replica followed it.
    let id = primary.port();
    moved[0].db.execute(&format!("set server_id = {id}; insert into t values (6); insert into t values (7)"));
    for moved in &mut moved {
        assert_eq!(lines(&moved.drain()), ["create t 6", "create t 7"]);
    }
}

fn polling_follows_a_replica_that_has_caught_up_and_no_look_alike(flavour: Flavour) {
    let [primary, replica] = servers(flavour);
    let subject = Subject::new(&primary, PLAIN);
    let standpoint = |server: &Mysql| {
        let database = rowcall_mysql::database(subject.on(server).settings).unwrap();
        block_on(async { database.connect().await?.standpoint().await }).unwrap()
    };
    let database = rowcall_mysql::database(subject.settings.clone()).unwrap();
    let continues = |earlier: &Standpoint, now: Standpoint| {
        assert_eq!(earlier.database, now.database);
        block_on(async { database.connect().await.unwrap().continues(earlier, &now) })
    };
    let first = standpoint(&primary);
    replica.follow(&primary);
    replica.promote_after(&primary);
    assert!(continues(&first, standpoint(&replica)));
    subject.db.execute("insert into t values (1)");
    assert!(
        continues(&first, standpoint(&primary)) && !continues(&standpoint(&primary), standpoint(&replica))
    );
    if flavour == Flavour::Mariadb {
        assert!(continues(&first, Standpoint { server: "a new container".into(), ..standpoint(&primary) }));
    }

    // The same server id, database and tables, and more transactions.
    tick(&subject.db);
    let name = subject.db.name();
    let staging = if flavour == Flavour::Mysql {
        Mysql::shared(flavour)
    } else {
        &Mysql::builder(flavour).option(&format!("--server-id={}", primary.port())).start()
    };
    staging.existing_database("mysql").execute(&format!(
        "create database {name}; use {name}; create table fence (word text); {PLAIN}; {}",
        "insert into u values (1);".repeat(20)
    ));
    assert!(!continues(&first, standpoint(staging)));
}

fn a_purged_damaged_or_restored_log_is_a_gap(flavour: Flavour) {
    let server = Mysql::builder(flavour).start();
    let mut subject = Subject::new(&server, PLAIN);
    let mut stale = subject.clone();

    // A reader of quiet tables moves on with the others' traffic, so a purge behind it does no harm.
    subject.db.execute("insert into u values (1)");
    subject.read(false, |subject| subject.checkpoint != stale.checkpoint).unwrap();
    purge(&subject.db);
    assert_eq!(subject.after("insert into t values (1)"), ["create t 1"]);

    assert_gap(stale.try_drain(), GapKind::Lost, "purged");
    stale.accept(GapKind::Lost);
    assert_eq!(lines(&stale.drain()), ["create t 1"]);

    // Rows whose columns the log does not name.
    subject.db.execute(
        "set global binlog_row_metadata = minimal; insert into t values (2); insert into t values (3);
         set global binlog_row_metadata = full; insert into t values (4)",
    );
    assert_gap(subject.try_drain(), GapKind::Unreadable, "binlog_row_metadata");
    subject.accept(GapKind::Unreadable);
    assert_eq!(lines(&subject.drain()), ["create t 4"]);

    // One bit of a row flips on the server's disk.
    subject.db.execute("insert into t values (5); insert into t values (0x6b636972)");
    let path = server.data_directory().join(newest_file(&subject.db));
    subject.db.execute("flush local binary logs");
    let at = std::fs::read(&path).unwrap().windows(4).position(|bytes| bytes == b"rick").unwrap();
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"s", at as u64).unwrap();
    let mut attempts = std::iter::repeat_with(|| subject.try_drain());
    assert_gap(
        attempts.find(|outcome| !matches!(outcome, Err(Error::Unavailable(_)))).unwrap(),
        GapKind::Unreadable,
        "damaged",
    );
    assert_eq!(lines(&subject.changes), ["create t 5"]);

    // A restored server hands out the same ids again, for other transactions.
    tick(&subject.db);
    let reset = if flavour == Flavour::Mariadb { "master" } else { "binary logs and gtids" };
    server.stop(Signal::SIGKILL);
    server.start_again();
    if subject.db.client().query(&format!("reset {reset}")).is_err() {
        subject.db.execute("reset master");
    }
    assert_gap(subject.verify(), GapKind::Foreign, "lacks transactions");
    subject.db.execute(&"insert into u values (2);".repeat(40));
    assert_gap(subject.verify(), GapKind::Foreign, "has another transaction");
    subject.changes.clear();
    subject.accept(GapKind::Foreign);
    assert_eq!(subject.after("insert into t values (6)"), ["create t 6"]);
}

fn a_statement_stops_the_source_only_if_it_writes_to_a_watched_table(flavour: Flavour) {
    let mut subject = Subject::watching(flavour, PLAIN);
    let harmless =
        "insert into t values (1); set binlog_format = statement; insert into u select count(*) from t";
    assert_eq!(subject.after(harmless), ["create t 1"]);
    subject
        .db
        .execute("insert into t values (2); set binlog_format = statement; update t set id = 3 where id = 2");
    subject.db.execute("insert into t values (4)");
    assert_gap(subject.try_drain(), GapKind::Unreadable, "binlog_format was not ROW");
    assert_gap(subject.try_drain(), GapKind::Unreadable, "binlog_format was not ROW");
    assert_eq!(lines(&subject.changes), ["create t 2"]);
    subject.accept(GapKind::Unreadable);
    assert_eq!(lines(&subject.drain()), ["create t 2", "create t 4"]);

    subject.db.execute("set binlog_format = statement; delete from t");
    assert_gap(subject.try_drain(), GapKind::Unreadable, "binlog_format was not ROW");
}

fn xa_on_a_watched_table_stops_the_source_and_fires_nothing(flavour: Flavour) {
    let mut subject = Subject::watching(flavour, PLAIN);
    let name = subject.db.name().to_owned();
    let xa = |sql, end| {
        format!("xa start '{name}'; {sql}; xa end '{name}'; xa prepare '{name}'; xa {end} '{name}'")
    };
    assert_eq!(
        subject.after(&format!("{}; insert into t values (1)", xa("insert into u values (1)", "commit"))),
        ["create t 1"]
    );
    subject.db.execute(&format!("{}; insert into t values (3)", xa("insert into t values (2)", "rollback")));
    assert_gap(subject.try_drain(), GapKind::Unreadable, "through XA");
    subject.accept(GapKind::Unreadable);
    assert_eq!(lines(&subject.drain()), ["create t 3"]);
}

#[test]
fn mysql_partial_json_stops_the_source() {
    let mut subject = Subject::watching(
        Flavour::Mysql,
        "create table t (id int primary key, j json); insert into t values (1, json_object('a', 1, 'b', repeat('x', 200)))",
    );
    subject.db.execute("set binlog_row_value_options = partial_json; update t set j = json_set(j, '$.a', 2)");
    assert_gap(subject.try_drain(), GapKind::Unreadable, "PARTIAL_JSON");
    assert!(subject.changes.is_empty());
}

#[test]
fn mysql_transaction_that_fills_a_hole_arrives() {
    let mut subject = Subject::watching(Flavour::Mysql, PLAIN);
    let origin = subject.db.value("select uuid()");
    let write = |id: u32| format!("set gtid_next = '{origin}:{id}'; insert into t values ({id});");
    assert_eq!(subject.after(&[write(7), write(9)].concat()), ["create t 7", "create t 9"]);
    assert_eq!(subject.after(&write(8)), ["create t 8"]);
}
