//! A scanner for the JSON headers that stock peers write: known members in any order, no spaces.
//!
//! It reports no errors. It declines whatever else it meets, with the bytes untouched, and leaves
//! the verdict to serde_json.

use super::Frame;
use super::fields::Span;
use crate::Language;
use crate::scan::Delimiters;

/// What a JSON string cannot hold without an escape.
pub(super) const SPECIAL: Delimiters<2> = Delimiters { up_to: 0x1F, also: *b"\"\\" };

/// Fills in `frame`'s head and field spans, unescapes `header` in place, and returns the remark.
#[inline]
pub(super) fn scan(header: &mut [u8], frame: &mut Frame) -> Option<Span> {
    let mut scanner = Scanner { bytes: header, at: 0, escaped: false };
    let mut remark = Span::default();
    let mut escaped_remark = false;
    let mut escaped_fields = 0;
    let mut seen = 0;

    scanner.eat(b"{")?;
    loop {
        // The number is the member's bit in `seen`.
        let member = if scanner.eat(b"\"code\":").is_some() {
            frame.head.code = scanner.integer()?;
            0
        } else if scanner.eat(b"\"extFields\":{").is_some() {
            escaped_fields = scanner.fields(frame)?;
            1
        } else if scanner.eat(b"\"flag\":").is_some() {
            frame.head.flag = scanner.integer()?;
            2
        } else if scanner.eat(b"\"language\":").is_some() {
            frame.head.language = scanner.language()?;
            3
        } else if scanner.eat(b"\"opaque\":").is_some() {
            frame.head.opaque = scanner.integer()?;
            4
        } else if scanner.eat(b"\"version\":").is_some() {
            frame.head.version = scanner.integer()?;
            5
        } else if scanner.eat(b"\"remark\":").is_some() {
            remark = scanner.string()?;
            escaped_remark = scanner.escaped;
            6
        } else {
            scanner.eat(b"\"serializeTypeCurrentRPC\":\"JSON\"")?;
            7
        };
        if seen & 1 << member != 0 {
            return None;
        }
        seen |= 1 << member;
        if scanner.eat(b",").is_none() {
            break;
        }
    }
    // The C++ client ends with a newline.
    if seen & 1 == 0 || !matches!(&header[scanner.at..], b"}" | b"}\n") {
        return None;
    }

    if escaped_remark {
        remark = unescape(header, remark);
    }
    while escaped_fields != 0 {
        let value = &mut frame.fields.spans[escaped_fields.trailing_zeros() as usize].1;
        *value = unescape(header, *value);
        escaped_fields &= escaped_fields - 1;
    }
    Some(remark)
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Whether the last string held an escape.
    escaped: bool,
}

impl Scanner<'_> {
    #[inline(always)]
    fn eat<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        (self.bytes.get(self.at..)?.first_chunk()? == expected).then(|| self.at += N)
    }

    /// Reads the members of `extFields`, and returns a bit for each value that holds escapes.
    #[inline(always)]
    fn fields(&mut self, frame: &mut Frame) -> Option<u64> {
        let mut escaped = 0;
        if self.eat(b"}").is_some() {
            return Some(escaped);
        }
        let bytes = self.bytes;
        let mut specials = SPECIAL.positions(bytes, self.at);
        for position in 0..u64::BITS {
            self.eat(b"\"")?;
            specials.next();
            let name_start = std::mem::replace(&mut self.at, specials.next()?);
            let name = Span::new(name_start, self.at);
            let value = if self.eat(b"\":\"").is_some() {
                specials.next();
                let value = self.rest_of_string(&mut specials)?;
                escaped |= u64::from(self.escaped) << position;
                value
            } else {
                self.eat(b"\":")?;
                let start = self.at;
                self.integer()?;
                Span::new(start, self.at)
            };
            frame.fields.spans.push((name, value));
            if self.eat(b",").is_none() {
                return self.eat(b"}").map(|()| escaped);
            }
        }
        None
    }

    #[inline(always)]
    fn integer(&mut self) -> Option<i32> {
        let negative = self.eat(b"-").is_some();
        let start = self.at;
        let mut value: i64 = 0;
        while let Some(digit @ b'0'..=b'9') =
            self.bytes.get(self.at).filter(|_| self.at - start < 11)
        {
            value = value * 10 + i64::from(digit - b'0');
            self.at += 1;
        }
        let leading_zero = *self.bytes.get(start)? == b'0' && (negative || self.at > start + 1);
        if self.at == start || leading_zero {
            return None;
        }
        (if negative { -value } else { value }).try_into().ok()
    }

    #[inline(always)]
    fn language(&mut self) -> Option<Language> {
        let known = [(b"\"JAVA\"", Language::JAVA), (b"\"RUST\"", Language::RUST)];
        if let Some((_, language)) = known.into_iter().find(|(name, _)| self.eat(name).is_some()) {
            return Some(language);
        }
        let name = self.string()?;
        Language::from_name(str::from_utf8(&self.bytes[name.range()]).ok()?)
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Span> {
        self.eat(b"\"")?;
        self.rest_of_string(&mut SPECIAL.positions(self.bytes, self.at))
    }

    /// `specials` has been taken up to and including the opening quote.
    #[inline(always)]
    fn rest_of_string(&mut self, specials: &mut impl Iterator<Item = usize>) -> Option<Span> {
        let start = self.at;
        self.escaped = false;
        loop {
            self.at = specials.next()?;
            if self.eat(b"\"").is_some() {
                return Some(Span::new(start, self.at - 1));
            }
            if let (b'"' | b'\\', 2) = escape(&self.bytes[self.at..])? {
                specials.next();
            }
            self.escaped = true;
        }
    }
}

