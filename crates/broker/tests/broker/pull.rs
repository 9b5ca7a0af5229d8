//! What a pull finds, when it is held, and what it is refused for.

use kerolox_broker::BrokerConfig;
use kerolox_protocol::requests::membership::{CheckClientConfig, ClientConfig};
use kerolox_protocol::requests::pull::{PullMessage, Pulled, pull_flag};
use kerolox_protocol::requests::topic::CreateTopic;
use kerolox_protocol::{Json, ResponseCode};

use crate::fixture::*;

/// The code, the next offset and the number of messages.
fn state(pulled: &Pulled) -> (i32, i64, usize) {
    (pulled.status.0, pulled.next_offset, Delivered::all(pulled).len())
}

#[test]
fn each_state_has_its_code_and_next_offset() {
    let node = Node::start();
    let mut wire = node.connect();
    assert_eq!(state(&wire.ok(&pull(0))), (19, 0, 0));
    assert_eq!(state(&wire.ok(&pull(1).held())), (21, 0, 0));
    for tag in ["a", "b", "a", "b"] {
        wire.ok(&message(tag).with("TAGS", tag));
    }
    for (request, expected) in [
        (pull(0), (0, 4, 4)),
        (PullMessage { messages_max: 2, ..pull(1) }, (0, 3, 2)),
        (pull(0).filtered("TAG", "a"), (0, 4, 2)),
        (pull(3).filtered("TAG", "a").held(), (20, 4, 0)),
        (pull(0).filtered("SQL92", "TAGS = 'c'").held(), (20, 4, 0)),
        (pull(4), (19, 4, 0)),
        (pull(5).held(), (21, 4, 0)),
        (pull(i64::MAX), (21, 4, 0)),
        (pull(-1).held(), (21, 0, 0)),
        (pull(i64::MIN), (21, 0, 0)),
    ] {
        let pulled = wire.ok(&request);
        assert_eq!(state(&pulled), expected, "{request:?}");
        assert_eq!((pulled.min_offset, pulled.max_offset, pulled.suggested_broker_id), (0, 4, 0));
    }
}

#[test]
fn a_reply_is_bounded_in_bytes_but_holds_at_least_one_message() {
    let node = Node::start();
    let mut wire = node.connect();
    for kib in [100, 100, 100, 1000, 1] {
        wire.ok(&message(vec![b'x'; kib << 10]));
    }
    let all = |offset| PullMessage { messages_max: i32::MAX, ..pull(offset) };
    assert_eq!(state(&wire.ok(&all(0))), (0, 2, 2));
    assert_eq!(state(&wire.ok(&all(3))), (0, 4, 1));
}

#[test]
fn filters_select_on_the_broker() {
    let node = Node::start();
    let mut wire = node.connect();
    // Java gives "Aa" and "BB" one hash.
    for (tag, price) in [("Aa", 5), ("BB", 15), ("已付", 25)] {
        wire.ok(&message(tag).with("TAGS", tag).with("price", price));
    }
    wire.ok(&message("bare"));
    for (kind, expression, expected) in [
        ("TAG", "Aa", &["Aa"][..]),
        ("TAG", " 已付 ||BB|| ", &["BB", "已付"]),
        ("TAG", "aa", &[]),
        ("", "", &["Aa", "BB", "已付", "bare"]),
        ("SQL92", "price BETWEEN 10 AND 30 AND TAGS <> 'BB'", &["已付"]),
        ("SQL92", "price IS NULL OR price < 10", &["Aa", "bare"]),
    ] {
        assert_eq!(wire.bodies(&pull(0).filtered(kind, expression)), expected, "{expression}");
    }
}

#[test]
fn a_filter_reports_its_progress_through_a_long_run_of_misses() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&batch(&vec![message("miss").with("TAGS", "miss"); 20_000]));
    wire.ok(&message("hit").with("TAGS", "hit"));
    for (kind, expression) in [("TAG", "hit"), ("SQL92", "TAGS = 'hit'")] {
        let mut pulled = wire.ok(&pull(0).filtered(kind, expression));
        assert_eq!(pulled.status, ResponseCode::PULL_RETRY_IMMEDIATELY);
        while pulled.status == ResponseCode::PULL_RETRY_IMMEDIATELY {
            pulled = wire.ok(&pull(pulled.next_offset).filtered(kind, expression));
        }
        assert_eq!(state(&pulled), (0, 20_001, 1));
    }
}

