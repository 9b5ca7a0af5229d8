package client;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A bad request is refused with the code that clients expect and a remark, and stores nothing. */
public final class BadInput extends ClientScenarios {
    private static final int SYSTEM_ERROR = 1;
    private static final int NOT_SUPPORTED = 3;
    private static final int MESSAGE_ILLEGAL = 13;
    private static final int NO_PERMISSION = 16;
    private static final int TOPIC_NOT_EXIST = 17;
    private static final int PARSE_FAILED = 23;
    private static final int SUBSCRIPTION_NOT_EXIST = 24;
    private static final int INVALID_PARAMETER = 29;

    private static final byte[] BODY = {1};

    /** Gathered, so that one run shows every wrong answer. */
    private final List<String> wrong = new ArrayList<>();
    private MessageQueue queue;

    @Scenario
    public void sendNames() throws Exception {
        begin();
        refused("a space in the topic", sendWith("topic", "bad name", BODY), INVALID_PARAMETER);
        refused("a long topic", sendWith("topic", "t".repeat(128), BODY), INVALID_PARAMETER);
        refused("a system topic", sendWith("topic", "SCHEDULE_TOPIC_XXXX", BODY), NO_PERMISSION);
        refused("a topic that cannot be created", sendWith("topic", unique("absent"), BODY), TOPIC_NOT_EXIST);
        refused("a queue past the last", sendWith("queueId", 1, BODY), INVALID_PARAMETER);
        end(0);
    }

    @Scenario
    public void sendSizes() throws Exception {
        begin();
        refused("a long body", sendWith("flag", 0, new byte[Sending.BODY_BYTES_MAX + 1]), MESSAGE_ILLEGAL);
        refused("long properties", sendProperty("note", "x".repeat(Short.MAX_VALUE)), MESSAGE_ILLEGAL);
        refused("no body", sendWith("flag", 0, null), SYSTEM_ERROR, MESSAGE_ILLEGAL);
        end(0);
    }

    @Scenario
    public void delays() throws Exception {
        begin();
        refused("a timer that is no number", sendProperty("TIMER_DELAY_MS", "soon"), MESSAGE_ILLEGAL);
        refused("a timer in four days", sendProperty("TIMER_DELAY_SEC", TimeUnit.DAYS.toSeconds(4)), MESSAGE_ILLEGAL);
        Map<String, Object> batch = with(sendFields(), "batch", true);
        batch.put("properties", properties("DELAY", 1));
        byte[] entries = MessageDecoder.encodeMessages(List.of(message("entry")));
        refused("a delayed batch", Admin.call(Admin.SEND, batch, entries), MESSAGE_ILLEGAL);
        end(0);
    }

    @Scenario
    public void pulls() throws Exception {
        begin();
        refused("an unknown topic", pullWith("topic", unique("absent")), TOPIC_NOT_EXIST);
        refused("a queue past the last", pullWith("queueId", 1), INVALID_PARAMETER);
        refused("a negative queue", pullWith("queueId", -1), INVALID_PARAMETER);
        refused("an expression without tags", pullWith("subscription", "||"), PARSE_FAILED);
        refused("no subscription and no heartbeat", pullWith("sysFlag", 0), SUBSCRIPTION_NOT_EXIST);
        Map<String, Object> commit = with(Admin.fields(group(), queue), "commitOffset", 1);
        commit.put("topic", unique("absent"));
        refused("a commit to an unknown topic", Admin.call(Admin.COMMIT_OFFSET, commit, null), TOPIC_NOT_EXIST);
        end(0);
    }

    @Scenario
    public void topics() throws Exception {
        begin();
        Map<String, Object> fields = Map.of("defaultTopic", "TBW102", "readQueueNums", 1, "writeQueueNums", 1,
                "perm", 6, "topicFilterType", "SINGLE_TAG", "order", false);
        for (String name : List.of("bad/name", "t".repeat(128), "SCHEDULE_TOPIC_XXXX")) {
            RemotingCommand reply = Admin.call(Admin.CREATE_TOPIC, with(fields, "topic", name), null);
            refused("creating " + name, reply, INVALID_PARAMETER);
        }
        MQClientException failure = Check.fails("the route of a refused topic", MQClientException.class,
                () -> Admin.API.getTopicRouteInfoFromNameServer("bad/name", PATIENCE_MILLIS));
        Check.equal("its code", TOPIC_NOT_EXIST, failure.getResponseCode());
        end(0);
    }

