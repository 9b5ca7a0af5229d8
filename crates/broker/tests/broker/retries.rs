//! Messages that consumers hand back, and dead letters.

use std::time::Duration;

use kerolox_broker::BrokerConfig;
use kerolox_protocol::requests::retry::SendBack;
use kerolox_protocol::requests::send::SendMessage;

use crate::fixture::*;

const RETRIES: &str = "%RETRY%billing";
const DEAD_LETTERS: &str = "%DLQ%billing";

/// Level `n` waits `n` times 10 ms.
fn quick_node() -> Node {
    let delay_levels = (1..=5).map(|level| Duration::from_millis(10 * level)).collect();
    Node::with(BrokerConfig { delay_levels, ..BrokerConfig::default() })
}

#[test]
fn a_message_backs_off_until_it_is_a_dead_letter() {
    let node = quick_node();
    let mut wire = node.connect();
    let request = SendMessage { flag: 7, sys_flag: 1, ..message("hard") }.with("UNIQ_KEY", "K");
    let sent = wire.ok(&request);
    let mut offset = handle(&sent);
    for (tries, level) in [(1, Some(3)), (2, Some(4)), (3, Some(5)), (4, Some(5)), (5, None)] {
        let handed_back_ms = now_ms();
        wire.ok(&SendBack { reconsume_count_max: Some(4), ..send_back(offset) });
        let (topic, place) = if level.is_some() { (RETRIES, tries - 1) } else { (DEAD_LETTERS, 0) };
        let copy = wire.await_message(topic, place.into());
        let record = copy.record();
        assert_eq!((record.topic, record.reconsume_count), (topic, tries));
        assert_eq!((record.body, record.flag, record.sys_flag), (&b"hard"[..], 7, 1));
        assert_eq!((record.born_time_ms, record.born_host), (request.born_time_ms, wire.address()));
        assert_eq!(copy.property("DELAY").map(|it| it.parse().unwrap()), level);
        assert!(record.store_time_ms >= handed_back_ms + 10 * level.unwrap_or(0), "it came early");
        assert_eq!(copy.property("UNIQ_KEY"), Some("K"));
        assert_eq!(copy.property("RETRY_TOPIC"), Some(TOPIC));
        assert_eq!(copy.property("ORIGIN_MESSAGE_ID"), Some(&*sent.ids.0[0].to_string()));
        offset = copy.handle();
    }
    assert_eq!([TOPIC, RETRIES, DEAD_LETTERS].map(|topic| wire.end_of(topic)), [1, 4, 1]);
}

#[test]
fn a_consumer_may_choose_the_level_or_give_up() {
    let node = quick_node();
    let mut wire = node.connect();
    let offset = handle(&wire.ok(&message("m")));
    for (place, delay_level, stored) in [(0, 1, "1"), (1, i32::MAX, "5")] {
        wire.ok(&SendBack { delay_level, ..send_back(offset) });
        assert_eq!(wire.await_message(RETRIES, place).property("DELAY"), Some(stored));
    }
    wire.ok(&SendBack { delay_level: -1, ..send_back(offset) });
    assert_eq!(wire.bodies(&pull(0).of(DEAD_LETTERS, 0)), ["m"]);
}

#[test]
fn only_the_start_of_a_delivered_message_can_be_handed_back() {
    let node = quick_node();
    let mut wire = node.connect();
    // Its body is a record, so that some offsets inside it look like a start.
    wire.ok(&message("inner"));
    let inner = wire.await_message(TOPIC, 0);
    let outer = handle(&wire.ok(&message(&inner.0)));
    let waiting = handle(&wire.ok(&message("later").with("TIMER_DELAY_SEC", 3600)));
    let undecided = handle(&wire.ok(&half("undecided")));
    let others = [-1, i64::MIN, i64::MAX, undecided, undecided + 1, undecided + (1 << 32)];
    for offset in (outer + 1..=waiting).chain(others) {
        let request = SendBack { delay_level: -1, ..send_back(offset) };
        wire.refused(&request, 1, &format!("no delivered message has the offset {offset}"));
    }
    wire.refused(&SendBack { group: "a b".into(), ..send_back(outer) }, 29, "\"a b\"");
    assert_eq!(wire.end_of(DEAD_LETTERS), 0);
}

#[test]
fn a_plain_send_to_a_retry_topic_gets_the_dead_letter_test() {
    let node = quick_node();
    let mut wire = node.connect();
    let fallback = |body: &str, tries, reconsume_count_max| SendMessage {
        reconsume_count: Some(tries),
        reconsume_count_max,
        ..message(body).to(RETRIES, 0).with("DELAY", 3)
    };
    wire.ok(&fallback("at the limit", 2, Some(2)));
    wire.ok(&fallback("over it", 3, Some(2)));
    wire.ok(&fallback("over the group's", 17, None));
    wire.ok(&lock("ordered", &[0]));
    wire.ok(&fallback("from an ordered consumer", 2, Some(2)));

    let dead = wire.pull(&pull(0).of(DEAD_LETTERS, 0));
    let bodies: Vec<_> = dead.iter().map(Delivered::text).collect();
    assert_eq!(bodies, ["over it", "over the group's", "from an ordered consumer"]);
    assert!(dead.iter().all(|it| it.property("DELAY").is_none()));
    assert_eq!(wire.await_message(RETRIES, 0).text(), "at the limit");
}

#[test]
fn a_committed_or_delayed_message_is_retried_like_any_other() {
    let node = quick_node();
    let mut wire = node.connect();
    let sent = wire.ok(&half("committed"));
    wire.ok(&decide(&sent, COMMIT));
    wire.ok(&message("delayed").with("TIMER_DELAY_MS", 1));
    for (place, body) in [(0, "committed"), (1, "delayed")] {
        let delivered = wire.await_message(TOPIC, place);
        wire.ok(&send_back(delivered.handle()));
        let copy = wire.await_message(RETRIES, place);
        assert_eq!((copy.text().as_str(), copy.record().sys_flag), (body, 0));
    }
    wire.ok(&half("sent back by hand").to(RETRIES, 0));
    assert_eq!(wire.bodies(&pull(2).of(RETRIES, 0)), ["sent back by hand"]);
}

#[test]
fn the_longest_group_name_has_room_for_its_topics() {
    let node = quick_node();
    let mut wire = node.connect();
    let group = "g".repeat(248);
    let offset = handle(&wire.ok(&message("m")));
    for (prefix, delay_level) in [("%RETRY%", 1), ("%DLQ%", -1)] {
        wire.ok(&SendBack { group: group.as_str().into(), delay_level, ..send_back(offset) });
        let topic = format!("{prefix}{group}");
        assert_eq!(wire.await_message(&topic, 0).record().topic, topic);
    }
    wire.refused(&SendBack { group: (group + "g").into(), ..send_back(offset) }, 29, "than 248");
}
