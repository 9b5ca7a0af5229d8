//! A topic's attributes. One is kept only if the broker behaves as it says.

use std::collections::BTreeMap;

use kerolox_protocol::Refusal;

use super::excerpt;
use crate::broker::invalid;

const SUPPORTED: [(&str, &[&str]); 4] = [
    // A label for the proxy of gRPC clients. No broker enforces it.
    (
        "message.type",
        &["NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "MIXED", "UNSPECIFIED"],
    ),
    ("queue.type", &["SimpleCQ"]),
    ("cleanup.policy", &["DELETE"]),
    ("reserve.time", &["-1"]),
];

/// `attributes` after `changes`, which read like `+name=value,-name`.
pub(in crate::handlers) fn change(
    mut attributes: BTreeMap<String, String>,
    changes: &str,
) -> Result<BTreeMap<String, String>, Refusal> {
    for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
        let refused =
            |problem: String| invalid(format!("the attribute {:?} {problem}", excerpt(change)));
        let set = change.strip_prefix('+').and_then(|pair| pair.split_once('='));
        let (name, value) = match (set, change.strip_prefix('-')) {
            (Some((name, value)), _) => (name.trim(), Some(value.trim())),
            (_, Some(name)) => (name.trim(), None),
            _ => return Err(refused("must read +name=value or -name".into())),
        };
        let Some((_, values)) = SUPPORTED.iter().find(|(known, _)| *known == name) else {
            let names = SUPPORTED.map(|(name, _)| name).join(", ");
            return Err(refused(format!("is not supported; a topic can have {names}")));
        };
        match value {
            Some(value) if values.contains(&value) => attributes.insert(name.into(), value.into()),
            Some(_) => {
                return Err(refused(format!(
                    "is not supported; {name} can be {}",
                    values.join(", ")
                )));
            }
            None => attributes.remove(name),
        };
    }
    Ok(attributes)
}

/// Like [`change`], for changes as a map. A name without a sign is set, so an exported topic reads back.
pub(super) fn merge(
    attributes: BTreeMap<String, String>,
    changes: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Refusal> {
    changes.iter().try_fold(attributes, |attributes, (name, value)| {
        if name.starts_with('-') {
            change(attributes, name)
        } else {
            change(attributes, &format!("+{}={value}", name.trim_start_matches('+')))
        }
    })
}
