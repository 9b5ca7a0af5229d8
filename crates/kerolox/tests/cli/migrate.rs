//! `kerolox migrate`, between two brokers in this process. The `migrate` suite of
//! `cargo xtask interop` moves from Apache RocketMQ and back, under load.

use kerolox::Ephemeral;
use kerolox::config::Address;
use kerolox_client::admin::GroupConfig;
use serde_json::json;

use crate::fixture::*;

const MIGRATE: &str = "migrate --from broker-a --to new --settle 10ms";

/// The old broker has five messages, of which a group that is not running has read two.
fn two_brokers() -> (Cli, Ephemeral) {
    let old = Ephemeral::start().unwrap();
    let name_server = Address { host: "127.0.0.1".into(), port: Some(old.name_server().port()) };
    let cli = Cli::on(old);
    cli.ok("topic create TOPIC --queues 2");
    cli.send("", lines(0..5), 5);
    cli.ok("consume TOPIC --group GROUP --count 2");
    let new = Ephemeral::start_with(|config| {
        (config.broker.name, config.listener.name_servers) = ("new".into(), vec![name_server]);
    });
    becomes(|| cli.json("cluster").as_array().unwrap().len(), 2);
    (cli, new.unwrap())
}

fn offsets_on_new(cli: &Cli) -> Vec<Option<u64>> {
    cli.with_client(async |client| {
        let (new, mut offsets) = (client.admin().broker("new").await.unwrap(), Vec::new());
        for stats in new.queues(&cli.topic).await.unwrap() {
            offsets.push(new.committed(&cli.group, &stats.queue).await.unwrap());
        }
        offsets
    })
}

#[test]
fn a_group_gets_offsets_on_the_new_queues_and_what_is_left_is_shown() {
    let (cli, _new) = two_brokers();
    cli.ok("send TOPIC later --delay 1h");
    cli.ok("topic create unread --broker broker-a");
    cli.ok("send unread forgotten");

    let plan = cli.json(&format!("{MIGRATE} --dry-run"));
    assert_eq!(plan["steps"].as_array().unwrap().len(), 4, "the group, and three topics");
    assert_eq!(
        plan["unread"],
        json!([{ "group": cli.group, "topic": cli.topic, "members": 0, "unread": 3 }])
    );
    assert_eq!(
        plan["also_left"],
        json!([
            { "also_left": "delayed", "topic": null, "messages": 1 },
            { "also_left": "read by no group", "topic": "unread", "messages": 1 },
        ])
    );
    assert_eq!(cli.json(MIGRATE), plan);
    assert_eq!(offsets_on_new(&cli), [Some(0), Some(0)]);
    assert_eq!(cli.json(MIGRATE)["steps"], json!([]));
}

#[test]
fn a_drain_moves_producers_and_the_wait_ends_when_the_group_has_caught_up() {
    let (cli, _new) = two_brokers();
    cli.run(&format!("{MIGRATE} --drain")).fails(6, &["away from broker-a"]);
    let drained = cli.run(&format!("{MIGRATE} --drain --yes"));
    assert!(
        drained.stderr.contains("3 messages left to drain (3 for groups that are not running)")
    );
    let broker_of_send = || {
        let receipt = cli.run("send TOPIC new --receipts").stdout;
        serde_json::from_slice(&receipt).ok().map(|it: serde_json::Value| it["broker"].clone())
    };
    becomes(broker_of_send, Some(json!("new")));

    let wait = cli.start(&format!("{MIGRATE} --wait"));
    let mut rest =
        Vec::from_iter(cli.ok("consume TOPIC --group GROUP --to-end").lines().map(String::from));
    rest.sort();
    assert_eq!(rest, ["2", "3", "4", "new"]);
    assert_eq!(
        wait.end(),
        (Some(0), "there is nothing to copy\nbroker-a is drained, and can be stopped\n".into())
    );

    let offsets = offsets_on_new(&cli);
    cli.ok(MIGRATE);
    assert_eq!(offsets_on_new(&cli), offsets, "a repeat keeps the group's place");
}

#[test]
fn a_run_that_was_interrupted_is_finished() {
    let (cli, new) = two_brokers();
    let alone = Cli::at(new.name_server().to_string(), None);
    alone.ok(&cli.names("topic create TOPIC --queues 2"));
    alone.ok(&cli.names("topic update TOPIC --access read"));
    let steps = cli.json(MIGRATE)["steps"].take();
    assert!(
        steps
            .as_array()
            .unwrap()
            .contains(&json!({ "step": "open", "kind": "topic", "name": cli.topic }))
    );
    assert_eq!(offsets_on_new(&cli), [Some(0), Some(0)]);
    alone.ok(&cli.names("send TOPIC open"));
}

#[test]
fn a_target_that_clients_could_not_use_is_refused() {
    let cli = Cli::on(Ephemeral::start().unwrap());
    let twin = Ephemeral::start().unwrap();
    let stranger = Ephemeral::start_with(|config| config.broker.name = "new".into()).unwrap();
    let to = |server: &Ephemeral| {
        format!("migrate --from broker-a --to {} --drain --yes", server.broker())
    };
    cli.run(&to(&twin)).fails(2, &["--broker-name"]);
    cli.run(&to(&stranger)).fails(3, &["--namesrv"]);
    assert_eq!(cli.json("cluster")[0]["writable"], true);
}

#[test]
fn a_groups_settings_replace_the_defaults_and_nothing_else() {
    let (cli, _new) = two_brokers();
    let group = |name: &str, retry_max_times| GroupConfig {
        group_name: name.into(),
        retry_max_times,
        ..GroupConfig::default()
    };
    let settings = cli.with_client(async |client| {
        let [old, new] = &client.admin().brokers().await.unwrap()[..] else {
            panic!("not two brokers")
        };
        for (name, on_new) in [("chosen", 5), ("default", 16)] {
            old.set_group(&group(name, 3)).await.unwrap();
            new.set_group(&group(name, on_new)).await.unwrap();
        }
        cli.ok(MIGRATE);
        new.groups().await.unwrap()
    });
    assert_eq!(settings, [group("chosen", 5), group(&cli.group, 16), group("default", 3)]);
}
