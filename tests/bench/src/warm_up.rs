//! Work for a new broker, so that its JVM has compiled what a broker in service has.
//!
//! A compiler at work takes a good part of one core, which the fastest contender would miss the most.

use std::time::{Duration, Instant};

use rowcall_harness::{
    Kafka, PATIENCE,
    rdkafka::{
        message::{Header, OwnedHeaders},
        producer::{BaseProducer, BaseRecord, Producer},
    },
    unique,
};

/// They take turns, since one would have to wait for its last transaction's markers.
const PRODUCERS: usize = 8;

/// Commits transactions of a few records and of many, while a consumer reads them.
pub fn broker(kafka: &Kafka, period: Duration) {
    let topic = unique("warm_up_");
    kafka.create_topic(&topic, 1, &[]);
    let producers = (0..PRODUCERS).map(|number| {
        let mut config = kafka.client_config();
        config.set("transactional.id", format!("{topic}.{number}")).set("compression.type", "lz4");
        let producer: BaseProducer = config.set("linger.ms", "1").create().expect("a producer");
        producer.init_transactions(PATIENCE).expect("a transactional id");
        producer
    });
    let (producers, mut reader) = (producers.collect::<Vec<_>>(), kafka.reader(&topic));
    let began = Instant::now();
    for (number, producer) in producers.iter().cycle().enumerate().take_while(|_| began.elapsed() < period) {
        let records = if number % 10 == 0 { 1000 } else { 2 };
        producer.begin_transaction().expect("a transaction");
        for record in 0..records {
            let key = format!("{number}/{record}");
            let headers = OwnedHeaders::new().insert(Header { key: "key", value: Some(&key) });
            let value = format!("{key:>100}").repeat(9);
            producer.send(BaseRecord::to(&topic).key(&key).payload(&value).headers(headers)).expect("room");
        }
        // The commit's own flush would sleep in steps of 100 ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::ZERO);
            std::thread::sleep(Duration::from_micros(100));
        }
        producer.commit_transaction(PATIENCE).expect("a commit");
        (0..records).for_each(|_| drop(reader.poll(PATIENCE).expect("a record")));
    }
    kafka.delete_topic(&topic);
}
