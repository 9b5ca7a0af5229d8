//! Delay levels and delivery times.

use std::time::Duration;

use kerolox_broker::BrokerConfig;

use crate::fixture::*;

#[test]
fn no_kind_of_delay_ends_early() {
    let delay_levels = [20, 60].map(Duration::from_millis).into();
    let node = Node::with(BrokerConfig { delay_levels, ..BrokerConfig::default() });
    let mut wire = node.connect();
    wire.ok(&message("must not hold the others up").with("TIMER_DELAY_SEC", 3 * 24 * 3600));
    let delays = [
        ("DELAY", 1, 20),
        ("DELAY", 99, 60),
        ("TIMER_DELAY_MS", 1, 1),
        ("TIMER_DELAY_MS", 45, 45),
        ("TIMER_DELIVER_MS", 0, 70),
        ("TIMER_DELAY_SEC", 1, 1000),
    ];
    for ((name, value, delay_ms), offset) in delays.into_iter().zip(0..) {
        let due_ms = now_ms() + delay_ms;
        let value = if name == "TIMER_DELIVER_MS" { due_ms } else { value }.to_string();
        wire.ok(&message(name).with(name, &value));
        let got = wire.await_message(TOPIC, offset);
        assert!(got.record().store_time_ms >= due_ms, "{name} = {value} came early");
        assert_eq!(got.property(name), Some(&*value));
    }
    assert_eq!(wire.end_of(TOPIC), delays.len() as i64);
}

#[test]
fn a_delayed_message_keeps_its_queue_and_is_filtered_on_delivery() {
    let node = Node::start();
    let mut wire = node.connect();
    let request = message("m").to(TOPIC, 3).with("TAGS", "late").with("REAL_TOPIC", "elsewhere");
    let sent = wire.ok(&request.with("TIMER_DELAY_MS", 5));
    assert_eq!(sent.queue_id, 3);
    let got = wire.pull(&pull(0).of(TOPIC, 3).filtered("TAG", "late").held()).remove(0);
    assert_eq!((got.record().topic, got.record().queue_id), (TOPIC, 3));
    assert_eq!((got.property("REAL_TOPIC"), got.property("REAL_QID")), (Some(TOPIC), Some("3")));
}

#[test]
fn the_first_delay_property_decides_and_the_past_is_now() {
    let node = Node::start();
    let mut wire = node.connect();
    for (properties, at_once) in [
        (&[("DELAY", 0)][..], true),
        (&[("DELAY", -1)], true),
        (&[("TIMER_DELIVER_MS", 1)], true),
        (&[("TIMER_DELIVER_MS", i64::MIN)], true),
        (&[("TIMER_DELAY_MS", 3_600_000), ("TIMER_DELAY_SEC", 0)], true),
        (&[("TIMER_DELIVER_MS", 1), ("TIMER_DELAY_MS", 3_600_000)], false),
        (&[("TIMER_DELAY_SEC", 0), ("DELAY", 18)], false),
        (&[("DELAY", 0), ("TIMER_DELAY_SEC", 3600)], false),
    ] {
        let before = wire.end_of(TOPIC);
        wire.ok(&properties.iter().fold(message("m"), |it, (name, value)| it.with(name, value)));
        assert_eq!(wire.end_of(TOPIC) > before, at_once, "{properties:?}");
    }
}

#[test]
fn messages_that_are_due_together_arrive_once_and_in_order() {
    const COUNT: i64 = 3000;
    let node = Node::start();
    let mut wire = node.connect();
    (0..COUNT).for_each(|number| wire.oneway(&message(number.to_string()).with("DELAY", 1)));
    wire.ok(&message("last").with("DELAY", 1));
    eventually("all are delivered", || wire.end_of(TOPIC) > COUNT);
    let expected = (0..COUNT).map(|number| number.to_string()).chain(["last".into()]);
    assert!(wire.read_queue(TOPIC, 0).iter().map(Delivered::text).eq(expected));
}
