package mqadmin;

import harness.Check;
import harness.Scenario;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that the stock dashboard and Prometheus exporter make. */
public final class Dashboard extends AdminScenarios {
    private static final int TIMEOUT = Check.PATIENCE_MILLIS;

    @Scenario
    public void catalog() throws Exception {
        createTopic(3);
        mqadmin("updateSubGroup -b %s -g %s -r 7", BROKER, group());
        var admin = dashboard();
        Check.equal("queues", 3, admin.getAllTopicConfig(BROKER, TIMEOUT).getTopicConfigTable().get(topic()).getReadQueueNums());
        var groups = admin.getAllSubscriptionGroup(BROKER, TIMEOUT).getSubscriptionGroupTable();
        Check.equal("retries", 7, groups.get(group()).getRetryMaxTimes());
        Check.equal("the group alone", groups.get(group()), admin.examineSubscriptionGroupConfig(BROKER, group()));

        var api = admin.getDefaultMQAdminExtImpl().getMqClientInstance().getMQClientAPIImpl();
        var system = api.getSystemTopicList(TIMEOUT).getTopicList();
        Check.that(system.containsAll(List.of("TBW102", "RMQ_SYS_TRACE_TOPIC", CLUSTER, BROKER_NAME)), system + " is complete");
        Check.that(!system.contains(topic()), "an application's topic is no system topic");
        Check.equal("the name", BROKER_NAME, admin.getBrokerConfig(BROKER).getProperty("brokerName"));
    }

    @Scenario
    public void consumerPages() throws Exception {
        createTopic(1);
        send(0, "a", "b");
        var consumer = consumer();
        receive(consumer);
        awaitCommitted(2);
        var admin = dashboard();
        var queue = new MessageQueue(topic(), BROKER_NAME, 0);
        String member = consumer.buildMQClientId();
        Check.equal("members' offsets", Map.of(member, Map.of(queue, 2L)), admin.getConsumeStatus(topic(), group(), null));
        Check.equal("its own view", 2, admin.getConsumerRunningInfo(group(), member, false).getMqTable().get(queue).getCommitOffset());

        long stored = admin.examineTopicStats(topic()).getOffsetTable().get(queue).getLastUpdateTimestamp();
        var progress = admin.examineConsumeStats(group(), topic()).getOffsetTable().get(queue);
        Check.equal("the time of the last consumed message", stored, progress.getLastTimestamp());
        var producers = Check.eventually("the producer", () -> admin.getAllProducerInfo(BROKER).getData().get(unique("p")), it -> it != null);
        Check.equal("its id", producer().buildMQClientId(), producers.get(0).getClientId());
    }

    @Scenario(slow = true)
    public void rates() throws Exception {
        createTopic(1);
        String large = "x".repeat(1000);
        send(0, large, large, "bad");
        receive(consumer());
        var admin = dashboard();
        String reading = topic() + "@" + group();
        awaitSum(admin, "TOPIC_PUT_NUMS", topic(), 3, 3);
        awaitSum(admin, "GROUP_GET_NUMS", reading, 3, 3);
        awaitSum(admin, "SNDBCK_PUT_NUMS", reading, 1, 1);
        awaitSum(admin, "TOPIC_PUT_SIZE", topic(), 2003, 6000);
        awaitSum(admin, "GROUP_GET_SIZE", reading, 2003, 6000);
        awaitSum(admin, "BROKER_PUT_NUMS", CLUSTER, 3, Long.MAX_VALUE);
        awaitSum(admin, "BROKER_GET_NUMS", CLUSTER, 3, Long.MAX_VALUE);
        Check.that(admin.examineConsumeStats(group(), topic()).getConsumeTps() > 0, "the group has a rate");
        var none = Check.fails("no such topic", MQClientException.class, () -> admin.viewBrokerStatsData(BROKER, "TOPIC_PUT_NUMS", unique("none")));
        Check.equal("the code", 1, none.getResponseCode());
    }

    private static void awaitSum(DefaultMQAdminExt admin, String name, String key, long least, long most) throws Exception {
        Check.eventually(name + " of " + least, () -> admin.viewBrokerStatsData(BROKER, name, key).getStatsMinute(),
                minute -> least <= minute.getSum() && minute.getSum() <= most && minute.getTps() > 0);
    }

    /** The exporter drops all of a broker's figures if it cannot parse one. */
    @Scenario(slow = true)
    public void exporterFormats() throws Exception {
        String number = "-?\\d+(\\.\\d+(E-?\\d+)?)?";
        String size = "\\d+(\\.\\d)? ([KMGTP]i)?B";
        Map<String, String> formats = Map.of(
                "-?\\d+", """
                    bootTimestamp commitLogMinOffset commitLogMaxOffset dispatchBehindBytes dispatchMaxBuffer
                    earliestMessageTimeStamp getMessageEntireTimeMax putMessageEntireTimeMax pageCacheLockTimeMills
                    putMessageSizeTotal putMessageTimesTotal remainTransientStoreBufferNumbs startAcceptSendRequestTimeStamp
                    msgPutTotalYesterdayMorning msgPutTotalTodayMorning msgPutTotalTodayNow
                    msgGetTotalYesterdayMorning msgGetTotalTodayMorning msgGetTotalTodayNow
                    sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills
                    pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills
                    queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills""",
                number, "commitLogDiskRatio consumeQueueDiskRatio putMessageAverageSize",
                "(" + number + " *){1,3}", "putTps getFoundTps getMissTps getTotalTps getTransferredTps",
                size, "remainHowManyDataToFlush",
                "Total : " + size + ", Free : " + size + "\\.", "commitLogDirCapacity",
                // Apache RocketMQ has none in its first minute.
                "\\[<=0ms]:\\d+ (\\[\\w+~\\w*]:\\d+ ){12}" + (APACHE ? "|null" : ""), "putMessageDistributeTime",
                "V5_\\d+_\\d+", "brokerVersionDesc");
        var admin = dashboard();
        // Apache RocketMQ has no rates in its first seconds.
        var table = Check.eventually("rates", () -> admin.fetchBrokerRuntimeStats(BROKER).getTable(), it -> !it.get("putTps").isBlank());
        formats.forEach((format, names) -> {
            for (String name : names.split("\\s+")) {
                Check.that(table.getOrDefault(name, "missing").matches(format), name + "=" + table.get(name) + " is /" + format + "/");
            }
        });
        // Older exporters need these too, which Apache RocketMQ has dropped.
        if (!APACHE) {
            Check.that(table.get("brokerVersion").matches("\\d+"), "brokerVersion is a number");
            Check.equal("the old spelling", table.get("getTransferredTps"), table.get("getTransferedTps"));
        }
    }
}
