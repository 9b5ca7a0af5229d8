//! A message as one line of JSON. `consume --json` writes it and `send --json` reads it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kerolox_client::{Message, Received, Text};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::terminal::{timestamp, write_json_line};

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    body: Body<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    flag: i32,
    id: String,
    topic: &'a str,
    broker: &'a str,
    queue: u32,
    offset: u64,
    retries: u32,
    stored_at: String,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

/// Writes a message's line. RocketMQ's own properties stay out: a copy is neither delayed again nor
/// part of a transaction.
pub fn write(out: &mut impl Write, message: &Received) -> io::Result<()> {
    let (body, queue) = (message.body(), message.queue());
    let line = Written {
        body: str::from_utf8(body)
            .map_or_else(|_| Body::Binary(BASE64_STANDARD.encode(body)), Body::Text),
        tag: message.tag(),
        keys: message.keys().collect(),
        properties: message.properties().collect(),
        flag: message.flag(),
        id: message.id(),
        topic: message.original_topic(),
        broker: &queue.broker,
        queue: queue.id,
        offset: message.offset(),
        retries: message.retries(),
        stored_at: timestamp(message.stored_at()),
    };
    write_json_line(out, &line)
}

/// Unknown members are refused, since a misspelt one would be lost without a word.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read<'a> {
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    body_base64: Option<String>,
    tag: Option<String>,
    keys: Option<Vec<String>>,
    properties: Option<BTreeMap<String, &'a RawValue>>,
    flag: Option<i32>,
    id: Option<String>,
    order_key: Option<String>,
    delay: Option<String>,
    broker: Option<String>,
    queue: Option<u32>,
    // These describe the stored original.
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "retries")]
    _retries: Option<IgnoredAny>,
    #[serde(rename = "stored_at")]
    _stored_at: Option<IgnoredAny>,
}

/// A message, and what is said about how to send it.
#[derive(Debug)]
pub struct Line {
    /// The message itself.
    pub message: Message,
    /// Messages with the same one keep their order.
    pub order_key: Option<String>,
    /// The broker's name, which may be empty, and the queue that it comes from.
    pub origin: Option<(String, u32)>,
    /// How long it is held back.
    pub delay: Option<Duration>,
}

impl From<Message> for Line {
    fn from(message: Message) -> Self {
        Self { message, order_key: None, origin: None, delay: None }
    }
}

/// Reads a line as a message for `topic`, or says what is wrong with it.
pub fn read(topic: &Text, line: &[u8]) -> Result<Line, String> {
    const SHAPE: &str =
        r#"expected an object such as {"body":"hi"}; without --json, each line is sent as it is"#;
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(SHAPE.into());
    }
    let read: Read = serde_json::from_slice(line).map_err(|error| {
        let problem = error.to_string().replace("at line 1 column", "at column");
        if problem.starts_with("unknown field") { format!("{problem}; {SHAPE}") } else { problem }
    })?;
    let body = match (read.body, read.body_base64) {
        (Some(body), None) => text_of(body)?.into_owned().into_bytes(),
        (None, Some(encoded)) => {
            BASE64_STANDARD.decode(encoded).map_err(|error| format!("body_base64: {error}"))?
        }
        _ => return Err("it needs either body or body_base64".into()),
    };
    let mut message = Message::new(topic.clone(), body).with_flag(read.flag.unwrap_or(0));
    // Exports write an empty string for "none".
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    message = given(read.tag).into_iter().fold(message, Message::with_tag);
    message = given(read.id).into_iter().fold(message, Message::with_id);
    message = read.keys.into_iter().flatten().fold(message, Message::with_key);
    for (name, value) in read.properties.iter().flatten().filter(|it| it.1.get() != "null") {
        message = message.with_property(name, text_of(value)?);
    }
    let delay = given(read.delay).as_deref().map(humantime::parse_duration).transpose();
    Ok(Line {
        message,
        order_key: given(read.order_key),
        origin: read.queue.map(|queue| (read.broker.unwrap_or_default(), queue)),
        delay: delay.map_err(|error| format!("delay: {error}"))?,
    })
}

/// A string's content, or any other value exactly as it was written.
fn text_of(value: &RawValue) -> Result<Cow<'_, str>, String> {
    if value.get().starts_with('"') {
        serde_json::from_str(value.get()).map(Cow::Owned).map_err(|error| error.to_string())
    } else {
        Ok(value.get().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Line, String> {
        read(&"t".into(), line.as_bytes())
    }

    #[test]
    fn a_body_is_a_string_base64_or_any_other_value_as_written() {
        for (line, body) in [
            (r#"{"body":"a\n\u00e9"}"#, "a\né".as_bytes()),
            (r#" {"body_base64":"AP8=","tag":null,"id":""} "#, b"\0\xff"),
            (r#"{"body": {"n": 12345678901234567890.10}}"#, br#"{"n": 12345678901234567890.10}"#),
        ] {
            assert_eq!(parse(line).unwrap().message.body(), body);
        }
    }

    #[test]
    fn what_is_wrong_with_a_line_is_named() {
        for (line, cause) in [
            ("hello", "without --json"),
            (r#"["hello"]"#, "expected an object"),
            (r#"{"body":"a","tags":"b"}"#, "unknown field `tags`"),
            (r#"{"body":"a","body":"b"}"#, "duplicate field `body`"),
            (r#"{"body":"a"} x"#, "at column 14"),
            (r#"{"body":"a","body_base64":"YQ=="}"#, "either"),
            (r#"{"body":null}"#, "either"),
            (r#"{"body_base64":"!"}"#, "body_base64"),
            (r#"{"body":"a","delay":"soon"}"#, "delay"),
        ] {
            let error = parse(line).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