    @Scenario
    public void physicalOffsets() throws Exception {
        begin();
        SendResult stored = send(message("stored"));
        for (long offset : List.of(1L << 60, -1L)) {
            RemotingCommand view = Admin.call(Admin.VIEW_MESSAGE, Map.of("topic", topic(), "offset", offset), null);
            refused("viewing " + offset, view, SYSTEM_ERROR);
            Map<String, Object> sendBack = Map.of("group", group(), "offset", offset, "delayLevel", -1);
            refused("sending back " + offset, Admin.call(Admin.SEND_BACK, sendBack, null), SYSTEM_ERROR);
            refused("committing " + offset, commit(stored, offset), SYSTEM_ERROR);
        }
        refused("committing an ordinary message", commit(stored, Admin.physicalOffset(stored)), SYSTEM_ERROR);
        end(1);
    }

    private RemotingCommand commit(SendResult stored, long offset) throws Exception {
        var fields = Admin.decisionFields(unique("producer"), stored, MessageSysFlag.TRANSACTION_COMMIT_TYPE);
        return Admin.call(Admin.END_TRANSACTION, with(fields, "commitLogOffset", offset), null);
    }

    @Scenario
    public void requests() throws Exception {
        begin();
        RemotingCommand unknown = Admin.call(31_999, Map.of(), null);
        refused("an unknown request code", unknown, NOT_SUPPORTED);
        Check.that(String.valueOf(unknown.getRemark()).contains("31999"), "the remark names the code");

        Map<String, Object> fields = sendFields();
        fields.remove("queueId");
        RemotingCommand incomplete = Admin.call(Admin.SEND, fields, BODY);
        refused("a missing field", incomplete, SYSTEM_ERROR, INVALID_PARAMETER);
        // Apache RocketMQ answers with a null pointer exception.
        Check.that(APACHE || String.valueOf(incomplete.getRemark()).contains("queueId"), "the remark names the field");
        end(0);
    }

    private void begin() throws Exception {
        queue = createTopic(1).get(0);
    }

    private void refused(String what, RemotingCommand reply, Integer... codes) {
        // Apache RocketMQ does not always give a reason.
        boolean explained = APACHE || reply.getRemark() != null && !reply.getRemark().isEmpty();
        if (!List.of(codes).contains(reply.getCode()) || !explained) {
            wrong.add(what + ": expected " + List.of(codes) + " and a remark, got " + reply.getCode() + ": "
                    + reply.getRemark());
        }
    }

    /** Checks the answers, and that the same send without its fault lands just after what was stored on purpose. */
    private void end(long stored) throws Exception {
        Check.that(wrong.isEmpty(), "every answer is right\n" + String.join("\n", wrong));
        RemotingCommand good = Admin.succeeded(Admin.call(Admin.SEND, sendFields(), BODY));
        Check.equal("the next offset", Long.toString(stored), good.getExtFields().get("queueOffset"));
    }

    /** A good send, whose default topic does not exist, so that it creates no topic. */
    private Map<String, Object> sendFields() {
        return new HashMap<>(Map.of("producerGroup", unique("producer"), "topic", topic(), "queueId", 0,
                "defaultTopic", unique("none"), "defaultTopicQueueNums", 4, "sysFlag", 0, "flag", 0,
                "bornTimestamp", System.currentTimeMillis(), "properties", properties("WAIT", true)));
    }

    private RemotingCommand sendWith(String field, Object value, byte[] body) throws Exception {
        return Admin.call(Admin.SEND, with(sendFields(), field, value), body);
    }

    private RemotingCommand sendProperty(String name, Object value) throws Exception {
        return sendWith("properties", properties(name, value), BODY);
    }

    private RemotingCommand pullWith(String field, Object value) throws Exception {
        return Admin.call(Admin.PULL, with(Admin.pullFields(group(), queue, 0, "*"), field, value), null);
    }

    private static String properties(String name, Object value) {
        return MessageDecoder.messageProperties2String(Map.of(name, value.toString()));
    }

    private static Map<String, Object> with(Map<String, Object> fields, String name, Object value) {
        Map<String, Object> changed = new HashMap<>(fields);
        changed.put(name, value);
        return changed;
    }
}
