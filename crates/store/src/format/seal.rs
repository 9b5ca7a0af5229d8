//! The checksum of a record. It can also vouch for all but the body, which is all that a filter needs.

use kerolox_protocol::message::{BodyCrc, Outline};

use super::{crc_after, fixed};

fixed! {
    /// The length and checksum of a record.
    struct Seal {
        /// The length in the low 24 bits, and above them where the body starts.
        shape: u32,
        /// Covers the record from its body on and then its head, so it continues the body's own CRC.
        crc: u32,
    }
}

impl Seal {
    pub(crate) const RECORD_BYTES_MAX: usize = (1 << 24) - 1;

    /// Seals a record from its head, its body and the rest, without hashing the body again.
    pub(crate) fn new([head, body, rest]: [&[u8]; 3], BodyCrc(body_crc): BodyCrc) -> Self {
        let shape = (head.len() << 24 | (head.len() + body.len() + rest.len())) as u32;
        Self { shape, crc: crc_around(head, rest, body_crc) }
    }

    pub(crate) fn length(self) -> usize {
        self.shape as usize & Self::RECORD_BYTES_MAX
    }

    /// A repair leaves a row without a record for each message that is gone, so that the others keep their numbers.
    pub(crate) fn is_lost(self) -> bool {
        self.shape == 0
    }

    pub(crate) fn matches(self, record: &[u8]) -> bool {
        let parts = record.split_at_checked(self.shape as usize >> 24);
        parts.is_some_and(|(head, rest)| crc_after(crc32fast::hash(rest), head) == self.crc)
    }
}

/// Checks all of a record but its body, starting from the record's own copy of the body's CRC.
///
/// That copy lacks the top bit, so both values are tried. What the bit does to a seal depends only on how many bytes
/// lie around the body, which is mostly the same as in the last record.
#[derive(Default)]
pub(crate) struct OutlineCheck {
    bytes_around: usize,
    effect_of_top_bit: u32,
}

impl OutlineCheck {
    #[inline]
    pub(crate) fn passes(&mut self, seal: Seal, record: &[u8], outline: &Outline) -> bool {
        let (head, rest) = (&record[..outline.body.start], &record[outline.body.end..]);
        let crc_from = |body_crc| crc_around(head, rest, body_crc);
        let (crc, bytes_around) =
            (crc_from(outline.masked_body_crc), record.len() - outline.body.len());
        if bytes_around != self.bytes_around && crc != seal.crc {
            let effect_of_top_bit = crc ^ crc_from(outline.masked_body_crc | 1 << 31);
            *self = Self { bytes_around, effect_of_top_bit };
        }
        (crc == seal.crc) | (crc ^ self.effect_of_top_bit == seal.crc)
    }
}

#[inline]
fn crc_around(head: &[u8], rest: &[u8], body_crc: u32) -> u32 {
    crc_after(crc_after(body_crc, rest), head)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use kerolox_protocol::message::Record;

    use super::*;

    #[test]
    fn a_seal_vouches_for_every_shape_of_record_and_for_no_changed_byte() {
        let hosts: [SocketAddr; 2] = ["127.0.0.1:1", "[::1]:1"].map(|it| it.parse().unwrap());
        let long_topic = "t".repeat(200);
        let bodies: [&[u8]; 3] = [b"", b"a", b"c"];
        assert_eq!(bodies.map(|body| BodyCrc::of(body).0 >> 31), [0, 1, 0]);
        let mut check = OutlineCheck::default();
        for shape in 0..24 {
            let (topic, body) = (["t", &long_topic][shape / 4 % 2], bodies[shape / 8]);
            let record = Record {
                born_host: hosts[shape % 2],
                properties: "name\x01value",
                ..Record::new(topic, body, hosts[shape / 2 % 2])
            };
            let (mut bytes, body_crc) = (Vec::new(), BodyCrc::of(body));
            record.encode(body_crc, &mut bytes);
            let body = record.body_start()..record.body_start() + body.len();
            let seal = Seal::new([&bytes[..body.start], record.body, &bytes[body.end..]], body_crc);
            assert_eq!(Outline::of(&bytes).unwrap().properties, record.properties.as_bytes());
            let mut outline_matches =
                |bytes: &[u8]| Outline::of(bytes).is_some_and(|it| check.passes(seal, bytes, &it));
            assert!(seal.matches(&bytes) && outline_matches(&bytes));
            for at in 0..bytes.len() {
                bytes[at] ^= 0x10;
                assert!(!seal.matches(&bytes));
                assert_eq!(outline_matches(&bytes), body.contains(&at), "byte {at}");
                bytes[at] ^= 0x10;
            }
        }
    }
}
