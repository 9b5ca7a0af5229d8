//! A message on its way to a broker.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use kerolox_protocol::message::{PROPERTIES_BYTES_MAX, properties};
use kerolox_protocol::{Bytes, Text};

use super::{id, is_reserved, unix_ms};
use crate::route::java_hash;
use crate::{Error, Queue};

/// Holds an id, a tag and a key without growing.
const PROPERTIES_BYTES: usize = 128;

/// A message to send. A value that a message cannot hold is reported when it is sent.
///
/// ```
/// use kerolox_client::Message;
///
/// let message = Message::new("orders", "two coffees")
///     .with_tag("paid")
///     .with_key("order-17")
///     .with_property("region", "eu")
///     .ordered_by("customer-4");
/// assert_eq!(message.property("region"), Some("eu"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    pub(crate) topic: Text,
    pub(crate) body: Bytes,
    /// As they travel.
    pub(crate) properties: String,
    pub(crate) flag: i32,
    pub(crate) placement: Placement,
    pub(crate) is_delayed: bool,
    id: Option<Box<str>>,
    /// The first value that was refused.
    problem: Option<Box<str>>,
}

/// Which queue a message goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Any,
    Key(i32),
    Queue { broker: Text, id: u32 },
}

impl Message {
    /// A message for `topic`. Its body must not be empty.
    pub fn new(topic: impl Into<Text>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            body: body.into(),
            properties: String::with_capacity(PROPERTIES_BYTES),
            flag: 0,
            placement: Placement::Any,
            is_delayed: false,
            id: None,
            problem: None,
        }
    }

    /// Sets the one tag, by which consumers filter.
    pub fn with_tag(self, tag: impl AsRef<str>) -> Self {
        self.set(properties::TAGS, tag.as_ref())
    }

    /// Adds a key, by which the message can be looked up. It must have no space.
    pub fn with_key(self, key: impl AsRef<str>) -> Self {
        let key = key.as_ref();
        if key.is_empty() || key.contains(' ') {
            return self.refuse(format!("the key {key:?} is empty or has a space"));
        }
        match self.property(properties::KEYS).map(|earlier| format!("{earlier} {key}")) {
            Some(keys) => self.set(properties::KEYS, &keys),
            None => self.set(properties::KEYS, key),
        }
    }

    /// Sets a property of the application's own. RocketMQ's names, such as `DELAY`, are refused.
    pub fn with_property(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        match name.as_ref() {
            name if is_reserved(name) => {
                self.refuse(format!("the property name {name:?} is reserved by RocketMQ"))
            }
            name => self.set(name, value.as_ref()),
        }
    }

    /// Sets a number that only the application interprets.
    pub fn with_flag(self, flag: i32) -> Self {
        Self { flag, ..self }
    }

    /// Sets the id, as for a copy of another message. Otherwise every send makes a new one.
    pub fn with_id(self, id: impl AsRef<str>) -> Self {
        match id.as_ref() {
            id if is_storable(id) => Self { id: Some(id.into()), ..self },
            id => self.refuse(format!("the id {id:?} {UNSTORABLE}")),
        }
    }

    /// Addresses the message to another topic.
    pub fn with_topic(self, topic: impl Into<Text>) -> Self {
        Self { topic: topic.into(), ..self }
    }

    /// Has the broker hold the message back for `delay`. Apache RocketMQ needs version 5 for this.
    pub fn with_delay(self, delay: Duration) -> Self {
        self.delayed(properties::DELAY_MS, delay.as_nanos().div_ceil(1_000_000))
    }

    /// Has the broker hold the message back until `time`. Apache RocketMQ needs version 5 for this.
    pub fn with_delivery_time(self, time: SystemTime) -> Self {
        self.delayed(properties::DELIVER_AT_MS, unix_ms(time))
    }

    /// Has the broker hold the message back by one of its fixed delays: 1 is 1 s, and 18 is 2 h.
    pub fn with_delay_level(self, level: u8) -> Self {
        self.delayed(properties::DELAY_LEVEL, level)
    }

    /// Sends all messages with this `key` to one queue, which keeps their order. It is the queue that
    /// Java's `SelectMessageQueueByHash` picks for the same string.
    pub fn ordered_by(self, key: impl AsRef<str>) -> Self {
        Self { placement: Placement::Key(java_hash(key.as_ref())), ..self }
    }

    /// Sends the message to this queue, and so to its topic.
    pub fn to_queue(self, queue: &Queue) -> Self {
        let placement = Placement::Queue { broker: queue.broker.clone(), id: queue.id };
        Self { topic: queue.topic.clone(), placement, ..self }
    }

    /// Sends the message to the `n`th of the topic's writable queues, counting round if there are fewer.
    pub fn to_nth_queue(self, n: u32) -> Self {
        Self { placement: Placement::Key((n & i32::MAX as u32) as i32), ..self }
    }

    /// Reports a value that the message cannot hold, as sending it would.
    pub fn check(&self) -> Result<(), Error> {
        self.problem.as_deref().map_or(Ok(()), |problem| Err(Error::Invalid(problem.into())))
    }

    /// The bytes of its body, tag, keys and properties.
    pub fn size(&self) -> usize {
        self.body.len() + self.properties.len()
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(&self.properties, name)
    }

    /// Sets any property, reserved or not.
    pub(crate) fn set(mut self, name: &str, value: &str) -> Self {
        if !is_storable(name) || !is_storable(value) {
            let [name, value] = [name, value].map(|it| it.chars().take(64).collect::<String>());
            return self
                .refuse(format!("the property {name:?} or its value {value:?} {UNSTORABLE}"));
        }
        if self.properties.len() > PROPERTIES_BYTES_MAX {
            return self.refuse(too_long());
        }
        if self.property(name).is_some() {
            self.properties = properties::without(&self.properties, &[name]);
        }
        properties::push(&mut self.properties, name, value);
        self
    }

    /// Checks the message and adds its id. Returns where in the properties that is.
    pub(crate) fn seal(&mut self, now_ms: i64, bytes_max: usize) -> Result<Range<usize>, Error> {
        let id_bytes = {
            let new;
            let id = match &self.id {
                Some(id) => id,
                None => {
                    new = id::new(now_ms);
                    new.as_str()
                }
            };
            properties::push(&mut self.properties, properties::UNIQUE_KEY, id);
            id.len()
        };
        let problem = if let Some(problem) = self.problem.take() {
            problem.into()
        } else if self.body.is_empty() {
            "a message's body must not be empty".into()
        } else if self.body.len() > bytes_max {
            format!("the body has {} bytes, and the limit is {bytes_max}", self.body.len())
        } else if self.properties.len() > PROPERTIES_BYTES_MAX {
            too_long()
        } else {
            let id_end = self.properties.len() - 1;
            return Ok(id_end - id_bytes..id_end);
        };
        Err(Error::Invalid(problem))
    }

    fn delayed(mut self, name: &str, value: impl ToString) -> Self {
        let kinds = [properties::DELAY_MS, properties::DELIVER_AT_MS, properties::DELAY_LEVEL];
        if std::mem::replace(&mut self.is_delayed, true) {
            self.properties = properties::without(&self.properties, &kinds);
        }
        self.set(name, &value.to_string())
    }

    #[cold]
    fn refuse(mut self, problem: String) -> Self {
        self.problem.get_or_insert(problem.into());
        self
    }
}

