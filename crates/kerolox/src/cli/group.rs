//! `kerolox group`.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use kerolox_client::admin::{Lag, MessageModel, Move, ResendTo};
use kerolox_client::{Admin, Client, Error, Start};
use serde_json::json;

use super::terminal::{Consent, Output, Table, count, note, progress};
use super::topic::belongs_to_a_group;
use super::{CALLS_AT_ONCE, Exit, message, parse_time};

#[derive(clap::Args)]
pub struct Group {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the consumer groups, with how far each is behind (the default)
    List,
    /// Show a group's lag in each queue, its subscriptions and its connected members
    Show { group: String },
    /// Create a group on each broker that lacks it
    Create { group: String },
    /// Move a group, so that it consumes messages again or skips them
    Reset {
        group: String,
        /// start, end, an age such as 10m, or a time in UTC such as 2030-01-31T08:00:00Z
        #[arg(long, value_name = "WHERE", value_parser = parse_position)]
        to: Start,
        /// The topic; may be repeated [default: all that the group consumes]
        #[arg(long = "topic", value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group with its offsets, retries and dead letters
    Delete {
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the messages that a group has given up on, and that have not been sent back
    DeadLetters {
        group: String,
        /// Only the oldest N [default: 100, or with --json all]
        #[arg(short, long, value_name = "N")]
        count: Option<u64>,
    },
    /// Send a group's dead letters back to it
    Resend {
        group: String,
        /// Only the oldest N
        #[arg(short, long, value_name = "N")]
        count: Option<u64>,
        /// Send them to the topics that they came from, where every group gets them again
        #[arg(long)]
        to_topic: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

fn parse_position(text: &str) -> Result<Start, String> {
    match text.trim().to_lowercase().as_str() {
        "start" | "earliest" => Ok(Start::First),
        "end" | "latest" | "now" => Ok(Start::Last),
        _ => parse_time(text).map(Start::Time).map_err(|error| format!("{error}, or start or end")),
    }
}

/// Runs one action.
pub async fn run(Group { action, output }: Group, client: Client) -> Result<()> {
    let admin = &client.admin();
    match action.unwrap_or(Action::List) {
        Action::List => list(admin, output).await,
        Action::Show { group } => show(admin, &group, output).await,
        Action::Create { group } => {
            let created = admin.create_group(&group).await?;
            let sentence = match created {
                true => format!("created the group {group}"),
                false => format!("the group {group} exists already"),
            };
            output.done(sentence, json!({ "group": group, "created": created }))
        }
        Action::Reset { group, to, topics, consent } => {
            reset(admin, &group, to, topics.into_iter().collect(), &consent, output).await
        }
        Action::Delete { group, consent } => delete(admin, &group, &consent, output).await,
        Action::DeadLetters { group, count } => dead_letters(admin, &group, count, output).await,
        Action::Resend { group, count, to_topic, consent } => {
            let to = if to_topic { ResendTo::Topic } else { ResendTo::Group };
            resend(admin, &group, to, count.unwrap_or(u64::MAX), &consent, output).await
        }
    }
}

/// The topics that a group consumes, apart from its own.
fn topics_of(lag: &[Lag]) -> BTreeSet<String> {
    let topics = lag.iter().map(|lag| lag.queue.topic.to_string());
    topics.filter(|topic| !belongs_to_a_group(topic)).collect()
}

async fn list(admin: &Admin, output: Output) -> Result<()> {
    let groups = admin.groups().await?;
    let bar = progress("groups", Some(groups.len() as u64));
    let row = async |group: &String| {
        let (members, lag, dead_letters) = tokio::try_join!(
            admin.members(group),
            admin.lag(group),
            admin.dead_letter_count(group)
        )?;
        bar.inc(1);
        let members = members.map_or(0, |members| members.connection_set.len());
        let behind = (!lag.is_empty()).then(|| lag.iter().map(Lag::messages).sum::<u64>());
        anyhow::Ok(json!([group, members, behind, dead_letters, topics_of(&lag)]))
    };
    let rows: Vec<_> = stream::iter(&groups).map(row).buffered(CALLS_AT_ONCE).try_collect().await?;
    bar.finish_and_clear();
    let table = Table::new(&["group", "members", "lag", "dead_letters", "topics"], rows);
    output.table(&table, "there are no consumer groups yet; consuming in one creates it")
}

async fn show(admin: &Admin, group: &str, output: Output) -> Result<()> {
    admin.check_group(group).await?;
    let (lag, members) = tokio::try_join!(admin.lag(group), admin.members(group))?;
    let members = members.unwrap_or_default();
    let queues = lag.iter().map(|it| {
        json!([it.queue.topic, it.queue.broker, it.queue.id, it.offset, it.end, it.messages()])
    });
    let is_broadcast = members.message_model == MessageModel::Broadcasting;
    let subscriptions = (members.subscription_table.values())
        .filter(|it| !belongs_to_a_group(&it.topic))
        .map(|it| json!([it.topic, it.sub_string, is_broadcast]));
    let clients =
        members.connection_set.iter().map(|it| json!([it.client_id, it.client_addr, it.language]));
    let tables = [
        ("queues", Table::new(&["topic", "broker", "queue", "offset", "end", "lag"], queues)),
        ("subscriptions", Table::new(&["topic", "filter", "broadcast"], subscriptions)),
        ("members", Table::new(&["client", "address", "language"], clients)),
    ];
    output.tables(&tables, "the group has no members, and has consumed nothing yet")
}

async fn reset(
    admin: &Admin,
    group: &str,
    to: Start,
    mut topics: BTreeSet<String>,
    consent: &Consent,
    output: Output,
) -> Result<()> {
    admin.check_group(group).await?;
    if topics.is_empty() {
        topics = topics_of(&admin.lag(group).await?);
    }
    if topics.is_empty() {
        return Err(Exit::Usage.because("the group has consumed nothing yet; name a --topic"));
    }
    let mut moves = Vec::new();
    for topic in &topics {
        moves.extend(admin.plan_reset(group, topic, to).await?);
    }
    let total = |of: fn(&Move) -> u64| count(moves.iter().map(of).sum(), "message");
    consent.ask(format_args!(
        "make the group {group} consume {} of {} again, and skip {}",
        total(|it| it.from.saturating_sub(it.to)),
        Vec::from_iter(topics.iter().map(String::as_str)).join(", "),
        total(|it| it.to.saturating_sub(it.from)),
    ))?;

    moves.clear();
    for topic in &topics {
        moves.extend(admin.reset_offsets(group, topic, to).await?);
    }
    let rows = moves
        .iter()
        .map(|it| json!([it.queue.topic, it.queue.broker, it.queue.id, it.from, it.to]));
    output
        .table(&Table::new(&["topic", "broker", "queue", "from", "to"], rows), "no queue was moved")
}

async fn delete(admin: &Admin, group: &str, consent: &Consent, output: Output) -> Result<()> {
    admin.check_group(group).await?;
    let (members, dead_letters) =
        tokio::try_join!(admin.members(group), admin.dead_letter_count(group))?;
    let connected = members.map_or(String::new(), |members| {
        format!(
            ", although it has {} connected",
            count(members.connection_set.len() as u64, "member")
        )
    });
    let dead_letters = count(dead_letters, "dead letter");
    consent.ask(format_args!(
        "delete the group {group} with its offsets, its retries and {dead_letters}{connected}"
    ))?;
    admin.delete_group(group).await?;
    output.done(format!("deleted the group {group}"), json!({ "deleted": group }))
}

async fn dead_letters(
    admin: &Admin,
    group: &str,
    limit: Option<u64>,
    output: Output,
) -> Result<()> {
    /// A table is laid out as a whole.
    const TABLE_ROWS: u64 = 100;
    admin.check_group(group).await?;
    let mut letters = admin.dead_letters(group).start().await?;
    let limit = limit.unwrap_or(if output.json { u64::MAX } else { TABLE_ROWS });
    let (mut list, mut unreadable) = (message::List::new(output), 0);
    for _ in 0..limit {
        match letters.next().await {
            // Consumers make a dead letter of just such a message.
            Some(Err(error @ Error::BadBody { .. })) => {
                note(format_args!("kerolox: {error}"));
                unreadable += 1;
            }
            Some(letter) => list.push(&letter?)?,
            None => break,
        }
    }
    list.finish(match unreadable {
        0 => "the group has no dead letters",
        _ => "there is nothing else to show",
    })?;
    if letters.backlog() > limit && !output.json {
        note(format_args!("these are the oldest of {}; --count shows more", letters.backlog()));
    }
    anyhow::ensure!(unreadable == 0, "{} could not be read", count(unreadable, "dead letter"));
    Ok(())
}

async fn resend(
    admin: &Admin,
    group: &str,
    to: ResendTo,
    limit: u64,
    consent: &Consent,
    output: Output,
) -> Result<()> {
    admin.check_group(group).await?;
    let before = admin.dead_letter_count(group).await?;
    let planned = before.min(limit);
    let target = match to {
        ResendTo::Group => format!("the group {group}"),
        ResendTo::Topic => "every group of the original topic".into(),
    };
    if planned > 0 {
        consent.ask(format_args!("send {} back to {target}", count(planned, "dead letter")))?;
    }
    let bar = progress("sent back", Some(planned));
    let outcome = admin.resend_dead_letters(group, to, planned, |_| bar.inc(1)).await;
    // Finishing moves the bar to its end.
    let sent = bar.position();
    bar.finish_and_clear();
    let sentence = format!("sent {} back to {target}", count(sent, "dead letter"));
    outcome.map_err(|error| {
        Exit::of(error.cause()).because(format!("{sentence}, and then {error}"))
    })?;

    let left = admin.dead_letter_count(group).await?;
    if sent > 0 && left >= before && to == ResendTo::Group {
        note(
            "they are dead letters again; an ordered group takes them only while it is stopped, or with --to-topic",
        );
    }
    output.done(format!("{sentence}; {left} left"), json!({ "sent": sent, "left": left }))
}
