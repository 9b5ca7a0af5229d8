package mqadmin;

import harness.Check;
import harness.Scenario;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;

/** Groups' settings, members and progress. */
public final class Groups extends AdminScenarios {
    @Scenario
    public void lifecycle() throws Exception {
        mqadmin("updateSubGroup -c %s -g %s -r 5 -q 2 -o true", CLUSTER, group())
                .hasLines("create subscription group to " + BROKER + " success.");
        mqadmin("getConsumerConfig -g %s", group())
                .hasLines("retryMaxTimes ?= 5", "retryQueueNums ?= 2", "consumeMessageOrderly ?= true", "consumeEnable ?= true");

        createTopic(1);
        send(0, "a");
        var consumer = consumer();
        receive(consumer);
        awaitCommitted(1);
        mqadmin("topicRoute -t %%RETRY%%%s", group()).hasLines("\"readQueueNums\":2,");
        consumer.shutdown();

        mqadmin("deleteSubGroup -c %s -g %s -r true", CLUSTER, group()).hasLines("delete subscription group .* success.");
        attempt("topicRoute -t %%RETRY%%%s", group()).hasLines(".*CODE: 17 .*");
        var admin = dashboard();
        Check.equal("the topic's groups", 0, admin.queryTopicConsumeByWho(topic()).getGroupList().size());
    }

    @Scenario
    public void progress() throws Exception {
        createTopic(2);
        send(0, "a", "b", "c");
        var consumer = consumer();
        receive(consumer);
        awaitCommitted(3);
        String host = consumer.buildMQClientId().split("@")[0];
        await(topic() + " broker-a 0 3 3 " + host + " 0 0 " + TIME, "consumerProgress -g %s -s true", group());
        consumer.shutdown();

        send(0, "d", "e");
        send(1, "f");
        // Apache RocketMQ may answer a pull that the stopped consumer left behind, and counts that as in flight.
        mqadmin("consumerProgress -g %s", group())
                .hasLines(topic() + " broker-a 0 5 3 2 \\d " + TIME, topic() + " broker-a 1 1 0 1 \\d N/A", "Consume Diff Total: 3");
    }

    @Scenario
    public void inFlight() throws Exception {
        createTopic(1);
        send(0, "a", "b", "c", "d");
        var consumer = consumer();
        CountDownLatch release = new CountDownLatch(1);
        atEnd(release::countDown);
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            try {
                if (batch.get(0).getQueueOffset() > 0) {
                    release.await();
                }
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        await(topic() + " broker-a 0 4 1 3 3 " + TIME, "consumerProgress -g %s", group()).hasLines("Consume Inflight Total: 3");
    }

    @Scenario
    public void members() throws Exception {
        createTopic(1);
        send(0, "a");
        var consumer = consumer();
        receive(consumer);
        awaitCommitted(1);
        String member = consumer.buildMQClientId();
        mqadmin("consumerConnection -g %s", group()).hasLines(
                member + " 127.0.0.1:\\d+ JAVA V5_5_1",
                topic() + " red \\|\\| blue",
                "ConsumeType: CONSUME_PASSIVELY",
                "MessageModel: CLUSTERING",
                "ConsumeFromWhere: CONSUME_FROM_FIRST_OFFSET");
        mqadmin("consumerStatus -g %s -i %s", group(), member)
                .hasLines("consumerGroup ?: " + group(), ".* broker-a 0 ProcessQueueInfo \\[commitOffset=1,.*");
        attempt("consumerStatus -g %s -i nobody", group()).hasLines(".*CODE: 1 .*nobody.*not online.*");

        String sender = producer().buildMQClientId();
        await("0001 " + sender + " 127.0.0.1:\\d+ JAVA V5_5_1", "producerConnection -g %s -t %s", unique("p"), topic());
        mqadmin("producer -b %s", BROKER).hasLines(".*" + unique("p") + ".*clientId=" + sender + ",.*");

        consumer.shutdown();
        attempt("consumerConnection -g %s", group()).hasLines(".*CODE: 206 .*not online.*");
        Check.equal("groups", List.of(group()), List.copyOf(dashboard().queryTopicConsumeByWho(topic()).getGroupList()));
    }
}
