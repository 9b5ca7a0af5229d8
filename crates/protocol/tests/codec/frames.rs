//! Frames in both encodings.

use kerolox_protocol::requests::send::SendMessage;
use kerolox_protocol::*;
use proptest::prelude::*;

use crate::{decode, seeded};

fn with_header(encoding: Encoding, header: &[u8]) -> Result<Frame, FrameError> {
    let length = header.len() as u32;
    let words = [length + 4, (encoding as u32) << 24 | length].map(u32::to_be_bytes);
    decode([words.as_flattened(), header]).map(|mut frames| frames.remove(0))
}

fn json(header: &str) -> Result<Frame, FrameError> {
    with_header(Encoding::Json, header.as_bytes())
}

prop_compose! {
    fn any_frame()(
        (code, version, opaque, flag) in any::<(i16, i16, i32, i32)>(),
        language in 0..14u8,
        encoding in prop::sample::select(&[Encoding::Json, Encoding::Binary][..]),
        remark in "(?s).{0,12}",
        fields in prop::collection::vec(("[a-c]{0,2}|(?s).{0,5}", "[\\x00-\\x7Fé🚀]{0,20}"), 0..20),
        body in any::<Vec<u8>>(),
    ) -> Frame {
        let (code, version, language) = (code.into(), version.into(), Language(language));
        let head = Head { code, opaque, flag, version, language, encoding };
        Frame { head, remark: remark.into(), fields: fields.into_iter().collect(), body: body.into() }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_frame_survives_a_round_trip(frame in any_frame()) {
        prop_assert_eq!(decode([&*frame.to_bytes()?])?, [frame]);
    }

    #[test]
    fn a_cut_frame_is_awaited_and_a_cut_header_is_an_error(frame in any_frame()) {
        let bytes = frame.to_bytes()?;
        for at in 0..bytes.len() {
            prop_assert!(decode([&bytes[..at]])?.is_empty());
        }
        for at in 8..bytes.len() - frame.body.len() {
            prop_assert!(with_header(frame.head.encoding, &bytes[8..at]).is_err());
        }
    }

    #[test]
    fn a_damaged_frame_is_refused_or_can_be_sent_on(frame in any_frame(), at: prop::sample::Index, byte: u8) {
        let mut bytes = frame.to_bytes()?;
        *at.get_mut(&mut bytes) = byte;
        for frame in decode([&*bytes]).unwrap_or_default() {
            prop_assert_eq!(&decode([&*frame.to_bytes()?])?[0].fields, &frame.fields);
        }
    }
}

#[test]
fn both_headers_are_written_as_stock_peers_read_them() {
    let mut frame = Frame::request(RequestCode(105)).with_field("topic", "T");
    (frame.head.opaque, frame.head.encoding) = (1, Encoding::Binary);
    assert_eq!(
        const_hex::encode_upper(frame.to_bytes().unwrap()),
        "00000025 01 000021 0069 0C 01DF 00000001 00000000 00000000 0000000C 0005 746F706963 00000001 54"
            .replace(' ', "")
    );
    let frame = Frame::response(ResponseCode(0)).with_field("n", "7").with_field("p", "a\u{1}b");
    assert_eq!(
        str::from_utf8(&frame.to_bytes().unwrap()[8..]).unwrap(),
        r#"{"code":0,"extFields":{"n":"7","p":"a\u0001b"},"flag":1,"language":"RUST","opaque":0,"version":479}"#
    );
}

#[test]
fn a_cpp_send_has_bare_numbers_empty_strings_and_a_newline() {
    let header = r#"{"code":310,"extFields":{"AccessKey":"","OnsChannel":"ALIYUN","a":"g","b":"T","c":"TBW102","d":4,"e":-1,"f":0,"g":"1767225600000","h":7,"i":"","j":0,"m":"0"},"flag":0,"language":"CPP","opaque":3,"remark":"","version":333}"#;
    let frame = json(&format!("{header}\n")).unwrap();
    assert_eq!(
        (frame.head.language, frame.fields.get("OnsChannel")),
        (Language::CPP, Some("ALIYUN"))
    );
    let send = SendMessage::from_frame(&frame).unwrap();
    assert_eq!((send.default_queue_count, send.queue_id, send.flag), (4, -1, 7));
    assert_eq!((send.born_time_ms, send.properties, send.batch), (1_767_225_600_000, None, false));
    assert_eq!(json(&header.replace(',', " ,\r\n ")), Ok(frame));
}

#[test]
fn nulls_unknown_members_and_unknown_languages_are_accepted() {
    let frame = json(r#"{"code":1,"language":"ZIG","remark":null,"new":[{}],"extFields":{"a":null,"b":true,"c":"\ud83d\ude80"}}"#).unwrap();
    assert_eq!(frame.head.language, Language::OTHER);
    assert!(frame.fields.iter().eq([("b", "true"), ("c", "🚀")]));
    assert_eq!(json(r#"{"code":1,"extFields":null}"#).unwrap().fields.iter().len(), 0);
}

#[test]
fn of_a_repeated_field_the_last_counts() {
    let mut frame = Frame::request(RequestCode(105));
    frame.fields = [("topic", "old"), ("topic", "new")].into_iter().collect();
    for encoding in [Encoding::Json, Encoding::Binary] {
        frame.head.encoding = encoding;
        let read = decode([&*frame.to_bytes().unwrap()]).unwrap().remove(0);
        assert_eq!(read.fields.get("topic"), Some("new"));
        assert_eq!(requests::route::GetRoute::from_frame(&read).unwrap().topic, "new");
    }
}

#[test]
fn limits_hold_to_the_byte_and_to_the_field() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let empty = Frame::of(Head::request(RequestCode(1), 0, encoding), &());
        let room = FRAME_BYTES_MAX - empty.to_bytes().unwrap().len();
        let largest = empty.clone().with_body(vec![0; room]).to_bytes().unwrap();
        assert_eq!(Frame::length(&largest, FRAME_BYTES_MAX), Ok(Some(FRAME_BYTES_MAX)));
        assert!(Frame::length(&largest[..4], FRAME_BYTES_MAX - 1).is_err());
        let over = empty.clone().with_body(vec![0; room + 1]).to_bytes();
        assert!(matches!(over, Err(FrameError::TooLarge { .. })));

        for count in [FIELDS_MAX, FIELDS_MAX + 1] {
            let fields = (0..count).map(|n| (n.to_string(), "")).collect();
            let bytes = Frame { fields, ..empty.clone() }.to_bytes().unwrap();
            assert_eq!(decode([&*bytes]).is_ok(), count == FIELDS_MAX);
        }
    }
}

#[test]
fn a_wide_code_needs_the_json_header() {
    let mut frame = Frame::request(RequestCode::POP_MESSAGE);
    assert_eq!(decode([&*frame.to_bytes().unwrap()]).unwrap()[0].head.code, 200_050);
    frame.head.encoding = Encoding::Binary;
    assert_eq!(frame.to_bytes(), Err(FrameError::BinaryOverflow("the code")));
}
