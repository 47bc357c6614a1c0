//! Contenders reading the same backlog: each run has a slot of its own, made before the backlog is
//! written, and the contenders take turns, so that a drifting machine favours none.

use std::rc::Rc;

use crate::{
    backlog::Backlog,
    bench::Bench,
    ceilings,
    debezium::{Delivery, Worker},
    installation::Setup,
    report::{Figures, Row},
};

pub const ROWCALL: &str = "rowcall";
pub const RECVLOGICAL: &str = "pg_recvlogical";
pub const BARE: &str = "bare reader";

pub enum Contender {
    Rowcall(&'static str, Setup),
    Debezium(Delivery),
    Recvlogical,
    Bare,
}

type Run<'a> = Box<dyn Fn() -> Figures + 'a>;

/// Repeated runs begin with a round that is not counted, in which the JVMs compile their code.
pub fn rounds(runs: usize) -> usize {
    runs + usize::from(runs > 1)
}

/// Only rowcall reads backlogs beyond the first.
pub fn race(bench: &Bench, backlogs: &[Backlog], contenders: &[Contender], runs: usize) -> Vec<Row> {
    let entries: Vec<_> =
        contenders.iter().map(|contender| contender.enter(bench, backlogs, rounds(runs))).collect();
    write(backlogs);
    let mut rows: Vec<_> = contenders.iter().map(|contender| Row::new(contender.label())).collect();
    take_turns(&mut rows, runs, |contender, round| entries[contender][round]());
    rows
}

/// Fills a row for each contender from `run`, which is given the contender's index and the round's.
pub fn take_turns(rows: &mut [Row], runs: usize, run: impl Fn(usize, usize) -> Figures) {
    for round in 0..rounds(runs) {
        for (contender, row) in rows.iter_mut().enumerate() {
            let figures = run(contender, round);
            if round + runs >= rounds(runs) {
                row.add(figures);
            }
        }
    }
}

/// Writes the backlogs through to the disk, so that the kernel does not do so during a run.
pub fn write(backlogs: &[Backlog]) {
    backlogs.iter().for_each(Backlog::write);
    nix::unistd::sync();
}

impl Contender {
    fn label(&self) -> &'static str {
        match self {
            Self::Rowcall(label, _) => label,
            Self::Debezium(delivery) => delivery.label(),
            Self::Recvlogical => RECVLOGICAL,
            Self::Bare => BARE,
        }
    }

    fn enter<'a>(&'a self, bench: &'a Bench, backlogs: &'a [Backlog], runs: usize) -> Vec<Run<'a>> {
        let backlog = &backlogs[0];
        let from_slots = |read: Rc<dyn Fn(&str) -> Figures + 'a>| {
            let slots = (0..runs).map(|_| (backlog.new_slot(), read.clone()));
            slots.map(|(slot, read)| Box::new(move || read(&slot)) as Run).collect()
        };
        match self {
            Self::Rowcall(_, setup) => {
                let installations = (0..runs).map(|_| setup.install(bench, backlogs));
                installations
                    .map(|rowcall| Box::new(move || setup.drain(bench, backlogs, &rowcall)) as Run)
                    .collect()
            }
            Self::Debezium(delivery) => {
                let worker = Worker::start(bench, *delivery);
                from_slots(Rc::new(move |slot| worker.drain(bench, backlog, slot)))
            }
            Self::Recvlogical => from_slots(Rc::new(move |slot| ceilings::recvlogical(bench, backlog, slot))),
            Self::Bare => from_slots(Rc::new(move |slot| ceilings::bare(bench, backlog, slot))),
        }
    }
}
