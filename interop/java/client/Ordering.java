package client;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.MessageQueue;

/** Ordered messages, and the queue locks behind them. */
public final class Ordering extends ClientScenarios {
    private static final List<String> ORDERS = List.of("a", "b", "c", "d", "e", "f");
    private static final int STEPS = 20;

    @Scenario
    public void eachKeyArrivesInOrderAcrossHandover() throws Exception {
        List<MessageQueue> queues = createTopic(4);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer stays = orderly(inbox);
        awaitAssignment(stays, 4);
        DefaultMQPushConsumer leaves = orderly(inbox);
        awaitAssignment(leaves, 2);

        sendSteps(0, STEPS / 2);
        inbox.await(ORDERS.size() * STEPS / 2);
        for (MessageQueue queue : queues) {
            Check.becomes("the committed offset", Admin.maxOffset(queue), () -> Admin.committed(group(), queue));
        }
        leaves.shutdown();
        sendSteps(STEPS / 2, STEPS);

        List<String> received = bodies(inbox.await(ORDERS.size() * STEPS));
        for (String order : ORDERS) {
            List<String> steps = received.stream().filter(body -> body.startsWith(order)).toList();
            Check.equal("the steps of " + order, numbered(order, STEPS), steps);
        }
    }

    private DefaultMQPushConsumer orderly(Inbox inbox) throws Exception {
        DefaultMQPushConsumer consumer = subscriber("*");
        consumer.setConsumeThreadMax(4);
        consumer.setConsumeThreadMin(4);
        consumer.registerMessageListener(inbox.acceptingInOrder());
        start(consumer);
        return consumer;
    }

    private void sendSteps(int from, int to) throws Exception {
        for (int step = from; step < to; step++) {
            for (String order : ORDERS) {
                String body = numbered(order, STEPS).get(step);
                acknowledged(producer().send(message(body), new SelectMessageQueueByHash(), order));
            }
        }
    }

    @Scenario
    public void lockHasOneOwnerPerGroup() throws Exception {
        List<MessageQueue> queues = createTopic(3);
        Set<MessageQueue> firstTwo = Set.copyOf(queues.subList(0, 2));
        Set<MessageQueue> all = Set.copyOf(queues);
        Check.equal("first to ask", firstTwo, lock(group(), "alice", firstTwo));
        Check.equal("second to ask", Set.of(queues.get(2)), lock(group(), "bob", all));
        Check.equal("renewal", firstTwo, lock(group(), "alice", all));
        Check.equal("another group", all, lock(unique("other"), "bob", all));

        unlock("bob", firstTwo);
        Check.equal("after a stranger's unlock", Set.of(), lock(group(), "bob", firstTwo));
        unlock("alice", firstTwo);
        Check.equal("after the owner's unlock", all, lock(group(), "bob", all));
    }

    private static Set<MessageQueue> lock(String group, String client, Set<MessageQueue> queues) throws Exception {
        var request = Version.lockRequest();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.setMqSet(new HashSet<>(queues));
        return Admin.API.lockBatchMQ(BROKER, request, PATIENCE_MILLIS);
    }

    private void unlock(String client, Set<MessageQueue> queues) throws Exception {
        var request = Version.unlockRequest();
        request.setConsumerGroup(group());
        request.setClientId(client);
        request.setMqSet(new HashSet<>(queues));
        Admin.API.unlockBatchMQ(BROKER, request, PATIENCE_MILLIS, false);
    }
}
