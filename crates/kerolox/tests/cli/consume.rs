//! `kerolox consume`.

use kerolox::{Config, Server};

use crate::fixture::*;

#[test]
fn looking_moves_no_offset_and_a_group_goes_on_after_exactly_its_count() {
    let cli = Cli::new();
    cli.send("--order-key one", lines(0..10), 10);
    assert_eq!(cli.ok("consume TOPIC --group GROUP --count 3"), lines(0..3));

    let before = cli.json("group show GROUP")["queues"].take();
    assert_eq!(sum(&before, "lag"), 7);
    assert_eq!(cli.ok("consume TOPIC --from-start --count 9"), lines(0..9));
    assert_eq!(cli.ok("consume TOPIC --to-end"), lines(0..10));
    assert_eq!(cli.json("group show GROUP")["queues"], before);
    assert_eq!(cli.json("topic show TOPIC")["groups"].as_array().unwrap().len(), 1);

    assert_eq!(cli.ok("consume TOPIC --group GROUP --to-end"), lines(3..10));
    assert_eq!(cli.ok("consume TOPIC --group GROUP --to-end"), "");
}

#[test]
fn it_waits_for_its_topic_prints_each_message_as_it_comes_and_ends_on_an_interrupt() {
    let cli = Cli::without_topic();
    let mut consume = cli.start("consume TOPIC");
    assert_eq!(consume.note(), cli.names("the topic TOPIC does not exist yet; waiting for it"));
    for body in ["first", "second"] {
        cli.ok(&format!("send TOPIC {body}"));
        assert_eq!(consume.line(), body);
    }
    consume.interrupt();
    assert_eq!(consume.end(), (Some(0), String::new()));
    cli.run("consume TOPIC-none --to-end").fails(3, &["no topic"]);
}

#[test]
fn a_start_time_and_filters_choose_the_messages() {
    let cli = Cli::new();
    cli.send("old --tag a --property n=1", "", 1);
    cli.send("new --tag b --property n=2", "", 2);
    let since = cli.messages("TOPIC")[1]["stored_at"].take();
    for (flags, expected) in [
        (&*format!("--since {}", since.as_str().unwrap()), "new\n"),
        ("--since 1h", "old\nnew\n"),
        ("--since 2100-01-01T00:00:00Z", ""),
        ("--tag a --tag c", "old\n"),
        ("--sql n>1", "new\n"),
        ("--count 0", ""),
    ] {
        assert_eq!(cli.ok(&format!("consume TOPIC --to-end {flags}")), expected, "{flags}");
    }
    cli.run("consume TOPIC --since yesterday").fails(2, &["such as 10m"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_group_keeps_what_was_not_written() {
    let cli = Cli::new();
    cli.send("only", "", 1);
    let mut idle = cli.start("consume TOPIC --from-start");
    assert_eq!(idle.line(), "only");
    idle.stdout = None;
    assert_eq!(idle.end(), (Some(0), String::new()));

    cli.send("", format!("{}\n", "x".repeat(999)).repeat(2000), 2001);
    for line in ["consume TOPIC --from-start", "consume TOPIC --group GROUP"] {
        let mut busy = cli.start(line);
        busy.line();
        busy.stdout = None;
        assert_eq!(busy.end(), (Some(0), String::new()));
    }
    // A pipe holds 64 KiB.
    assert!(sum(&cli.json("group show GROUP")["queues"], "lag") > 1900);
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let cli = Cli::new();
    let hostile = r"\u001b]0;owned\u0007\u009b\r\u202e";
    let line = format!(
        r#"{{"body":"{hostile}","tag":"x{hostile}","keys":["k","{hostile}"],"properties":{{"{hostile}":"{hostile}"}}}}"#
    );
    cli.send("--json", &line, 1);
    let has_key = || cli.run("message TOPIC --key k").code;
    becomes(has_key, Some(0));
    let is_safe = |(code, screen): (_, String)| {
        let steers = |c: char| c.is_control() || c == '\u{202e}';
        code == Some(0) && screen.contains("owned") && !screen.replace("\r\n", "").contains(steers)
    };
    for line in ["consume TOPIC --to-end", "message TOPIC --key k"] {
        assert!(is_safe(cli.on_terminal(line, "")), "{line}");
        assert!(is_safe(cli.on_terminal(&format!("{line} --json"), "")), "{line} --json");
    }
    cli.send("--json", &line, 2);
    becomes(|| cli.ok("message TOPIC --key k --json").lines().count(), 2);
    assert!(is_safe(cli.on_terminal("message TOPIC --key k", "")));
    assert_eq!(cli.ok("consume TOPIC --to-end --count 1"), "\x1b]0;owned\x07\u{9b}\r\u{202e}\n");
}

#[test]
fn it_follows_a_topic_through_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let mut config = Config { data: data.path().into(), ..Config::default() };
    (config.listener.namesrv_port, config.listener.broker_port) = (0, 0);
    let server = Server::start(config.clone()).unwrap();
    let name_server = server.addresses()[0].name_server.unwrap();
    let cli = Cli::at(name_server.to_string(), None);
    cli.send("before", "", 1);
    let mut consume = cli.start("consume TOPIC --from-start");
    assert_eq!(consume.line(), "before");

    server.stop().unwrap();
    assert!(consume.note().ends_with("; trying on"));
    config.listener.namesrv_port = name_server.port();
    let _on_another_broker_port = Server::start(config).unwrap();
    cli.send("after", "", 2);
    assert_eq!(consume.line(), "after");
}
