package client;

import harness.Check;
import harness.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** What was acknowledged is still there after {@code kill -9}. */
public final class Crash extends ClientScenarios {
    private static final int SENDERS = 4;
    /** Bounds what the senders store while other suites get ready for the crash. */
    private static final int SENDS_MAX = 50_000;

    @Scenario(crashes = true)
    public void acknowledgedMessagesSurvive() throws Exception {
        List<MessageQueue> queues = createTopic(3);
        Map<String, SendResult> acknowledgements = new ConcurrentHashMap<>();
        ExecutorService senders = keepSending(acknowledgements);
        Check.eventually("500 sends", acknowledgements::size, size -> size >= 500);
        crashAndRestartServer();
        senders.shutdownNow();
        Map<String, SendResult> promised = Map.copyOf(acknowledgements);

        Check.equal("the topic's queues", queues, Admin.awaitQueues(topic()));
        for (MessageQueue queue : queues) {
            SendResult next = acknowledged(producer().send(message("after the crash"), queue));
            List<MessageExt> stored = read(queue, next.getQueueOffset() + 1);
            Check.equal("the new message", "after the crash", body(stored.get((int) next.getQueueOffset())));
            promised.forEach((body, result) -> {
                if (result.getMessageQueue().equals(queue)) {
                    Check.that(result.getQueueOffset() < stored.size(), result + " is still stored");
                    MessageExt message = stored.get((int) result.getQueueOffset());
                    Check.equal("the body of " + result, body, body(message));
                    Check.equal("its id", result.getMsgId(), message.getMsgId());
                }
            });
        }
    }

    /** Sends from several threads, each until its first failure, so that the crash interrupts sends. */
    private ExecutorService keepSending(Map<String, SendResult> acknowledgements) throws Exception {
        DefaultMQProducer doomed = start(new DefaultMQProducer(unique("doomed")));
        AtomicInteger numbers = new AtomicInteger();
        Callable<Void> sender = () -> {
            while (numbers.get() < SENDS_MAX && !Thread.interrupted()) {
                String body = "message-" + numbers.incrementAndGet();
                acknowledgements.put(body, acknowledged(doomed.send(message(body))));
            }
            return null;
        };
        ExecutorService senders = Executors.newFixedThreadPool(SENDERS);
        atEnd(senders::shutdownNow);
        for (int i = 0; i < SENDERS; i++) {
            senders.submit(sender);
        }
        return senders;
    }

    @Scenario(crashes = true)
    public void acknowledgedOffsetSurvives() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        List<String> bodies = numbered("message", 10);
        sendAll(bodies);
        awaitStored(List.of(queue), bodies.size());
        // Apache RocketMQ takes commits only for a group that exists, and a pull creates it.
        Admin.succeeded(Admin.call(Admin.PULL, Admin.pullFields(group(), queue, 0, "*"), null));
        Admin.commit(group(), queue, 6);
        if (APACHE) {
            // Its acknowledgement promises nothing: offsets are saved on a timer.
            Path saved = Path.of(System.getenv("INTEROP_DATA"), "config", "consumerOffset.json");
            Check.becomes("the offset saved", true, () -> Files.readString(saved).contains(group()));
        }
        crashAndRestartServer();

        Check.equal("committed offset", 6, Admin.committed(group(), queue));
        receive(subscriber("*")).expect(bodies.subList(6, 10));
    }

    @Scenario(crashes = true)
    public void runningClientsCarryOn() throws Exception {
        createTopic(1);
        Inbox inbox = receive(subscriber("*"));
        send(message("before"));
        inbox.await(1);
        crashAndRestartServer();

        send(message("after"));
        Check.eventually("the later message", () -> bodies(inbox.messages()), seen -> seen.contains("after"));
    }
}
