//! Frames as the C++ and Go clients write them, and frames that nobody should.

use std::io::Read;

use kerolox_protocol::requests::membership::GetConsumerList;
use kerolox_protocol::requests::pull::Pulled;
use kerolox_protocol::requests::send::SendMessage;
use kerolox_protocol::{Encoding, Frame, Head, Payload, Request, RequestCode, VERSION};

use crate::fixture::*;

fn json_frame(header: &str, body: &[u8]) -> Vec<u8> {
    let lengths = [4 + header.len() + body.len(), header.len()].map(|it| (it as u32).to_be_bytes());
    [lengths.as_flattened(), header.as_bytes(), body].concat()
}

fn exchange(wire: &mut Wire, header: &str, body: &[u8]) -> Frame {
    wire.write(&json_frame(header, body));
    let reply = wire.response(-7);
    assert_eq!((reply.head.encoding, reply.head.version), (Encoding::Json, VERSION));
    reply
}

/// C++ ends its header with a newline, and signs even without credentials.
fn as_cpp(wire: &mut Wire, code: i32, fields: &str, body: &[u8]) -> Frame {
    let comma = if fields.is_empty() { "" } else { "," };
    let fields = format!(r#""AccessKey":"","OnsChannel":"ALIYUN","Signature":"x="{comma}{fields}"#);
    let rest = r#""flag":0,"language":"CPP","opaque":-7,"remark":"","version":333"#;
    exchange(wire, &format!("{{\"code\":{code},\"extFields\":{{{fields}}},{rest}}}\n"), body)
}

fn as_go(wire: &mut Wire, code: i32, fields: &str, body: &[u8]) -> Frame {
    let rest = r#""language":"GO","version":317,"opaque":-7,"flag":0,"remark":"""#;
    exchange(wire, &format!(r#"{{"code":{code},{rest},"extFields":{{{fields}}}}}"#), body)
}

#[track_caller]
fn succeeded(reply: Frame) -> Frame {
    assert_eq!(reply.head.code, 0, "{:?}", reply.remark);
    reply
}

fn bodies(reply: Frame) -> Vec<String> {
    let pulled = Pulled::from_frame(&succeeded(reply)).unwrap();
    Delivered::all(&pulled).iter().map(Delivered::text).collect()
}

#[test]
fn the_cpp_client_sends_and_pulls_with_bare_numbers() {
    let node = Node::start();
    let wire = &mut node.connect();
    let send = |batch| {
        format!(
            r#""a":"shop","b":"orders","c":"TBW102","d":4,"e":0,"f":0,"g":"1700000000000","h":-1,
               "i":"TAGS\u0001a\u0002","j":"0","k":"0","l":16,"m":"{batch}""#
        )
    };
    let sent = succeeded(as_cpp(wire, 310, &send(false), b"one"));
    assert_eq!(sent.fields.get("msgId").map(str::len), Some(32));
    assert_eq!(sent.fields.get("TRACE_ON"), Some("true"));
    let entries = batch(&[message("two").with("TAGS", "b"), message("three").with("TAGS", "a")]);
    let sent = succeeded(as_cpp(wire, 310, &send(true), &entries.body));
    assert_eq!(sent.fields.get("queueOffset"), Some("1"));

    let pull = r#""commitOffset":"0","consumerGroup":"billing","maxMsgNums":32,"queueId":0,
        "queueOffset":"0","subVersion":"0","subscription":"a","suspendTimeoutMillis":"15000",
        "sysFlag":6,"topic":"orders""#;
    assert_eq!(bodies(as_cpp(wire, 11, pull, b"")), ["one", "three"]);

    // It means this as oneway, but the bit never reaches the wire.
    let commit = r#""commitOffset":"3","consumerGroup":"billing","queueId":0,"topic":"orders""#;
    succeeded(as_cpp(wire, 15, commit, b""));
    assert_eq!(wire.ok(&committed()).offset, 3);
}

#[test]
fn the_cpp_client_joins_with_ordinals_and_leaves_with_an_empty_group() {
    let node = Node::start();
    let wire = &mut node.connect();
    let heartbeat = br#"{"clientID":"cpp","consumerDataSet":[{"consumeFromWhere":4,"consumeType":1,
        "groupName":"billing","messageModel":1,"subscriptionDataSet":[
        {"codeSet":[0],"subString":"a","subVersion":"1700000000000","tagsSet":["a"],"topic":"orders"},
        {"subString":"*","subVersion":"1700000000000","topic":"%RETRY%billing"}]}]}
"#;
    succeeded(as_cpp(wire, 34, "", heartbeat));
    let list = succeeded(as_cpp(wire, 38, r#""consumerGroup":"billing""#, b""));
    assert_eq!(list.body, r#"{"consumerIdList":["cpp"]}"#);

    let queue = r#"{"brokerName":"broker-a","queueId":1,"topic":"orders"}"#;
    let claim =
        format!("{{\"clientId\":\"cpp\",\"consumerGroup\":\"billing\",\"mqSet\":[{queue}]}}\n");
    let locked = succeeded(as_cpp(wire, 41, "", claim.as_bytes()));
    assert_eq!(locked.body, format!(r#"{{"lockOKMQSet":[{queue}]}}"#));

    let leave = r#""clientID":"cpp","consumerGroup":"billing","producerGroup":"""#;
    succeeded(as_cpp(wire, 35, leave, b""));
    wire.refused(&GetConsumerList { group: GROUP.into() }, 1, "no members");
}

#[test]
fn the_go_client_is_filtered_by_its_heartbeat_whatever_its_pull_claims() {
    let node = Node::start();
    let wire = &mut node.connect();
    for (tag, price) in [("已付", "5"), ("open", "50")] {
        // A limit of 0 tries must not make a dead letter of an ordinary send.
        let send = format!(
            r#""producerGroup":"shop","topic":"orders","queueId":"0","sysFlag":"0","flag":"0",
               "bornTimestamp":"1700000000000","reconsumeTimes":"1","maxReconsumeTimes":"0",
               "unitMode":"false","batch":"false","defaultTopic":"TBW102","defaultTopicQueueNums":"4",
               "properties":"TAGS\u0001{tag}\u0002price\u0001{price}\u0002""#
        );
        succeeded(as_go(wire, 10, &send, tag.as_bytes()));
    }
    let pull = r#""consumerGroup":"billing","topic":"orders","queueId":"0","queueOffset":"0",
        "maxMsgNums":"32","sysFlag":"2","commitOffset":"0","suspendTimeoutMillis":"20000",
        "subscription":"","subVersion":"0","expressionType":"TAG""#;
    assert_eq!(as_go(wire, 11, pull, b"").head.code, 24);
    for (kind, expression, expected) in [("", "已付", "已付"), ("SQL92", r"price \u003e 9", "open")]
    {
        let heartbeat = format!(
            r#"{{"clientID":"go","producerDataSet":[],"consumerDataSet":[{{"groupName":"billing",
                "consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING","consumeFromWhere":"UNKNOWN",
                "subscriptionDataSet":[{{"classFilterMode":false,"topic":"orders","subString":"{expression}",
                "tagsSet":[],"codeSet":["-12345"],"subVersion":1700000000000000000,
                "expressionType":"{kind}"}}],"unitMode":false}}]}}"#
        );
        let reply = succeeded(as_go(wire, 34, "", heartbeat.as_bytes()));
        assert_eq!(reply.fields.get("IS_SUPPORT_HEART_BEAT_V2"), None);
        assert_eq!(bodies(as_go(wire, 11, pull, b"")), [expected]);
    }
}

