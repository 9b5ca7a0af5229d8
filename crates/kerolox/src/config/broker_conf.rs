//! Apache RocketMQ's `broker.conf` and `namesrv.conf`, which are Java properties files.

use std::collections::BTreeMap;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::file::Target;
use super::value::{Value, expected};
use super::{Role, Setting};

/// What one of Java's keys means here.
#[derive(Clone, Copy)]
enum Meaning {
    /// The same as this setting.
    Same(&'static str),
    /// This setting, as a bare number of this unit.
    Time(&'static str, &'static str),
    /// This setting, unless it is 0, with which Java asks for the default.
    UnlessZero(&'static str),
    /// The broker's port, or in a name server's file the name server's.
    Port,
    Flush,
    /// A place for the messages, which here are always in the data directory.
    MessageFolder,
    /// A promise that only these values do not make, and the reason why it cannot be kept.
    Only(&'static [&'static str], &'static str),
}

use Meaning::{Only, Same, Time, UnlessZero};

const ALONE: &str = "this broker does not replicate; to run it alone, remove the line and give it \
    a brokerName that no other master has";
const OPEN: &str = "this server checks no credentials, so everyone would be let in; \
    remove the line to accept that";
const PLAIN: &str = "this server has no TLS, so nothing would be encrypted; \
    remove the line to accept that";
const ONE_STORE: &str = "this broker keeps messages in its data directory and nowhere else";

const KEYS: &[(&str, Meaning)] = &[
    ("autoCreateSubscriptionGroup", Same("auto-create-groups")),
    ("autoCreateTopicEnable", Same("auto-create-topics")),
    ("bindAddress", Same("bind")),
    ("brokerClusterName", Same("cluster")),
    ("brokerIP1", Same("advertise")),
    ("brokerName", Same("broker-name")),
    ("brokerPermission", Same("permission")),
    ("defaultTopicQueueNums", Same("default-queue-count")),
    ("fileReservedTime", Time("retention", "h")),
    ("flushDiskType", Meaning::Flush),
    ("listenPort", Meaning::Port),
    ("maxMessageSize", Same("body-bytes-max")),
    ("messageDelayLevel", Same("delay-levels")),
    ("namesrvAddr", Same("namesrv")),
    ("orderMessageEnable", Same("ordered-routes")),
    ("serverChannelMaxIdleTimeSeconds", Time("idle-timeout", "s")),
    ("serverSocketBacklog", Same("backlog")),
    ("serverSocketRcvBufSize", Same("receive-buffer-bytes")),
    ("serverSocketSndBufSize", Same("send-buffer-bytes")),
    ("storePathCommitLog", Meaning::MessageFolder),
    ("storePathRootDir", Same("data")),
    ("timerMaxDelaySec", Time("delay-max", "s")),
    ("transactionCheckInterval", Time("transaction-check-interval", "ms")),
    ("transactionCheckMax", Same("transaction-checks-max")),
    ("transactionTimeOut", Time("transaction-timeout", "ms")),
    ("writeBufferHighWaterMark", UnlessZero("high-watermark-bytes")),
    ("writeBufferLowWaterMark", UnlessZero("low-watermark-bytes")),
    // Replication.
    ("allAckInSyncStateSet", Only(&["false"], ALONE)),
    ("brokerId", Only(&["0"], ALONE)),
    ("brokerRole", Only(&["ASYNC_MASTER"], ALONE)),
    ("duplicationEnable", Only(&["false"], ALONE)),
    ("enableControllerInNamesrv", Only(&["false"], "this name server has no controller")),
    ("enableControllerMode", Only(&["false"], ALONE)),
    ("enableDLegerCommitLog", Only(&["false"], ALONE)),
    ("inSyncReplicas", Only(&["1"], ALONE)),
    ("minInSyncReplicas", Only(&["1"], ALONE)),
    ("totalReplicas", Only(&["1"], ALONE)),
    // Durability.
    ("messageStorePlugIn", Only(&[], ONE_STORE)),
    // Access control.
    ("aclEnable", Only(&["false"], OPEN)),
    ("authenticationEnabled", Only(&["false"], OPEN)),
    ("authorizationEnabled", Only(&["false"], OPEN)),
    ("tls.enable", Only(&["false"], PLAIN)),
    ("tls.server.mode", Only(&["disabled", "permissive"], PLAIN)),
];

struct Entry {
    line: usize,
    key: String,
    value: String,
}

/// Applies the keys that mean something here, and returns the others.
pub(super) fn apply(text: &str, mut target: Target) -> Result<Vec<String>, String> {
    let mut entries = entries(text)?;
    // The folder of the messages is judged against the data directory, so it comes last.
    entries.sort_by_key(|entry| matches!(meaning(&entry.key), Some(Meaning::MessageFolder)));
    let mut ignored = Vec::new();
    for Entry { line, key, value } in entries {
        let outcome = match meaning(&key) {
            Some(_) if value.is_empty() => Ok(()),
            Some(meaning) => apply_key(meaning, &value, &mut target),
            None => check_unknown(&key).map(|()| ignored.push(key.clone())),
        };
        outcome.map_err(|problem| format!("line {line}: {}: {problem}", key.escape_debug()))?;
    }
    Ok(ignored)
}

/// The last entry for each key, as in Java, in the order of the file.
fn entries(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| error.to_string().escape_debug().to_string())?;
        if let LineContent::KVPair(key, value) = line.content() {
            let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
            entries.insert(key.to_lowercase(), Entry { line: line.line_number(), key, value });
        }
    }
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

fn meaning(key: &str) -> Option<Meaning> {
    KEYS.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, meaning)| *meaning)
}

