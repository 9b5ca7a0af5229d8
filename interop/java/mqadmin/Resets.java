package mqadmin;

import harness.Check;
import harness.Scenario;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** {@code resetOffsetByTime}. */
public final class Resets extends AdminScenarios {
    /** Sends a, b and c, and returns a time that lies after a and not after b. */
    private long sendAroundATime() throws Exception {
        createTopic(1);
        send(0, "a");
        long stored = System.currentTimeMillis();
        long between = Check.eventually("a later time", System::currentTimeMillis, now -> now > stored);
        send(0, "b", "c");
        return between;
    }

    @Scenario(slow = true)
    public void running() throws Exception {
        long time = sendAroundATime();
        List<String> bodies = receive(consumer());
        awaitCommitted(3);
        mqadmin("resetOffsetByTime -g %s -t %s -s %d", group(), topic(), time).hasLines("broker-a 0 1");
        Check.becomes("the bodies", List.of("a", "b", "c", "b", "c"), () -> bodies);
        awaitCommitted(3);
    }

    @Scenario
    public void stopped() throws Exception {
        sendAroundATime();
        mqadmin("updateSubGroup -b %s -g %s", BROKER, group());
        mqadmin("resetOffsetByTime -g %s -t %s -s now", group(), topic()).hasLines("broker-a 0 3");
        send(0, "d");
        List<String> bodies = receive(consumer());
        Check.becomes("the bodies", List.of("d"), () -> bodies);
    }

    @Scenario(slow = true)
    public void oneQueue() throws Exception {
        sendAroundATime();
        List<String> bodies = receive(consumer());
        awaitCommitted(3);
        mqadmin("resetOffsetByTime -g %s -t %s -s 0 -b %s -q 0 -o 2", group(), topic(), BROKER);
        Check.becomes("the bodies", List.of("a", "b", "c", "c"), () -> bodies);
    }

    @Scenario(slow = true)
    public void broadcasting() throws Exception {
        long time = sendAroundATime();
        var consumers = List.of(consumer(), consumer());
        consumers.forEach(consumer -> consumer.setMessageModel(MessageModel.BROADCASTING));
        var inboxes = List.of(receive(consumers.get(0)), receive(consumers.get(1)));
        Check.eventually("all messages, twice", () -> inboxes, all -> all.stream().allMatch(it -> it.size() == 3));
        mqadmin("resetOffsetByTime -g %s -t %s -s %d", group(), topic(), time).hasLines("broker-a 0 1");
        // Apache RocketMQ moves only the member that pulls first.
        Check.becomes("the members that went back", APACHE ? 1L : 2L,
                () -> inboxes.stream().filter(List.of("a", "b", "c", "b", "c")::equals).count());
    }

    @Scenario
    public void unknownGroup() throws Exception {
        createTopic(1);
        attempt("resetOffsetByTime -g %s -t %s -s now", group(), topic()).hasLines(".*CODE: 26 .*" + group() + ".*");
    }
}
