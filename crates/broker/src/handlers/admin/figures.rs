//! The broker's figures, under Apache RocketMQ's names and in its formats. The exporter drops them all
//! if one is missing. `docs/compatibility.md` says what each stands for here.

use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;
use kerolox_protocol::requests::broker::{GetRuntimeInfo, GetStats, Period, Stats};
use kerolox_protocol::requests::registry::ValueTable;
use kerolox_protocol::{Json, Refusal, VERSION};
use kerolox_remoting::Connection;

use super::{excerpt, failed};
use crate::broker::Core;
use crate::clock::now_ms;
use crate::handlers::WAITING_MAX;
use crate::traffic::{Meter, Tally, Timing, WRITE_TIMES, Window};

/// Java's name for [`VERSION`].
const VERSION_NAME: &str = "V5_3_3";

type Amount = fn(Tally) -> u64;
const REQUESTS: Amount = |tally| tally.requests;
const MESSAGES: Amount = |tally| tally.messages;
const BYTES: Amount = |tally| tally.bytes;

#[derive(Default)]
struct Figures(ValueTable);

impl Figures {
    fn put(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.table.insert(name.into(), value.to_string());
    }
}

pub(super) fn runtime_info(
    core: &Core,
    _: GetRuntimeInfo,
    _: &Connection,
) -> Result<Json<ValueTable>, Refusal> {
    let mut figures = Figures::default();
    identity(core, &mut figures);
    traffic(core, &mut figures);
    waiting(core, &mut figures);
    storage(core, &mut figures)?;
    Ok(Json::new(&figures.0))
}

fn identity(core: &Core, out: &mut Figures) {
    out.put("keroloxVersion", env!("CARGO_PKG_VERSION"));
    out.put("brokerVersion", VERSION);
    out.put("brokerVersionDesc", VERSION_NAME);
    out.put("brokerActive", core.store.sequencer().is_ok());
    out.put("bootTimestamp", core.traffic.started_at_ms);
    out.put("startAcceptSendRequestTimeStamp", 0);
    let up = core.traffic.uptime().as_secs();
    let (days, hours, minutes, seconds) = (up / 86_400, up / 3600 % 24, up / 60 % 60, up % 60);
    out.put(
        "runtime",
        format!("[ {days} days, {hours} hours, {minutes} minutes, {seconds} seconds ]"),
    );
}

fn traffic(core: &Core, out: &mut Figures) {
    let (traffic, uptime) = (&core.traffic, core.traffic.uptime());
    let (sent, pulled) = (traffic.sent(&core.catalog.read()), &traffic.pulled);
    let rates = |meters: &[&Meter], amount: Amount| {
        let rate =
            |window| meters.iter().map(|it| it.growth(window, uptime).per_second(amount)).sum();
        let [short, medium, long]: [f64; 3] =
            [Window::TEN_SECONDS, Window::MINUTE, Window::TEN_MINUTES].map(rate);
        format!("{short:.2} {medium:.2} {long:.2}")
    };
    out.put("putTps", rates(&[sent], MESSAGES));
    let delivered = rates(&[pulled], MESSAGES);
    out.put("getTransferredTps", &delivered);
    // The spelling of 4.x.
    out.put("getTransferedTps", delivered);
    out.put("getFoundTps", rates(&[pulled], REQUESTS));
    out.put("getMissTps", rates(&[&traffic.missed], REQUESTS));
    out.put("getTotalTps", rates(&[pulled, &traffic.missed], REQUESTS));

    let (calendar, total) = (*traffic.calendar.lock(), sent.total());
    for (verb, [yesterday, today], now) in
        [("Put", calendar.sent, total.messages), ("Get", calendar.pulled, pulled.total().messages)]
    {
        out.put(format!("msg{verb}TotalYesterdayMorning"), yesterday);
        out.put(format!("msg{verb}TotalTodayMorning"), today);
        out.put(format!("msg{verb}TotalTodayNow"), now);
    }
    out.put("putMessageTimesTotal", total.messages);
    out.put("putMessageSizeTotal", total.bytes);
    let average = total.bytes as f64 / total.messages.max(1) as f64;
    out.put("putMessageAverageSize", format!("{average:.1}"));

    let classes = WRITE_TIMES.iter().zip(&traffic.write_times).map(|((label, _), meter)| {
        format!("[{label}]:{} ", meter.growth(Window::MINUTE, uptime).tally.messages)
    });
    out.put("putMessageDistributeTime", classes.collect::<String>());
    out.put("putMessageEntireTimeMax", traffic.write_time.longest_ms.load(Relaxed));
    out.put("getMessageEntireTimeMax", traffic.disk_read_time.longest_ms.load(Relaxed));
}

