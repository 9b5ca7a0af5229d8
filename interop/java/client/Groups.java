package client;

import harness.Check;
import harness.Scenario;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;

/** Push consumers: how a group shares a topic, and where it starts. */
public final class Groups extends ClientScenarios {
    /** Neither member rebalances on a timer here, so each change shows that the broker told them. */
    @Scenario
    public void membersShareQueuesAndHearOfChanges() throws Exception {
        List<MessageQueue> queues = createTopic(4);
        DefaultMQPushConsumer stays = subscriber("*");
        DefaultMQPushConsumer leaves = subscriber("*");
        Inbox staysInbox = new Inbox();
        Inbox leavesInbox = new Inbox();
        stays.registerMessageListener(staysInbox.accepting());
        leaves.registerMessageListener(leavesInbox.accepting());
        stays.start();
        awaitAssignment(stays, 4);
        leaves.start();
        awaitAssignment(stays, 2);
        awaitAssignment(leaves, 2);

        for (MessageQueue queue : queues) {
            acknowledged(producer().send(message(queue.toString()), queue));
        }
        staysInbox.expect(assignment(stays).stream().map(MessageQueue::toString).toList());
        leavesInbox.expect(assignment(leaves).stream().map(MessageQueue::toString).toList());
        leaves.shutdown();
        awaitAssignment(stays, 4);
    }

    @Scenario
    public void everyGroupGetsEveryMessage() throws Exception {
        createTopic(2);
        DefaultMQPushConsumer other = pushConsumer(unique("other"));
        other.subscribe(topic(), "*");
        List<Inbox> inboxes = List.of(receive(subscriber("*")), receive(other));
        List<String> bodies = numbered("message", 10);
        sendAll(bodies);
        for (Inbox inbox : inboxes) {
            inbox.expect(bodies);
        }
    }

    @Scenario
    public void everyBroadcastingMemberGetsEveryMessage() throws Exception {
        createTopic(2);
        List<Inbox> inboxes = List.of(receive(broadcasting()), receive(broadcasting()));
        List<String> bodies = numbered("message", 10);
        sendAll(bodies);
        for (Inbox inbox : inboxes) {
            inbox.expect(bodies);
        }
    }

    @Scenario
    public void resumesFromItsOffset() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        DefaultMQPushConsumer first = subscriber("*");
        sendAll(numbered("early", 5));
        receive(first).await(5);
        Check.becomes("the committed offset", 5L, () -> Admin.committed(group(), queue));
        first.shutdown();

        sendAll(numbered("late", 5));
        receive(subscriber("*")).expect(numbered("late", 5));
    }

    // The broker starts a clustering group at the beginning of a young topic, whatever the client prefers. A
    // broadcasting consumer keeps its own offsets, so the next scenarios use one to see each preference at work.

    @Scenario
    public void startsFromFirst() throws Exception {
        List<MessageQueue> queues = createTopic(1);
        sendAll(numbered("early", 3));
        awaitStored(queues, 3);
        Inbox inbox = receive(broadcasting());
        sendAll(numbered("late", 3));
        inbox.expect(Stream.concat(numbered("early", 3).stream(), numbered("late", 3).stream()).toList());
    }

    @Scenario
    public void startsFromLast() throws Exception {
        List<MessageQueue> queues = createTopic(1);
        sendAll(numbered("early", 3));
        awaitStored(queues, 3);
        DefaultMQPushConsumer consumer = broadcasting();
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        Inbox inbox = receive(consumer);
        awaitAssignment(consumer, 1);
        sendAll(numbered("late", 3));
        inbox.expect(numbered("late", 3));
    }

    @Scenario
    public void startsFromTimestamp() throws Exception {
        List<MessageQueue> queues = createTopic(1);
        sendAll(numbered("early", 3));
        // The client takes whole seconds.
        long start = (System.currentTimeMillis() / 1000 + 1) * 1000;
        Check.eventually("the next second", System::currentTimeMillis, now -> now > start);
        sendAll(numbered("late", 3));
        awaitStored(queues, 6);

        DefaultMQPushConsumer consumer = broadcasting();
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
        consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(start));
        receive(consumer).expect(numbered("late", 3));
    }

    private DefaultMQPushConsumer broadcasting() throws Exception {
        DefaultMQPushConsumer consumer = subscriber("*");
        Version.broadcast(consumer);
        return consumer;
    }
}
