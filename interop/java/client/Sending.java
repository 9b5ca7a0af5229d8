package client;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

/** The ways to send. */
public final class Sending extends ClientScenarios {
    static final int BODY_BYTES_MAX = 4 << 20;

    @Scenario
    public void sync() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        long before = System.currentTimeMillis();
        SendResult result = send(message("hello"));
        MessageExt stored = read(queue, 1).get(0);

        Check.equal("acknowledged queue", queue, result.getMessageQueue());
        Check.equal("acknowledged offset", 0, result.getQueueOffset());
        Check.equal("unique id", result.getMsgId(), stored.getMsgId());
        Check.equal("offset id", result.getOffsetMsgId(), ((MessageClientExt) stored).getOffsetMsgId());
        Check.equal("topic", topic(), stored.getTopic());
        Check.equal("body checksum", UtilAll.crc32(stored.getBody()), stored.getBodyCRC());
        Check.equal("reconsume count", 0, stored.getReconsumeTimes());
        Check.equal("store host", "/" + BROKER, stored.getStoreHost().toString());
        Check.that(((InetSocketAddress) stored.getBornHost()).getAddress().isLoopbackAddress(), "born on loopback");
        Check.that(before <= stored.getBornTimestamp(), "born after the send began");
        Check.that(stored.getBornTimestamp() <= stored.getStoreTimestamp(), "stored after it was born");
        Check.that(stored.getStoreTimestamp() <= System.currentTimeMillis(), "stored before it was read");
    }

    @Scenario
    public void async() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        List<String> bodies = numbered("async", 200);
        List<CompletableFuture<SendResult>> outcomes = new ArrayList<>();
        for (String body : bodies) {
            CompletableFuture<SendResult> outcome = new CompletableFuture<>();
            outcomes.add(outcome);
            producer().send(message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    outcome.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    outcome.completeExceptionally(failure);
                }
            });
        }
        List<Long> offsets = new ArrayList<>();
        for (CompletableFuture<SendResult> outcome : outcomes) {
            offsets.add(acknowledged(outcome.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS)).getQueueOffset());
        }
        List<String> stored = bodies(read(queue, bodies.size()));
        Check.equal("bodies by offset", bodies, offsets.stream().map(at -> stored.get(at.intValue())).toList());
    }

    @Scenario
    public void oneway() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        List<String> bodies = numbered("oneway", 200);
        for (String body : bodies) {
            producer().sendOneway(message(body));
        }
        List<String> stored = bodies(read(queue, bodies.size()));
        // Apache RocketMQ may reorder the pipelined sends of one connection.
        Check.equal("stored bodies", bodies, APACHE ? stored.stream().sorted().toList() : stored);
    }

    @Scenario
    public void batch() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        send(message("single"));
        List<Message> batch = new ArrayList<>();
        for (String body : numbered("entry", 50)) {
            Message entry = tagged("tag-" + body, body);
            entry.setKeys("key-" + body);
            entry.setFlag(batch.size());
            entry.putUserProperty("note", "消息 " + body);
            batch.add(entry);
        }
        SendResult result = acknowledged(producer().send(batch));
        Check.equal("offset of the first entry", 1, result.getQueueOffset());

        List<MessageExt> stored = read(queue, 51).subList(1, 51);
        Check.equal("bodies", bodies(batch), bodies(stored));
        List<String> offsetIds = stored.stream().map(entry -> ((MessageClientExt) entry).getOffsetMsgId()).toList();
        Check.equal("offset ids", String.join(",", offsetIds), result.getOffsetMsgId());
        for (int i = 0; i < batch.size(); i++) {
            Check.equal("flag", i, stored.get(i).getFlag());
            Check.equal("unique id", MessageClientIDSetter.getUniqID(batch.get(i)), stored.get(i).getMsgId());
            for (String name : List.of("TAGS", "KEYS", "note")) {
                Check.equal(name, batch.get(i).getProperty(name), stored.get(i).getProperty(name));
            }
        }
    }

    @Scenario
    public void compressedBody() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        String body = "the same words again ".repeat(10_000);
        send(message(body));
        MessageExt stored = read(queue, 1).get(0);
        Check.equal("body", body, body(stored));
        Check.that(stored.getStoreSize() < body.length() / 10, "it travels compressed");
        Check.that((stored.getSysFlag() & MessageSysFlag.COMPRESSION_TYPE_COMPARATOR) != 0, "the codec is kept");
    }

    @Scenario
    public void largestBody() throws Exception {
        createTopic(1);
        byte[] body = new byte[BODY_BYTES_MAX];
        new Random(1).nextBytes(body);
        // Compressing would make these bytes longer, and so too long.
        producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        // Together they exceed the 16 MiB that a client accepts in one frame.
        int count = 5;
        for (int i = 0; i < count; i++) {
            send(new Message(topic(), body));
        }
        for (MessageExt message : receive(subscriber("*")).await(count)) {
            Check.equal("body", body, message.getBody());
        }
    }
}
