//! Message properties: `name 0x01 value 0x02`, repeated, with no escaping.
//!
//! They stay in that form, so that storing and filtering a message builds no map.

use crate::scan::Delimiters;

const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;

/// The message's one tag.
pub const TAGS: &str = "TAGS";
/// Search keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// The id that the producer gave the message.
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
/// The cluster that stored the message.
pub const CLUSTER: &str = "CLUSTER";
/// The region that stored the message.
pub const REGION: &str = "MSG_REGION";
/// Whether clients record a trace of the message.
pub const TRACE_ON: &str = "TRACE_ON";
/// A delay level, counted from 1.
pub const DELAY_LEVEL: &str = "DELAY";
/// A delay in seconds.
pub const DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
/// A delay in milliseconds.
pub const DELAY_MS: &str = "TIMER_DELAY_MS";
/// A delivery time, in milliseconds since the Unix epoch.
pub const DELIVER_AT_MS: &str = "TIMER_DELIVER_MS";
/// The topic of a message that was held back.
pub const REAL_TOPIC: &str = "REAL_TOPIC";
/// The queue of a message that was held back.
pub const REAL_QUEUE_ID: &str = "REAL_QID";
/// A queue that overrides the one in the send's header.
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
/// The topic that a retried message was first sent to.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
/// The offset id that a retried message first had.
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// `true` on the message of a transaction.
pub const TRANSACTIONAL: &str = "TRAN_MSG";
/// The producer group that decides a transaction.
pub const PRODUCER_GROUP: &str = "PGROUP";
/// Seconds before a transaction is first checked.
pub const CHECK_IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// How often a transaction has been checked.
pub const TRANSACTION_CHECKS: &str = "TRANSACTION_CHECK_TIMES";
/// The client id that a reply goes to.
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
/// When the broker passed a reply on.
pub const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";

/// The name and value pairs. Like Java, it skips a pair with an empty name or value.
#[inline]
pub fn iter(properties: &str) -> impl Iterator<Item = (&str, &str)> {
    let bytes = properties.as_bytes();
    let mut delimiters = Delimiters { up_to: VALUE_END, also: [] }.positions(bytes, 0);
    let mut next_pair = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while next_pair < bytes.len() {
                let (start, mut name_end) = (next_pair, None);
                let end = loop {
                    let Some(at) = delimiters.next() else { break bytes.len() };
                    match bytes[at] {
                        VALUE_END => break at,
                        NAME_END => name_end = name_end.or(Some(at)),
                        _ => {}
                    }
                };
                next_pair = end + 1;
                if let Some(name_end) = name_end.filter(|at| start < *at && at + 1 < end) {
                    return Some((&properties[start..name_end], &properties[name_end + 1..end]));
                }
            }
            None
        },
    )
}

/// The value of `name`. If the name repeats, the last one counts, as it does in Java's map.
#[inline]
pub fn get<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    iter(properties).filter(|pair| pair.0 == name).last().map(|pair| pair.1)
}

/// Appends a pair, also after a last pair that has no terminator, as 4.x clients send it.
#[inline]
pub fn push(properties: &mut String, name: &str, value: &str) {
    if !properties.is_empty() && !properties.ends_with(VALUE_END as char) {
        properties.push(VALUE_END as char);
    }
    properties.push_str(name);
    properties.push(NAME_END as char);
    properties.push_str(value);
    properties.push(VALUE_END as char);
}

/// A copy without the pairs that have one of `names`.
pub fn without(properties: &str, names: &[&str]) -> String {
    let mut kept = String::with_capacity(properties.len());
    for (name, value) in iter(properties).filter(|pair| !names.contains(&pair.0)) {
        push(&mut kept, name, value);
    }
    kept
}

/// The words of a `KEYS` value.
#[inline]
pub fn keys(value: &str) -> impl Iterator<Item = &str> {
    let candidates = Delimiters { up_to: b' ', also: [] }.positions(value.as_bytes(), 0);
    let ends = candidates.filter(|at| value.as_bytes()[*at] == b' ').chain([value.len()]);
    let mut start = 0;
    ends.map(move |end| &value[std::mem::replace(&mut start, end + 1)..end])
        .filter(|key| !key.is_empty())
}
