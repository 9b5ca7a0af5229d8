//! Writes bodies with serde_json, plus the one thing it will not write: objects as keys.

use std::collections::BTreeMap;
use std::io;

use serde::ser::Error;
use serde::{Serialize, Serializer};

/// Writes byte strings as they are, which is how [`object_keys`] gets its text through.
struct Verbatim;

impl serde_json::ser::Formatter for Verbatim {
    fn write_byte_array<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        value: &[u8],
    ) -> io::Result<()> {
        writer.write_all(value)
    }
}

pub(super) fn to_vec(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut out = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Verbatim))?;
    Ok(out)
}

/// For `#[serde(serialize_with)]` on a map whose keys are objects, in a [`Json`](super::Json) body.
pub fn object_keys<K: Serialize, V: Serialize, S: Serializer>(
    map: &BTreeMap<K, V>,
    to: S,
) -> Result<S::Ok, S::Error> {
    let mut text = vec![b'{'];
    for (key, value) in map {
        text.extend(to_vec(key).map_err(Error::custom)?);
        text.push(b':');
        text.extend(to_vec(value).map_err(Error::custom)?);
        text.push(b',');
    }
    text.pop_if(|last| *last == b',');
    text.push(b'}');
    to.serialize_bytes(&text)
}