#[test]
fn a_bad_expression_is_refused_wherever_it_comes_in() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&message("m"));
    let check = |subscription_data| CheckClientConfig {
        config: Json::new(&ClientConfig { subscription_data, ..ClientConfig::default() }),
    };
    wire.ok(&check(subscription("SQL92", "a > 1")));
    for (kind, expression, cause) in [
        ("SQL92", "a >", "at character 4"),
        ("SQL92", "a LIKE 'b%'", "LIKE"),
        ("SQL92", "", "found the end"),
        ("SQL92", &"(".repeat(50_000), "nested more than"),
        ("SQL92", &"a OR ".repeat(200_000), "the limit is"),
        ("TAG", "||", "names no tag"),
        ("TAG", &"a||".repeat(2000), "more than 1024 tags"),
        ("REGEX", "a", "neither TAG nor SQL92"),
    ] {
        wire.refused(&pull(0).filtered(kind, expression), 23, cause);
        wire.refused(&check(subscription(kind, expression)), 23, cause);
        wire.ok(&heartbeat("c", &[member(GROUP, subscription(kind, expression))]));
        wire.refused(&pull(0).as_member(GROUP, 1), 23, cause);
    }
}

#[test]
fn a_bad_pull_is_refused_and_commits_nothing() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&message("m"));
    wire.ok(&CreateTopic { perm: 2, ..topic("write_only", 1) });
    let sys_flag = pull_flag::SUBSCRIPTION | pull_flag::COMMIT_OFFSET;
    let good = || PullMessage { sys_flag, commit_offset: 1, ..pull(0) };
    wire.refused(&good().of("absent", 0), 17, "\"absent\" does not exist");
    wire.refused(&good().of("a b", 0), 29, "contains ' '");
    wire.refused(&good().of("write_only", 0), 16, "may not be read");
    wire.refused(&good().of(TOPIC, QUEUES), 29, "no queue 4");
    wire.refused(&good().of(TOPIC, -1), 29, "no queue -1");
    wire.refused(&PullMessage { group: "a.b".into(), ..good() }, 29, "group name \"a.b\"");
    wire.refused(&PullMessage { messages_max: 0, ..good() }, 29, "maxMsgNums is 0");
    wire.refused(&good().filtered("SQL92", "a >"), 23, "a >");
    wire.refused(&committed(), 22, "no offset");
}

#[test]
fn settings_close_the_broker_to_readers_or_to_new_groups() {
    let node = Node::with(BrokerConfig { permission: 2, ..BrokerConfig::default() });
    node.connect().refused(&pull(0), 16, "serves no reads");

    let node = Node::with(BrokerConfig { auto_create_groups: false, ..BrokerConfig::default() });
    let mut wire = node.connect();
    wire.refused(&pull(0), 26, "\"billing\" does not exist");
    wire.refused(&commit(0), 26, "\"billing\" does not exist");
    wire.refused(&send_back(0), 26, "\"billing\" does not exist");
    let tool = PullMessage { group: "TOOLS_CONSUMER".into(), ..pull(0) };
    assert_eq!(state(&wire.ok(&tool)), (19, 0, 0));
}

#[test]
fn a_held_pull_delays_nothing_and_wakes_for_its_own_queue() {
    let node = Node::start();
    let mut wire = node.connect();
    let [first, second] = [0, 1].map(|queue_id| wire.start(&pull(0).of(TOPIC, queue_id).held()));
    let filtered = wire.start(&pull(0).filtered("TAG", "other").held());
    wire.ok(&message("m"));
    assert_eq!(state(&wire.finish(first).unwrap()), (0, 1, 1));
    assert_eq!(state(&wire.finish(filtered).unwrap()), (20, 1, 0));
    wire.ok(&message("m").to(TOPIC, 1));
    assert_eq!(state(&wire.finish(second).unwrap()), (0, 1, 1));
}

#[test]
fn a_held_pull_ends_when_its_time_is_up() {
    let node = Node::start();
    let mut wire = node.connect();
    for hold_ms in [i64::MIN, 0, 50] {
        let asked_ms = now_ms();
        assert_eq!(state(&wire.ok(&PullMessage { hold_ms, ..pull(0).held() })), (19, 0, 0));
        assert!(now_ms() - asked_ms >= hold_ms, "it was not held");
    }
}

#[test]
fn a_pull_commits_on_arrival_and_not_on_waking() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&batch(&[message("a"), message("b")]));
    let sys_flag = pull_flag::SUBSCRIPTION | pull_flag::COMMIT_OFFSET | pull_flag::HOLD;
    let held = wire.start(&PullMessage { sys_flag, commit_offset: 1, ..pull(2) });
    assert_eq!(wire.ok(&committed()).offset, 1);
    wire.ok(&commit(2));
    wire.ok(&message("c"));
    assert_eq!(state(&wire.finish(held).unwrap()), (0, 3, 1));
    assert_eq!(wire.ok(&committed()).offset, 2);

    wire.ok(&PullMessage { sys_flag, commit_offset: 99, ..pull(0) });
    assert_eq!(wire.ok(&committed()).offset, 2);
}

#[test]
fn a_stopping_broker_answers_its_held_pulls() {
    let node = Node::start();
    let mut wire = node.connect();
    let held = wire.start(&PullMessage { hold_ms: i64::MAX, ..pull(0).held() });
    wire.ok(&pull(0));
    node.broker.drain();
    assert_eq!(wire.finish::<Pulled>(held).unwrap_err().code.0, 14);
    wire.refused(&pull(0).held(), 14, "stopping");
}
