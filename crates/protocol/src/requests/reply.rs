//! Request-reply: a consumer's answer, and its way to the producer that asked.

use bytes::Bytes;

use super::send::{SendMessage, Sent};
use crate::{FieldError, FieldSink, Frame, Payload, Request, RequestCode, Text, payload};

/// A send whose message goes to the client named in its `REPLY_TO_CLIENT` property.
#[derive(Clone, Debug)]
pub struct SendReply(pub SendMessage);

impl Payload for SendReply {
    fn from_frame(frame: &Frame) -> Result<Self, FieldError> {
        SendMessage::from_frame(frame).map(Self)
    }

    fn write_fields(&self, out: &mut impl FieldSink) {
        self.0.write_fields(out);
    }

    fn body(&self) -> Option<&Bytes> {
        self.0.body()
    }
}

impl Request for SendReply {
    const CODES: &'static [RequestCode] =
        &[RequestCode::SEND_REPLY_MESSAGE_V2, RequestCode::SEND_REPLY_MESSAGE];
    type Reply = Sent;
}

payload! {
    /// Brings a reply from the broker to the producer that waits for it.
    pub struct PushReply {
        "producerGroup" => producer_group: Text,
        "topic" => topic: Text,
        "defaultTopic" => default_topic: Text,
        "defaultTopicQueueNums" => default_queue_count: i32,
        "queueId" => queue_id: i32,
        "sysFlag" => sys_flag: i32,
        "bornTimestamp" => born_time_ms: i64,
        "flag" => flag: i32,
        "properties" => properties: Text,
        "reconsumeTimes" => reconsume_count: i32,
        "unitMode" => unit_mode: bool,
        "bornHost" => born_host: Text,
        "storeHost" => store_host: Text,
        "storeTimestamp" => store_time_ms: i64,
        body => body: Bytes,
    }
    request [RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT] -> ();
}