/// The ASCII byte that the escape at the start of `bytes` stands for, and the escape's length.
#[inline(always)]
fn escape(bytes: &[u8]) -> Option<(u8, usize)> {
    match *bytes {
        [b'\\', b'u', b'0', b'0', high @ b'0'..=b'7', low, ..] => {
            Some(((high - b'0') << 4 | char::from(low).to_digit(16)? as u8, 6))
        }
        [b'\\', literal @ (b'"' | b'\\' | b'/'), ..] => Some((literal, 2)),
        [b'\\', b'n', ..] => Some((b'\n', 2)),
        [b'\\', b'r', ..] => Some((b'\r', 2)),
        [b'\\', b't', ..] => Some((b'\t', 2)),
        _ => None,
    }
}

/// Unescapes a scanned string where it lies, and blanks what is left over so that it stays UTF-8.
fn unescape(header: &mut [u8], string: Span) -> Span {
    let start = string.range().start;
    let text = &mut header[string.range()];
    let mut read = SPECIAL.find(text, 0);
    let mut written = read;
    while let Some((byte, length)) = escape(&text[read..]) {
        text[written] = byte;
        let run = read + length..SPECIAL.find(text, read + length);
        read = run.end;
        text.copy_within(run.clone(), written + 1);
        written += 1 + run.len();
    }
    text[written..].fill(b' ');
    Span::new(start, start + written)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::json;
    use super::*;
    use crate::RequestCode;

    const SEND: &str = r#"{"code":310,"extFields":{"a":"group","b":"orders","e":3,"i":"KEYS\u0001k \"é\\\u0002TAGS\u0001\n\u0002","g":"1767225600000"},"flag":0,"language":"JAVA","opaque":-17,"remark":"a\tb","serializeTypeCurrentRPC":"JSON","version":515}"#;

    fn blank() -> Frame {
        let mut frame = Frame::request(RequestCode(0));
        (frame.head.version, frame.head.language) = (0, Language::OTHER);
        frame
    }

    fn assert_agrees_with_serde(header: &[u8]) {
        let (mut scanned, mut parsed) = (blank(), blank());
        let scanned = json::read(header.into(), &mut scanned).map(|()| scanned);
        let parsed = json::read_any(header, &mut parsed).map(|()| parsed);
        assert_eq!(scanned, parsed, "{}", header.escape_ascii());
    }

    #[test]
    fn the_usual_shape_is_scanned_and_not_handed_on() {
        assert!(scan(&mut SEND.as_bytes().to_vec(), &mut blank()).is_some());
        assert_agrees_with_serde(SEND.as_bytes());
    }

    #[test]
    fn every_cut_and_every_changed_byte_reads_as_serde_reads_it() {
        for at in 0..SEND.len() {
            assert_agrees_with_serde(&SEND.as_bytes()[..at]);
            for byte in *b"\"\\{}[],:-0189.eu \n\x00\x1F\x7F\xC3\xA9" {
                let mut changed = SEND.as_bytes().to_vec();
                changed[at] = byte;
                assert_agrees_with_serde(&changed);
                changed.insert(at, SEND.as_bytes()[at]);
                assert_agrees_with_serde(&changed);
            }
        }
    }

    #[test]
    fn integers_at_their_limits_read_as_serde_reads_them() {
        for number in [
            "0",
            "-0",
            "00",
            "2147483647",
            "2147483648",
            "-2147483648",
            "-2147483649",
            "123456789012345678901",
        ] {
            assert_agrees_with_serde(format!(r#"{{"code":{number}}}"#).as_bytes());
            assert_agrees_with_serde(
                format!(r#"{{"code":1,"extFields":{{"n":{number}}}}}"#).as_bytes(),
            );
        }
        assert_agrees_with_serde(br#"{"code":1,"code":2}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_fields_read_as_serde_reads_them(
            fields in prop::collection::btree_map("[a-z\"]{0,9}", "[\\x00-\\x7Fé中😀]{0,24}|[a-z\\x01\\x02]{0,40}", 0..70),
            remark in ".{0,20}",
        ) {
            let header = serde_json::json!({"code": 1, "extFields": fields, "remark": remark});
            assert_agrees_with_serde(header.to_string().as_bytes());
        }
    }
}
