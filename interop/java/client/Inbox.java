package client;

import harness.Check;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** What a consumer has received, in order of arrival. */
final class Inbox {
    private final List<MessageExt> messages = new ArrayList<>();
    private final List<Long> arrivalMillis = new ArrayList<>();

    synchronized void add(List<MessageExt> batch) {
        for (MessageExt message : batch) {
            messages.add(message);
            arrivalMillis.add(System.currentTimeMillis());
        }
    }

    MessageListenerConcurrently accepting() {
        return (batch, context) -> {
            add(batch);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    }

    MessageListenerOrderly acceptingInOrder() {
        return (batch, context) -> {
            add(batch);
            return ConsumeOrderlyStatus.SUCCESS;
        };
    }

    synchronized List<MessageExt> messages() {
        return List.copyOf(messages);
    }

    synchronized long arrivalMillis(MessageExt message) {
        return arrivalMillis.get(messages.indexOf(message));
    }

    /** Waits for at least this many messages. */
    List<MessageExt> await(int count) throws InterruptedException {
        Check.eventually(count + " messages", () -> messages().size(), size -> size >= count);
        return messages();
    }

    /** Waits for exactly these bodies, each once, in any order. */
    void expect(List<String> bodies) throws InterruptedException {
        List<String> received = ClientScenarios.bodies(await(bodies.size()));
        Check.equal("received bodies", bodies.stream().sorted().toList(), received.stream().sorted().toList());
    }
}
