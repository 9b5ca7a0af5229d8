package mqadmin;

import harness.Check;
import harness.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** Finding messages, and who has consumed them. */
public final class Lookups extends AdminScenarios {
    /** The tool saves a message's body in a file, and prints its path. */
    private static Printed hasBody(Printed printed, String body) throws Exception {
        Path file = Path.of(printed.one("Message Body Path: (.*)"));
        String saved = Files.readString(file);
        Files.delete(file);
        Check.equal("the saved body", body, saved);
        return printed;
    }

    @Scenario
    public void oneMessage() throws Exception {
        createTopic(1);
        SendResult sent = send(0, "a", "b");
        receive(consumer());
        awaitCommitted(2);
        for (Printed printed : List.of(
                hasBody(mqadmin("queryMsgById -t %s -i %s", topic(), sent.getOffsetMsgId()), "b"),
                hasBody(mqadmin("queryMsgById -t %s -i %s", topic(), sent.getMsgId()), "b"),
                hasBody(mqadmin("queryMsgByUniqueKey -t %s -i %s", topic(), sent.getMsgId()), "b"),
                hasBody(mqadmin("queryMsgByOffset -t %s -b %s -i 0 -o 1", topic(), BROKER_NAME), "b"))) {
            printed.hasLines(
                    "Topic: " + topic(),
                    "Tags: \\[red]",
                    "Keys: \\[key-b]",
                    "Queue Offset: 1",
                    "Store Timestamp: " + TIME,
                    "Store Host: " + BROKER,
                    "MessageTrack \\[consumerGroup=" + group() + ", trackType=CONSUMED,.*");
        }
    }

    @Scenario
    public void byKey() throws Exception {
        createTopic(2);
        String first = send(0, "other", "same").getMsgId();
        String second = send(1, "same").getMsgId();
        await(second + " 1 0.*", "queryMsgByKey -t %s -k key-same", topic()).hasLines(first + " 0 1.*");
        Check.equal("messages", 1, mqadmin("queryMsgByKey -t %s -k key-same -m 1", topic()).all("(\\p{XDigit}{32}) .*").size());
        attempt("queryMsgByKey -t %s -k key-none", topic()).hasLines(".*CODE: 208 .*");
        attempt("queryMsgByKey -t %s -k key-same -e 1000", topic()).hasLines(".*CODE: 208 .*");
        // Apache RocketMQ indexes tags only with its optional RocksDB index.
        if (!APACHE) {
            Check.equal("messages", 3, mqadmin("queryMsgByKey -t %s -k red -p T", topic()).all("(\\p{XDigit}{32}) .*").size());
        }
    }

    @Scenario
    public void consumedAgainOnRequest() throws Exception {
        createTopic(1);
        SendResult sent = send(0, "a");
        var consumer = consumer();
        List<String> bodies = receive(consumer);
        awaitCommitted(1);
        mqadmin("queryMsgByUniqueKey -t %s -i %s -g %s -d %s", topic(), sent.getMsgId(), group(), consumer.buildMQClientId())
                .hasLines(".*consumeResult=CR_SUCCESS.*");
        Check.equal("the bodies", List.of("a", "a"), bodies);
    }

    @Scenario
    public void delayedMessage() throws Exception {
        createTopic(1);
        Message message = message("later");
        message.setDelayTimeLevel(18);
        SendResult sent = send(0, message);
        var found = dashboard().viewMessage(topic(), sent.getOffsetMsgId());
        Check.equal("its topic while it waits", "SCHEDULE_TOPIC_XXXX", found.getTopic());
        Check.equal("its real topic", topic(), found.getProperty("REAL_TOPIC"));
        send(0, "now");
        await(".* 0 0.*", "queryMsgByKey -t %s -k key-now", topic());
        attempt("queryMsgByKey -t %s -k key-later", topic()).hasLines(".*CODE: 208 .*");
    }
}
