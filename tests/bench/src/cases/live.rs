//! A contender that has caught up.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rowcall_harness::{PATIENCE, Process, Reader};

use crate::{
    backlog::{Backlog, Shape},
    bench::Bench,
    debezium::{self, Delivery, FOR_LATENCY, Worker},
    drain::{Gate, row_id},
    installation::Setup,
    race::ROWCALL,
    report::{Bound::AtMost, Figures, Report, Row},
    usage::{CORE, PEAK, Usage, own_mib, peak_mib},
};

pub const P99: &str = "p99 ms";

/// Enough that one slow commit does not hold up the next.
const WRITERS: usize = 4;
const WARM_UP_PERIODS: usize = 3;

pub fn latency(bench: &Bench) -> Report {
    let warm_up = || Backlog::new(bench, Shape::standard(), bench.rows(100_000));
    let peers = Delivery::chosen(bench).map(|delivery| {
        let (backlog, worker) = (warm_up(), Worker::start(bench, delivery));
        let (slot, mut gate) = (backlog.new_slot(), Gate::new(bench));
        let topic = debezium::create_topic(bench, &slot);
        worker.connect(bench, &backlog, &slot, FOR_LATENCY);
        gate.wait(bench, &worker.process);
        let row = steady(bench, &backlog, &worker.process, &topic, delivery.label());
        drop(worker);
        row
    });
    let mut rows: Vec<_> = peers.collect();
    let backlogs = [warm_up()];
    let rowcall = Setup::every().install(bench, &backlogs);
    rows.push(steady(bench, &backlogs[0], &rowcall.start(), &rowcall.starts_topic(), ROWCALL));

    let mut report = Report::of(rows);
    // One stall of the peer decides its p99 for a period, and would flatter rowcall.
    report.compare_with_least(ROWCALL, P99, Delivery::ExactlyOnce.label(), AtMost(0.5));
    report.limit(ROWCALL, P99, AtMost(25.0));
    report
}

/// The backlog and some periods that are not counted let the JVMs, the broker's too, compile their code.
fn steady(bench: &Bench, backlog: &Backlog, contender: &Process, topic: &str, label: &str) -> Row {
    let mut reader = bench.kafka.reader(topic);
    backlog.write();
    for _ in 0..backlog.changes() {
        reader.poll(PATIENCE).expect("a record of the backlog");
    }
    let commits = bench.seconds(10).as_millis() as usize;
    let mut row = Row::new(label);
    for period in 0..WARM_UP_PERIODS + bench.runs() {
        let first = backlog.ids.end() + 1 + (period * commits) as u64;
        let start = Usage::now(bench, contender.pid());
        let delays = delays(backlog, &mut reader, first, commits);
        let core = Usage::now(bench, contender.pid()).percent_of_core(start);
        let percentile = |percent: usize| delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
        if period >= WARM_UP_PERIODS {
            let spread = [("p50 ms", percentile(50)), (P99, percentile(99)), ("max ms", percentile(100))];
            row.add(Figures([&spread[..], &[(CORE, core)]].concat()));
        }
    }
    assert!(reader.read_to_end().is_empty(), "{label} published too much");
    row
}

/// Inserts a row each millisecond. Each delay runs from just before its insert is sent. Sorted.
fn delays(backlog: &Backlog, reader: &mut Reader, first: u64, commits: usize) -> Vec<Duration> {
    let begin = Instant::now() + Duration::from_millis(100);
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| scope.spawn(move || write(backlog, begin, first, writer, commits)))
            .collect();
        let mut arrived = vec![None; commits];
        for _ in 0..commits {
            let id = row_id(&reader.poll(PATIENCE).expect("a record for each commit"));
            assert!(arrived[(id - first) as usize].replace(Instant::now()).is_none(), "row {id} came twice");
        }
        let sent = writers.into_iter().flat_map(|writer| writer.join().expect("a writer"));
        let mut delays: Vec<_> = sent.map(|(index, sent)| arrived[index].expect("each row") - sent).collect();
        delays.sort();
        delays
    })
}

/// One writer's share of the commits, and when each was sent.
fn write(
    backlog: &Backlog,
    begin: Instant,
    first: u64,
    writer: usize,
    commits: usize,
) -> Vec<(usize, Instant)> {
    let mut client = backlog.database.client();
    client.batch_execute("set plan_cache_mode = force_generic_plan").expect("a setting");
    let insert = client.prepare(&backlog.shape.insert("orders0")).expect("a statement");
    let commit = |index: usize| {
        sleep((begin + Duration::from_millis(index as u64)).saturating_duration_since(Instant::now()));
        let (id, sent) = ((first + index as u64).cast_signed(), Instant::now());
        client.execute(&insert, &[&id, &id]).expect("an insert");
        (index, sent)
    };
    (writer..commits).step_by(WRITERS).map(commit).collect()
}

pub fn idle(bench: &Bench) -> Report {
    let backlogs = [Backlog::new(bench, Shape::standard(), 100)];
    let rowcall = Setup::every().install(bench, &backlogs);
    let running = rowcall.start();
    backlogs[0].write();
    bench.kafka.wait_for(&rowcall.starts_topic(), backlogs[0].changes() as usize);
    let mut row = Row::new(ROWCALL);
    for _ in 0..bench.runs() {
        let start = Usage::now(bench, running.pid());
        sleep(bench.seconds(10));
        let core = Usage::now(bench, running.pid()).percent_of_core(start);
        let [peak, own] = [peak_mib, own_mib].map(|mib| mib(running.pid()).expect("a live rowcall"));
        row.add(Figures(vec![(CORE, core), (PEAK, peak), ("MiB without code", own)]));
    }
    let mut report = Report::of(vec![row]);
    report.limit(ROWCALL, CORE, AtMost(1.0));
    report.limit(ROWCALL, PEAK, AtMost(25.0));
    report
}
