package client;

import harness.Check;
import harness.Scenario;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Finding a stored message. */
@SuppressWarnings("deprecation") // The look-ups of a producer are deprecated, and widely used.
public final class Queries extends ClientScenarios {
    private static final long HOUR_MILLIS = TimeUnit.HOURS.toMillis(1);
    private static final int NO_MESSAGE = 208;

    @Scenario
    public void byKey() throws Exception {
        createTopic(2);
        Message elsewhere = keyed("shared", "in another topic");
        elsewhere.setTopic(unique("elsewhere"));
        send(elsewhere);
        send(keyed("order-1 shared", "first"));
        send(keyed("order-10 订单", "second"));
        acknowledged(producer().send(List.of(keyed("shared", "third"), keyed("last", "fourth"))));

        Check.becomes("the last message", List.of("fourth"), () -> find("last", 0, Long.MAX_VALUE));
        Check.equal("a shared key", List.of("first", "third"), find("shared", 0, Long.MAX_VALUE));
        Check.equal("a key that begins another", List.of("first"), find("order-1", 0, Long.MAX_VALUE));
        long now = System.currentTimeMillis();
        Check.equal("around now", List.of("second"), find("订单", now - HOUR_MILLIS, now + HOUR_MILLIS));
        expectNothing("unused", 0, Long.MAX_VALUE);
        expectNothing("shared", 0, now - HOUR_MILLIS);
        expectNothing("shared", now + HOUR_MILLIS, Long.MAX_VALUE);
    }

    private Message keyed(String keys, String body) {
        Message message = message(body);
        message.setKeys(keys);
        return message;
    }

    private List<String> find(String key, long from, long to) throws Exception {
        return bodies(producer().queryMessage(topic(), key, 32, from, to).getMessageList()).stream().sorted().toList();
    }

    private void expectNothing(String key, long from, long to) throws Exception {
        String query = key + " from " + from + " to " + to;
        MQClientException failure = Check.fails(query, MQClientException.class, () -> find(key, from, to));
        Check.equal("the code for " + query, NO_MESSAGE, failure.getResponseCode());
    }

    @Scenario
    public void byUniqueId() throws Exception {
        createTopic(2);
        List<Message> messages = List.of(message("single"), message("entry 1"), message("entry 2"));
        send(messages.get(0));
        acknowledged(producer().send(messages.subList(1, 3)));
        var admin = internals(producer()).getMQAdminImpl();
        for (Message message : messages) {
            String id = MessageClientIDSetter.getUniqID(message);
            Check.becomes("message " + id, body(message), () -> body(admin.queryMessageByUniqKey(topic(), id)));
        }
    }

    @Scenario
    public void byOffsetId() throws Exception {
        createTopic(2);
        for (String body : numbered("message", 3)) {
            SendResult result = send(message(body));
            MessageExt found = producer().viewMessage(topic(), result.getOffsetMsgId());
            Check.equal("body", body, body(found));
            Check.equal("queue", result.getMessageQueue().getQueueId(), found.getQueueId());
            Check.equal("offset", result.getQueueOffset(), found.getQueueOffset());
        }
    }

    @Scenario
    public void byTime() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        Check.equal("earliest time of an empty queue", -1, producer().earliestMsgStoreTime(queue));
        for (String body : numbered("message", 5)) {
            send(message(body));
            // Leaves a millisecond between any two store times.
            Thread.sleep(5);
        }
        List<MessageExt> stored = read(queue, 5);
        Check.equal("earliest time", stored.get(0).getStoreTimestamp(), producer().earliestMsgStoreTime(queue));
        Check.equal("lowest offset", 0, producer().minOffset(queue));
        Check.equal("offset long ago", 0, producer().searchOffset(queue, 1));
        for (MessageExt message : stored) {
            long at = message.getStoreTimestamp();
            Check.equal("offset at a store time", message.getQueueOffset(), producer().searchOffset(queue, at));
            Check.equal("offset just after it", message.getQueueOffset() + 1, producer().searchOffset(queue, at + 1));
        }
    }
}