/// Refuses a key that was clearly meant to have an effect.
fn check_unknown(key: &str) -> Result<(), String> {
    let mut words = key.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    if Setting::named(key).is_some() {
        Err("this is a key of kerolox's own format, whose file name must end in .toml".into())
    } else if words.any(|word| meaning(word).is_some()) {
        Err("expected KEY=VALUE, with a plain = and nothing else around the key".into())
    } else {
        Ok(())
    }
}

fn apply_key(meaning: Meaning, value: &str, target: &mut Target) -> Result<(), String> {
    if value.split_whitespace().any(|word| word.starts_with('#')) {
        return Err(format!("a comment needs a line of its own; the value is {value:?}"));
    }
    if value.starts_with(['"', '\'']) {
        return Err(expected("a value without quotes", value));
    }
    let (name, text) = match meaning {
        UnlessZero(_) if value == "0" => return Ok(()),
        Same(name) | UnlessZero(name) => (name, value.to_owned()),
        Time(name, unit) => (name, format!("{}{unit}", u32::read(value)?)),
        Meaning::Port if target.config.role == Role::NameServer => ("namesrv-port", value.into()),
        Meaning::Port => ("broker-port", value.into()),
        Meaning::Flush => match value.to_ascii_uppercase().as_str() {
            "SYNC_FLUSH" => ("flush", "sync".into()),
            "ASYNC_FLUSH" => ("flush", "async".into()),
            _ => return Err(expected("SYNC_FLUSH or ASYNC_FLUSH", value)),
        },
        Meaning::MessageFolder => {
            let is_inside = |folder| Path::new(folder).starts_with(&target.config.data);
            if (target.is_overridden)("data") || value.split(',').all(is_inside) {
                return Ok(());
            }
            return Err(format!("{ONE_STORE}; choose that directory with --data"));
        }
        Only(values, _) if values.iter().any(|ok| ok.eq_ignore_ascii_case(value)) => return Ok(()),
        Only(_, reason) => {
            return Err(format!("cannot keep the promise of {value:?}: {reason}"));
        }
    };
    target.set(Setting::named(name).expect("every key leads to a setting"), &text)
}
