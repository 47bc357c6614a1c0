//! The standard backlog in MySQL's binary log, against Debezium's MySQL connector, and its table polled.
//!
//! Each run's reader fixes its starting point before the backlog is written, and the contenders take turns.

use rowcall_harness::{Flavour, Mysql, MysqlDatabase, Rowcall, unique};

use super::{polling::Polled, throughput::against_debezium};
use crate::{
    backlog::Tally,
    bench::Bench,
    debezium::{Delivery, FOR_THROUGHPUT, Worker},
    drain::{Drain, Gate},
    installation::set_up,
    race::{ROWCALL, rounds, take_turns},
    report::{Figures, Report, Row},
    usage::{CPU, PEAK, RATE, SECONDS},
};

const TABLES: &str = "
    create table orders (
      id bigint primary key, status varchar(16), order_number varchar(32), customer int, region varchar(8),
      dock int, total decimal(12, 2), urgent boolean, reference char(36), note text, created_at timestamp(6), due date
    );
    create table beginnings (id serial);
    create table hundred as with recursive up (n) as (select 0 union all select n + 1 from up where n < 99) select n from up";

const VALUES: &str = "n, 'DRAFT', concat('PO-', n), n div 25 % 500, elt(n % 3 + 1, 'EU', 'US', 'APAC'), n % 40,
    n % 100000 / 100, n % 7 = 0, uuid(), concat('Deliver to gate ', n % 97, ', ask for ', lower(hex(random_bytes(6)))),
    sysdate(6), current_date + interval n % 30 day";

struct Backlog<'a> {
    bench: &'a Bench<'a>,
    server: Mysql,
    db: MysqlDatabase,
    rows: u64,
}

fn server() -> Mysql {
    Mysql::builder(Flavour::Mysql)
        .option("--innodb-redo-log-capacity=1G")
        .option("--innodb-buffer-pool-size=512M")
        .start()
}

pub fn polled(bench: &Bench) -> Report {
    let (server, rows) = (server(), bench.rows(1_000_000));
    let db = server.database();
    db.execute(TABLES);
    let numbers = "select a.n * 10000 + b.n * 100 + c.n + @low n from hundred a, hundred b, hundred c";
    for low in (1..=rows).step_by(100_000) {
        let high = rows.min(low + 99_999);
        db.execute(&format!(
            "set sql_log_bin = 0, @low = {low};
             insert into orders select {VALUES} from ({numbers} where a.n < 10) numbers where n <= {high} order by n"
        ));
    }
    db.execute("rename table orders to orders0; analyze table orders0");
    let url = format!("{}?ssl-mode=disabled", db.url());
    Report::of(Polled { url, rows, execute: &|sql| db.execute(sql), now: "now(6)" }.measure(bench, true))
}

pub fn backlog(bench: &Bench) -> Report {
    let server = server();
    let backlog = Backlog { bench, db: server.database(), server, rows: bench.rows(500_000) };
    backlog.db.execute(TABLES);

    let workers: Vec<_> =
        Delivery::chosen(bench).map(|delivery| (delivery, Worker::start(bench, delivery))).collect();
    let connectors: Vec<_> = workers.iter().map(|(_, worker)| backlog.enter_debezium(worker)).collect();
    let installations: Vec<_> = (0..rounds(bench.runs())).map(|_| backlog.enter_rowcall()).collect();
    backlog.write();

    let mut rows: Vec<_> = workers.iter().map(|(delivery, _)| Row::new(delivery.label())).collect();
    rows.push(Row::new(ROWCALL));
    take_turns(&mut rows, bench.runs(), |contender, round| match workers.get(contender) {
        Some((_, worker)) => backlog.time_debezium(worker, &connectors[contender][round]),
        None => backlog.time_rowcall(&installations[round]),
    });
    against_debezium(Report::of(rows))
}