const UNSTORABLE: &str = "is empty or has the character U+0001 or U+0002";

/// Properties have no escaping, and Java drops an empty one.
fn is_storable(text: &str) -> bool {
    !text.is_empty() && !text.bytes().any(|byte| matches!(byte, 1 | 2))
}

fn too_long() -> String {
    format!("the tag, keys and properties take more than {PROPERTIES_BYTES_MAX} bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> Message {
        Message::new("t", "body")
    }

    #[test]
    fn a_later_value_replaces_an_earlier_one_and_keys_add_up() {
        let mut message = message()
            .with_tag("a")
            .with_key("k1")
            .with_delay_level(3)
            .with_tag("b")
            .with_key("k2")
            .with_delay(Duration::from_micros(1500))
            .with_id("mine");
        let id = message.seal(0, 4).unwrap();
        assert_eq!(&message.properties[id], "mine");
        assert_eq!(
            properties::iter(&message.properties).collect::<Vec<_>>(),
            [("TAGS", "b"), ("KEYS", "k1 k2"), ("TIMER_DELAY_MS", "2"), ("UNIQ_KEY", "mine")]
        );
    }

    #[test]
    fn what_cannot_be_stored_is_named() {
        for (mut message, cause) in [
            (message().with_key("two words"), "has a space"),
            (message().with_tag(""), "is empty"),
            (message().with_property("a", "x\u{2}DELAY\u{1}9"), "U+0001"),
            (message().with_id("\u{2}"), "the id"),
            (message().with_property("DELAY", "3"), "reserved"),
            (message().with_property("a", "x".repeat(40_000)), "32767 bytes"),
            (Message::new("t", ""), "must not be empty"),
            (Message::new("t", "large"), "has 5 bytes, and the limit is 4"),
        ] {
            let error = message.seal(0, 4).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
