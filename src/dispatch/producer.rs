//! One librdkafka producer, given records through its C interface.
//!
//! The rdkafka crate's `send` looks the topic up by name, reads the clock and copies the value, for
//! every record. Here a topic is looked up once, and a value that lies in a shared buffer stays there.

#![expect(unsafe_code, reason = "the crate wraps neither topic handles nor a flush that is woken")]

use std::{
    ffi::{CStr, CString, c_int, c_void},
    ops::Range,
    ptr::{self, NonNull},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use rdkafka::{
    ClientConfig,
    bindings::*,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    producer::{Producer as _, ThreadedProducer},
};
use rowcall_change::Result;

use super::{Cluster, cluster::Complaints};

/// As a record's time, it has librdkafka read the clock.
pub(super) const NOW: i64 = 0;

pub(super) struct Record<'a> {
    pub topic: &'a str,
    /// `None` leaves it to the partitioner.
    pub partition: Option<i32>,
    pub key: &'a [u8],
    pub value: Payload<'a>,
    pub headers: &'a [(&'a CStr, &'a [u8])],
    pub unix_millis: i64,
}

pub(super) enum Payload<'a> {
    Tombstone,
    Copied(&'a [u8]),
    /// A part of a buffer, which the producer keeps until the record has been answered.
    Shared(&'a Arc<Vec<u8>>, Range<usize>),
}

impl Payload<'_> {
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Tombstone => None,
            Self::Copied(bytes) => Some(bytes),
            Self::Shared(buffer, part) => Some(&buffer[part.clone()]),
        }
    }
}

/// The fields are dropped in this order, as they must be: topics before their client, and the client
/// before the bytes that its records point to.
pub(super) struct Producer {
    topics: HashMap<String, Topic>,
    client: ThreadedProducer<Complaints>,
    shared: Vec<Arc<Vec<u8>>>,
}

struct Topic(NonNull<rd_kafka_topic_t>);

// SAFETY: librdkafka's topic handles may be used and destroyed on any thread.
unsafe impl Send for Topic {}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of the handle, and its client is still alive.
        unsafe { rd_kafka_topic_destroy(self.0.as_ptr()) }
    }
}

impl Producer {
    pub fn new(cluster: &Cluster, settings: &ClientConfig) -> Result<Self> {
        let client = cluster.client(settings, Complaints::default())?;
        Ok(Self { topics: HashMap::default(), client, shared: Vec::new() })
    }

    /// For all but sending and flushing. Its type is hidden, since a clone could outlive `shared`.
    pub fn client(&self) -> &impl rdkafka::producer::Producer<Complaints> {
        &self.client
    }

    fn native(&self) -> *mut rd_kafka_t {
        self.client.client().native_ptr()
    }

    fn topic(&mut self, name: &str) -> KafkaResult<*mut rd_kafka_topic_t> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic.0.as_ptr());
        }
        let text = CString::new(name)?;
        // SAFETY: the client is alive and the name is copied. A null configuration means the client's.
        let handle = unsafe { rd_kafka_topic_new(self.native(), text.as_ptr(), ptr::null_mut()) };
        let handle = NonNull::new(handle).ok_or(KafkaError::MessageProduction(Code::InvalidTopic))?;
        self.topics.insert(name.to_owned(), Topic(handle));
        Ok(handle.as_ptr())
    }

    pub fn send(&mut self, record: &Record<'_>) -> KafkaResult<()> {
        use rd_kafka_vtype_t::*;
        let topic = self.topic(record.topic)?;
        let mut flags = RD_KAFKA_MSG_F_COPY;
        if let Payload::Shared(buffer, _) = record.value {
            flags = 0;
            if self.shared.last().is_none_or(|last| !Arc::ptr_eq(last, buffer)) {
                self.shared.push(buffer.clone());
            }
        }
        let (value, value_size) = record.value.bytes().map_or((ptr::null(), 0), |v| (v.as_ptr(), v.len()));
        // SAFETY: keys and headers are copied, and so is the value unless `shared` keeps it alive and
        // unchanged. Each argument has the type that its tag calls for. The headers pass to librdkafka
        // only with a record that it accepts.
        let outcome = unsafe {
            let mut headers = ptr::null_mut();
            if !record.headers.is_empty() {
                headers = rd_kafka_headers_new(record.headers.len());
            }
            for (name, value) in record.headers {
                let (name_size, size) = (name.count_bytes().cast_signed(), value.len().cast_signed());
                rd_kafka_header_add(headers, name.as_ptr(), name_size, value.as_ptr().cast(), size);
            }
            #[rustfmt::skip]
            let outcome = rd_kafka_producev(
                self.native(),
                RD_KAFKA_VTYPE_RKT, topic,
                RD_KAFKA_VTYPE_PARTITION, record.partition.unwrap_or(-1),
                RD_KAFKA_VTYPE_MSGFLAGS, flags as c_int,
                RD_KAFKA_VTYPE_KEY, record.key.as_ptr().cast::<c_void>(), record.key.len(),
                RD_KAFKA_VTYPE_VALUE, value.cast::<c_void>(), value_size,
                RD_KAFKA_VTYPE_TIMESTAMP, record.unix_millis,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_END,
            );
            if outcome != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR && !headers.is_null() {
                rd_kafka_headers_destroy(headers);
            }
            outcome
        };
        match outcome.into() {
            Code::NoError => Ok(()),
            code => Err(KafkaError::MessageProduction(code)),
        }
    }

    /// Waits until every record has been answered. The crate's flush would sleep in steps of 100 ms.
    pub fn flush(&mut self, patience: Duration) -> KafkaResult<()> {
        // SAFETY: the client is alive.
        match unsafe { rd_kafka_flush(self.native(), patience.as_millis() as c_int) }.into() {
            Code::NoError => {
                self.shared.clear();
                Ok(())
            }
            code => Err(KafkaError::Flush(code)),
        }
    }
}