fn waiting(core: &Core, out: &mut Figures) {
    let (lanes, traffic) = (&core.lanes, &core.traffic);
    let mut queue = |name: &str, requests: usize, timing: &Timing| {
        let wait_ms = if requests == 0 { 0 } else { timing.latest_ms.load(Relaxed) };
        out.put(format!("{name}ThreadPoolQueueSize"), requests);
        out.put(format!("{name}ThreadPoolQueueCapacity"), WAITING_MAX);
        out.put(format!("{name}ThreadPoolQueueHeadWaitTimeMills"), wait_ms);
    };
    queue("send", lanes.writes.load().requests, &traffic.write_time);
    for name in ["pull", "query"] {
        queue(name, lanes.disk.lane().load().requests, &traffic.disk_read_time);
    }
    out.put("heldPulls", lanes.pulls.load().requests);

    let ledger = core.applied.ledger.lock();
    let overdue_ms = ledger.timers.first().map_or(0, |timer| now_ms().saturating_sub(timer.due_ms));
    out.put("timerCongestNum", ledger.timers.len());
    out.put("timerReadBehind", overdue_ms.max(0) / 1000);
    out.put("undecidedTransactions", ledger.transactions.len());
}

fn storage(core: &Core, out: &mut Figures) -> Result<(), Refusal> {
    let stats = core.store.stats();
    out.put("commitLogMinOffset", stats.first_physical_offset.0);
    out.put("commitLogMaxOffset", stats.next_physical_offset.0);
    out.put("commitLogBytes", stats.log_bytes);
    out.put("earliestMessageTimeStamp", stats.earliest_store_time_ms.unwrap_or(-1));
    out.put("remainHowManyDataToFlush", ByteSize(core.store.backlog_bytes() as u64));

    let space =
        core.store.space().map_err(|error| failed(format!("cannot measure the disk: {error}")))?;
    let (total, free) = (ByteSize(space.total_bytes), ByteSize(space.free_bytes));
    out.put("commitLogDirCapacity", format!("Total : {total}, Free : {free}."));
    let used = format!("{:.2}", 1.0 - space.free_bytes as f64 / space.total_bytes.max(1) as f64);
    out.put("commitLogDiskRatio", &used);
    out.put("consumeQueueDiskRatio", used);

    // A message is indexed before it is acknowledged, and no lock is held while the log is written.
    for name in ["dispatchBehindBytes", "dispatchMaxBuffer", "pageCacheLockTimeMills"] {
        out.put(name, 0);
    }
    // What Apache RocketMQ reports when it has no such pool.
    out.put("remainTransientStoreBufferNumbs", i32::MAX);
    Ok(())
}

pub(super) fn stats(
    core: &Core,
    request: GetStats,
    _: &Connection,
) -> Result<Json<Stats>, Refusal> {
    let (catalog, uptime) = (core.catalog.read(), core.traffic.uptime());
    let amount = if request.name.ends_with("_SIZE") { BYTES } else { MESSAGES };
    let read = |meter: &Meter| {
        let [stats_minute, stats_hour, stats_day] = [Window::MINUTE, Window::HOUR, Window::DAY]
            .map(|window| {
                let growth = meter.growth(window, uptime);
                let sum = amount(growth.tally);
                let avgpt = sum as f64 / growth.tally.requests.max(1) as f64;
                Period { sum, tps: growth.per_second(amount), avgpt }
            });
        Stats { stats_minute, stats_hour, stats_day }
    };
    let of_group = |sent_back: bool| {
        let (topic, group) = request.key.split_once('@')?;
        let traffic = &catalog.group(group)?.traffic;
        traffic.read(catalog.topic(topic)?, |it| {
            read(if sent_back { &it.sent_back } else { &it.pulled })
        })
    };
    let is_cluster = request.key == core.config.cluster.as_str();
    let stats = match &*request.name {
        "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => catalog.topic(&request.key).map(|it| read(&it.sent)),
        "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => of_group(false),
        "SNDBCK_PUT_NUMS" => of_group(true),
        "BROKER_PUT_NUMS" if is_cluster => Some(read(core.traffic.sent(&catalog))),
        "BROKER_GET_NUMS" if is_cluster => Some(read(&core.traffic.pulled)),
        _ => None,
    };
    stats.as_ref().map(Json::new).ok_or_else(|| {
        failed(format!(
            "there are no figures {:?} for {:?}",
            excerpt(&request.name),
            excerpt(&request.key)
        ))
    })
}
