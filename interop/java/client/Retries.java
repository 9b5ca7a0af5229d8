package client;

import harness.Check;
import harness.Scenario;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A message that its consumer rejects comes back later, and in the end becomes a dead letter. */
public final class Retries extends ClientScenarios {
    private static final int BROKER_CHOOSES = 0;
    private static final int ONE_SECOND = 1;
    private static final int NEVER_AGAIN = -1;

    @Scenario(slow = true)
    public void firstRetryWaitsTenSeconds() throws Exception {
        createTopic(1);
        Inbox inbox = rejecting(subscriber("tag"), BROKER_CHOOSES);
        Message message = tagged("tag", "try again");
        message.setKeys("key");
        message.setFlag(7);
        message.putUserProperty("note", "kept");
        SendResult result = send(message);

        MessageExt first = inbox.await(2).get(0);
        MessageExt again = inbox.messages().get(1);
        Check.that(inbox.arrivalMillis(again) - inbox.arrivalMillis(first) >= 10_000, "the retry waited");
        Check.equal("reconsume count", 1, again.getReconsumeTimes());
        Check.equal("topic", topic(), again.getTopic());
        Check.equal("id", result.getMsgId(), again.getMsgId());
        Check.equal("original id", result.getOffsetMsgId(), again.getProperty("ORIGIN_MESSAGE_ID"));
        Check.equal("body", "try again", body(again));
        Check.equal("flag", 7, again.getFlag());
        Check.equal("born time", first.getBornTimestamp(), again.getBornTimestamp());
        for (String name : List.of("TAGS", "KEYS", "note")) {
            Check.equal(name, message.getProperty(name), again.getProperty(name));
        }
    }

    @Scenario(slow = true)
    public void lastRetryBecomesDeadLetter() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = subscriber("*");
        consumer.setMaxReconsumeTimes(2);
        Inbox inbox = rejecting(consumer, ONE_SECOND);
        SendResult result = send(message("poison"));

        MessageExt dead = deadLetter(result);
        Check.equal("its reconsume count", 3, dead.getReconsumeTimes());
        Check.equal("its original id", result.getOffsetMsgId(), dead.getProperty("ORIGIN_MESSAGE_ID"));
        Check.equal("tries", List.of(0, 1, 2), inbox.messages().stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Scenario
    public void consumerCanSkipTheRetries() throws Exception {
        createTopic(1);
        Inbox inbox = rejecting(subscriber("*"), NEVER_AGAIN);
        deadLetter(send(message("poison")));
        inbox.expect(List.of("poison"));
    }

    /** An orderly consumer retries by itself, and then gives up with an ordinary send to its retry topic. */
    @Scenario
    public void orderlyConsumerGivesUp() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = subscriber("*");
        consumer.setMaxReconsumeTimes(2);
        consumer.setSuspendCurrentQueueTimeMillis(10);
        Inbox inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            inbox.add(batch);
            boolean poisoned = body(batch.get(0)).equals("poison");
            return poisoned ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
        });
        start(consumer);
        SendResult result = send(message("poison"));
        send(message("next"));

        deadLetter(result);
        Check.equal("tries", List.of("poison", "poison", "poison", "next"), bodies(inbox.await(4)));
    }

    private Inbox rejecting(DefaultMQPushConsumer consumer, int delayLevel) throws Exception {
        Inbox inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            inbox.add(batch);
            context.setDelayLevelWhenNextConsume(delayLevel);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        start(consumer);
        return inbox;
    }

    /** Waits for the group's one dead letter, which must be the message that got this acknowledgement. */
    private MessageExt deadLetter(SendResult result) throws Exception {
        List<MessageExt> dead = read(Admin.awaitQueues("%DLQ%" + group()).get(0), 1);
        Check.equal("dead letters", List.of("poison"), bodies(dead));
        Check.equal("its id", result.getMsgId(), dead.get(0).getMsgId());
        Check.equal("its original topic", topic(), dead.get(0).getProperty("RETRY_TOPIC"));
        return dead.get(0);
    }
}
