package client;

import harness.Check;
import harness.Scenario;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Delayed messages arrive, and never early. */
public final class Delays extends ClientScenarios {
    /** When each body is due. */
    private final Map<String, Long> dueMillis = new HashMap<>();

    @Scenario(slow = true)
    public void levels() throws Exception {
        Inbox inbox = listen();
        send(withProperty("DELAY", 99, "two hours, the highest level"));
        schedule("DELAY", 2, 5000);
        schedule("DELAY", 1, 1000);
        schedule("DELAY", 0, 0);
        expectOnTime(inbox);
    }

    @Scenario(slow = true)
    public void timers() throws Exception {
        Inbox inbox = listen();
        send(withProperty("TIMER_DELAY_SEC", TimeUnit.DAYS.toSeconds(2), "in two days"));
        schedule("TIMER_DELAY_SEC", 3, 3000);
        for (long millis = 1100; millis < 2100; millis += 137) {
            schedule("TIMER_DELAY_MS", millis, millis);
        }
        for (long fromNow : List.of(2500L, -60_000L)) {
            long at = System.currentTimeMillis() + fromNow;
            dueMillis.put("at " + at, at);
            send(withProperty("TIMER_DELIVER_MS", at, "at " + at));
        }
        expectOnTime(inbox);
    }

    @Scenario(slow = true)
    public void messageKeepsItsQueueAndContents() throws Exception {
        MessageQueue queue = createTopic(3).get(2);
        int delivered = 0;
        for (String property : List.of("DELAY", "TIMER_DELAY_SEC")) {
            Message message = withProperty(property, 1, property);
            message.setTags("tag");
            message.setKeys("key");
            SendResult result = acknowledged(producer().send(message, queue));
            Check.equal("acknowledged queue", queue, result.getMessageQueue());

            MessageExt stored = read(queue, delivered + 1).get(delivered++);
            Check.equal("body", property, body(stored));
            for (String name : List.of("UNIQ_KEY", "TAGS", "KEYS", property)) {
                Check.equal(name, message.getProperty(name), stored.getProperty(name));
            }
        }
    }

    @Scenario(crashes = true)
    public void pendingMessagesSurvive() throws Exception {
        createTopic(1);
        schedule("DELAY", 3, 10_000);
        schedule("TIMER_DELAY_SEC", 10, 10_000);
        crashAndRestartServer();
        expectOnTime(receive(subscriber("*")));
    }

    private Inbox listen() throws Exception {
        createTopic(1);
        var consumer = subscriber("*");
        Inbox inbox = receive(consumer);
        // An early message shows only if the consumer and the producer are ready for it.
        awaitAssignment(consumer, 1);
        schedule("warm-up", 0, 0);
        return inbox;
    }

    private void schedule(String property, long value, long delayMillis) throws Exception {
        String body = property + "=" + value;
        dueMillis.put(body, System.currentTimeMillis() + delayMillis);
        send(withProperty(property, value, body));
    }

    private void expectOnTime(Inbox inbox) throws Exception {
        inbox.expect(List.copyOf(dueMillis.keySet()));
        for (MessageExt message : inbox.messages()) {
            long early = dueMillis.get(body(message)) - inbox.arrivalMillis(message);
            Check.that(early <= 0, body(message) + " is not early (by " + early + " ms)");
        }
    }
}
