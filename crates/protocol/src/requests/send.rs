//! Storing messages.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::field::required;
use crate::message::OffsetId;
use crate::{
    Field, FieldError, FieldSink, Fields, RequestCode, ResponseCode, Text, names, payload,
};

payload! {
    /// Stores one message or a batch. Java sends the one-letter names, Go the long ones.
    pub struct SendMessage {
        "a" | "producerGroup" => producer_group: Text,
        "b" | "topic" => topic: Text,
        /// The topic to copy if this one does not exist.
        "c" | "defaultTopic" => default_topic: Text,
        "d" | "defaultTopicQueueNums" => default_queue_count: i32,
        /// Negative lets the broker choose.
        "e" | "queueId" => queue_id: i32,
        "f" | "sysFlag" => sys_flag: i32,
        "g" | "bornTimestamp" => born_time_ms: i64,
        "h" | "flag" => flag: i32,
        "i" | "properties" => properties: Option<Text>,
        "j" | "reconsumeTimes" => reconsume_count: Option<i32>,
        "k" | "unitMode" => unit_mode: bool,
        "l" | "maxReconsumeTimes" => reconsume_count_max: Option<i32>,
        /// Whether the body holds [`BatchEntry`](crate::message::BatchEntry) items, whatever the code.
        "m" | "batch" => batch: bool,
        body => body: Bytes,
    }
    request [RequestCode::SEND_MESSAGE_V2, RequestCode::SEND_MESSAGE, RequestCode::SEND_BATCH_MESSAGE] -> Sent;

    /// Where a send was stored. Apache RocketMQ's codes other than `SUCCESS` mean "stored, but not
    /// as safely as asked".
    pub struct Sent {
        "msgId" => ids: OffsetIds,
        "queueId" => queue_id: i32,
        /// Of the first message, in a batch.
        "queueOffset" => queue_offset: i64,
        /// The message's unique key.
        "transactionId" => transaction_id: Option<Text>,
        "MSG_REGION" => region: Option<Text>,
        "TRACE_ON" => trace_on: bool,
        code => status: [
            ResponseCode::SUCCESS,
            ResponseCode::FLUSH_DISK_TIMEOUT,
            ResponseCode::SLAVE_NOT_AVAILABLE,
            ResponseCode::FLUSH_SLAVE_TIMEOUT
        ],
    }
}

impl SendMessage {
    /// A message without properties for queue 0. If the topic is missing, it asks for the 4 queues
    /// that stock producers ask for.
    #[inline]
    pub fn new(producer_group: Text, topic: Text, body: Bytes) -> Self {
        Self {
            producer_group,
            topic,
            default_topic: Text::from_static(names::AUTO_CREATE_TOPIC),
            default_queue_count: 4,
            queue_id: 0,
            sys_flag: 0,
            born_time_ms: 0,
            flag: 0,
            properties: None,
            reconsume_count: None,
            unit_mode: false,
            reconsume_count_max: None,
            batch: false,
            body,
        }
    }
}

/// One id for each message of a send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetIds(pub SmallVec<[OffsetId; 1]>);

impl Field for OffsetIds {
    fn read(name: &'static str, value: Option<&str>, _: &Fields) -> Result<Self, FieldError> {
        let parse = |id| {
            OffsetId::parse(id).ok_or_else(|| FieldError::invalid(name, "a list of offset ids", id))
        };
        let value = required(name, value)?;
        if let Some(only) = OffsetId::parse(value) {
            return Ok(Self([only].into()));
        }
        value.split(',').map(parse).collect::<Result<_, _>>().map(Self)
    }

    #[inline]
    fn write(&self, name: &str, out: &mut impl FieldSink) {
        if let [only] = self.0.as_slice() {
            return only.with_text(|text| out.field(name, text));
        }
        let mut list = String::new();
        for id in &self.0 {
            id.with_text(|text| list.extend([text, ","]));
        }
        out.field(name, list.trim_end_matches(','));
    }
}