impl Backlog<'_> {
    /// Half inserts and half updates, 100 rows a transaction.
    fn write(&self) {
        let mut client = self.db.client();
        for low in (1..=self.rows).step_by(100) {
            client.rows(&format!(
                "insert into orders select {VALUES} from (select n + {low} n from hundred) numbers;
                 update orders set status = if(id % 25 = 0, 'RELEASED', 'OPEN') where id between {low} and {low} + 99"
            ));
        }
        nix::unistd::sync();
    }

    fn enter_rowcall(&self) -> Rowcall {
        let config = format!(
            "kafka: {{brokers: '{}'}}\nsources: {{shop: {{url: '{}?ssl-mode=disabled'}}}}\n\
             triggers: {{every: {{table: orders, actions: [create, update], workflow: notify-warehouse}}}}\n",
            self.bench.kafka.brokers(),
            self.db.url()
        );
        let rowcall = Rowcall::new(&self.bench.options.binary, &config);
        set_up(&rowcall);
        rowcall
    }

    /// A connector for each run, which has read the schema and one row, and has been stopped there.
    fn enter_debezium(&self, worker: &Worker) -> Vec<String> {
        let (port, brokers, database) =
            (self.server.port().to_string(), self.bench.kafka.brokers(), self.db.name());
        let names: Vec<_> = (0..rounds(self.bench.runs())).map(|_| unique("shop_")).collect();
        for (number, name) in names.iter().enumerate() {
            let settings = [
                ("connector.class", "io.debezium.connector.mysql.MySqlConnector"),
                ("database.hostname", "127.0.0.1"),
                ("database.port", &port),
                ("database.user", "rowcall"),
                ("database.password", Mysql::PASSWORD),
                ("database.ssl.mode", "disabled"),
                ("driver.allowPublicKeyRetrieval", "true"),
                ("database.server.id", &(number + 1).to_string()),
                ("database.include.list", database),
                ("snapshot.locking.mode", "none"),
                ("include.schema.changes", "false"),
                ("schema.history.internal.kafka.bootstrap.servers", &brokers),
                ("schema.history.internal.kafka.topic", &format!("{name}.history")),
            ];
            for table in ["orders", "beginnings"] {
                self.bench.kafka.create_topic(
                    &format!("{name}.{database}.{table}"),
                    self.bench.options.partitions,
                    &[],
                );
            }
            let mut gate = self.gate();
            worker.configure(name, &[&settings, FOR_THROUGHPUT].concat());
            gate.wait(self.bench, &worker.process);
            self.db.execute("insert into beginnings values ()");
            self.bench.kafka.wait_for(&format!("{name}.{database}.beginnings"), 1);
            worker.call(&format!("PUT /connectors/{name}/stop"), "").expect("the connector to stop");
        }
        // Waits for the last to let go.
        self.gate();
        names
    }

    fn time_rowcall(&self, rowcall: &Rowcall) -> Figures {
        let drain = Drain::new(self.bench, &rowcall.starts_topic()).behind(self.gate());
        let running = rowcall.spawn(&["run"]);
        let figures = self.time(drain, &running);
        assert!(running.terminate().success(), "rowcall failed\n{}", running.log_tail(40));
        figures
    }

    fn time_debezium(&self, worker: &Worker, name: &str) -> Figures {
        let drain = Drain::new(self.bench, &format!("{name}.{}.orders", self.db.name())).behind(self.gate());
        worker.call(&format!("PUT /connectors/{name}/resume"), "").expect("the connector to resume");
        let figures = self.time(drain, &worker.process);
        worker.call(&format!("DELETE /connectors/{name}"), "").expect("the connector to go");
        figures
    }

    fn time(&self, drain: Drain, contender: &rowcall_harness::Process) -> Figures {
        let expected = Tally { records: 2 * self.rows, ids: self.rows * (self.rows + 1) };
        drain.time(contender, expected.records, expected).only(&[RATE, SECONDS, CPU, PEAK])
    }

    /// The server notices that a reader has left only when it next has something to send.
    fn gate(&self) -> Gate {
        let mut client = self.db.client();
        let dumps = "select id from information_schema.processlist where command = 'Binlog Dump GTID'";
        let mut is_streaming = move || !client.rows(dumps).is_empty();
        rowcall_harness::eventually("the last reader to leave", || {
            self.db.execute("create table if not exists beginnings (id serial)");
            !is_streaming()
        });
        Gate::asking(is_streaming)
    }
}