fn frame(code: i32, request: &impl Request) -> Frame {
    Frame::of(Head::request(RequestCode(code), 0, Encoding::Json), request)
}

#[test]
fn the_batch_field_decides_and_the_code_does_not() {
    let node = Node::start();
    let mut wire = node.connect();
    succeeded(wire.ok(&frame(320, &message("alone"))));
    succeeded(wire.ok(&frame(320, &batch(&[message("a"), message("b")]))));
    assert_eq!(bodies(wire.ok(&frame(361, &pull(0)))), ["alone", "a", "b"]);
}

#[test]
fn a_sender_cannot_make_a_record_claim_ipv6_hosts() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&SendMessage { sys_flag: 0x31, ..message("m") });
    assert_eq!(wire.await_message(TOPIC, 0).record().sys_flag, 0x01);
}

#[test]
fn an_unknown_code_or_a_bad_field_is_named_and_the_connection_lives() {
    let node = Node::start();
    let mut wire = node.connect();
    for code in [9999, -1, 400, 200_050] {
        wire.refused(&frame(code, &pull(0)), 3, &code.to_string());
    }
    let without = |mut frame: Frame, name| {
        frame.fields = frame.fields.iter().filter(|field| field.0 != name).collect();
        frame
    };
    wire.refused(&without(frame(310, &message("m")), "b"), 1, "topic");
    wire.refused(&without(frame(11, &pull(0)), "queueOffset"), 1, "queueOffset");
    wire.refused(&frame(310, &message("m")).with_field("e", "first"), 1, "queueId");
    wire.refused(&frame(15, &commit(0)).with_field("commitOffset", "1e99"), 1, "commitOffset");
    for code in [34, 41, 42, 46] {
        wire.refused(&Frame::request(RequestCode(code)).with_body("{\"a\":"), 1, "body");
    }
    assert_eq!(wire.ok(&message("m")).queue_offset, 0);
}

#[test]
fn a_malformed_frame_closes_only_its_connection_with_one_log_line() {
    let node = Node::start();
    let mut bystander = node.connect();
    for (bytes, cause) in [
        (&[0, 0, 0, 3, 0, 0, 0][..], "short"),
        (&[0, 0, 0, 5, 0, 0, 0, 9, 0], "header"),
        (&[0, 0, 0, 5, 7, 0, 0, 1, 0], "encoding"),
        (&[0x7F, 0xFF, 0xFF, 0xFF], "limit"),
        (&json_frame("{\"code\":", b""), "JSON"),
        (b"GET / HTTP/1.1\r\n\r\n", "HTTP"),
    ] {
        let mut wire = node.connect();
        // An earlier connection of any test may have had this port.
        let peer = wire.address().to_string();
        let earlier = logged(&peer).len();
        wire.write(bytes);
        assert_eq!(wire.stream.read(&mut [0]).unwrap(), 0, "{cause}");
        eventually("it is logged", || logged(&peer).len() > earlier);
        let lines = &logged(&peer)[earlier..];
        assert!(matches!(lines, [line] if line.contains(cause)), "{cause}: {lines:?}");
        bystander.ok(&message(cause));
    }
}
