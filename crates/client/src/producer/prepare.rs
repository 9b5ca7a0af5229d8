//! Turning messages into the request that carries them.

use std::ops::Range;

use kerolox_protocol::message::BatchEntry;
use kerolox_protocol::requests::send::SendMessage;
use kerolox_protocol::{Bytes, Text};

use super::Producer;
use crate::message::{Placement, now_ms};
use crate::{Client, Error, Message};

/// A request that lacks only its queue.
pub(super) struct Prepared {
    pub(super) request: SendMessage,
    pub(super) placement: Placement,
    /// The id of the first message.
    pub(super) id: Text,
    pub(super) message_count: usize,
}

impl Producer {
    pub(super) fn prepare(&self, mut message: Message) -> Result<Prepared, Error> {
        let (options, now_ms) = (&self.0.options, now_ms());
        let id = message.seal(now_ms, options.body_bytes_max)?;
        let Message { topic, body, properties, flag, placement, .. } = message;
        let mut request = SendMessage { flag, ..self.request_for(topic, body, now_ms) };
        if let Some(codec) = options.codec
            && request.body.len() >= options.compress_from_bytes
            && let Ok((compressed, sys_flag)) = codec.compress(&request.body)
            && compressed.len() < request.body.len()
        {
            (request.body, request.sys_flag) = (compressed.into(), sys_flag);
        }
        let id = slice(request.properties.insert(properties.into()), id);
        Ok(Prepared { request, placement, id, message_count: 1 })
    }

    /// The request, and the id of each message. `None` if there are no messages.
    pub(super) fn prepare_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Option<(Prepared, Vec<Text>)>, Error> {
        let (bytes_max, now_ms) = (self.0.options.body_bytes_max, now_ms());
        let mut messages = messages.into_iter().peekable();
        let Some(first) = messages.peek() else { return Ok(None) };
        let (topic, placement) = (first.topic.clone(), first.placement.clone());
        let (mut body, mut ids) = (Vec::new(), Vec::new());
        for (number, mut message) in (1..).zip(messages) {
            let refuse = |problem: &dyn std::fmt::Display| {
                Error::Invalid(format!("message {number} of the batch: {problem}"))
            };
            let id = message.seal(now_ms, bytes_max).map_err(|error| refuse(&error))?;
            if message.topic != topic || message.placement != placement {
                return Err(refuse(&"its topic, ordering key or queue is not that of the first"));
            }
            if message.is_delayed {
                return Err(refuse(&"a batch cannot be delayed"));
            }
            BatchEntry { flag: message.flag, body: &message.body, properties: &message.properties }
                .encode(&mut body);
            if body.len() > bytes_max {
                return Err(refuse(&format_args!("it takes the batch past {bytes_max} bytes")));
            }
            ids.push(slice(&message.properties.into(), id));
        }
        let request = SendMessage { batch: true, ..self.request_for(topic, body.into(), now_ms) };
        Ok(Some((
            Prepared { request, placement, id: ids[0].clone(), message_count: ids.len() },
            ids,
        )))
    }

    #[inline]
    fn request_for(&self, topic: Text, body: Bytes, now_ms: i64) -> SendMessage {
        SendMessage {
            default_queue_count: Client::NEW_TOPIC_QUEUES as i32,
            born_time_ms: now_ms,
            ..SendMessage::new(self.0.options.group.clone(), topic, body)
        }
    }
}

fn slice(text: &Text, range: Range<usize>) -> Text {
    text.slice_ref(&text[range])
}
