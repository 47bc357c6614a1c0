//! The id that tells a topic from an earlier one of the same name. The rdkafka crate does not wrap the call.

use std::{ffi::CString, ptr};

use rdkafka::{
    bindings::*,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use rowcall_change::Result;

use super::{Reader, cluster::PATIENCE, reader::serve_queue};

impl Reader {
    /// `None` if the topic does not exist, or the brokers keep no ids. Read on the topic is enough to ask.
    pub fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        serve_queue(&self.uncommitted);
        match self.describe(topic) {
            Ok([0, 0]) | Err(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Ok([high, low]) => Ok(Some(format!("{high:016x}{low:016x}"))),
            Err(code) => {
                Err(self
                    .failure(&format!("looking up the topic `{topic}`"), &KafkaError::MetadataFetch(code)))
            }
        }
    }

    #[allow(unsafe_code)]
    fn describe(&self, topic: &str) -> Result<[i64; 2], Code> {
        let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
        let client = self.uncommitted.client().native_ptr();
        // SAFETY: the client is live, and the request copies the name and the options. Each object
        // that is made here is destroyed once, after its last use.
        unsafe {
            let queue = rd_kafka_queue_new(client);
            let names = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            let options =
                rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
            rd_kafka_AdminOptions_set_request_timeout(
                options,
                PATIENCE.as_millis() as i32,
                ptr::null_mut(),
                0,
            );
            rd_kafka_DescribeTopics(client, names, options, queue);
            rd_kafka_AdminOptions_destroy(options);
            rd_kafka_TopicCollection_destroy(names);
            // The request's timeout is an answer too, so this ends.
            let answer = rd_kafka_queue_poll(queue, -1);
            let mut id = Err(Code::OperationTimedOut);
            if !answer.is_null() {
                id = id_in(answer);
                rd_kafka_event_destroy(answer);
            }
            rd_kafka_queue_destroy(queue);
            id
        }
    }
}

/// # Safety
/// `answer` must be a live event that answers DescribeTopics.
#[allow(unsafe_code)]
unsafe fn id_in(answer: *mut rd_kafka_event_t) -> Result<[i64; 2], Code> {
    let check = |error: rd_kafka_resp_err_t| match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    };
    // SAFETY: all of these pointers are into the event. A null error has the code of none.
    unsafe {
        check(rd_kafka_event_error(answer))?;
        let mut count = 0;
        let topics =
            rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(answer), &mut count);
        if count == 0 {
            return Err(Code::UnknownTopic);
        }
        check(rd_kafka_error_code(rd_kafka_TopicDescription_error(*topics)))?;
        let id = rd_kafka_TopicDescription_topic_id(*topics);
        Ok([rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)])
    }
}
