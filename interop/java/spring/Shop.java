package spring;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Service;

/** A small application, written as the starter's users write them. */
@SpringBootApplication(proxyBeanMethods = false)
public class Shop {
    static final String ORDERS = "spring-orders";
    static final String PARCELS = "spring-parcels";
    static final String STEPS = "spring-steps";
    static final String PAYMENTS = "spring-payments";
    static final String QUOTES = "spring-quotes";
    static final List<String> TOPICS = List.of(ORDERS, PARCELS, STEPS, PAYMENTS, QUOTES);

    /** Travels as JSON. */
    public static final class Order {
        public String item;
        public int count;

        static Order of(String item, int count) {
            Order order = new Order();
            order.item = item;
            order.count = count;
            return order;
        }

        @Override
        public String toString() {
            return count + " x " + item;
        }
    }

    /** Keeps what it receives, and misses nothing that is sent while it starts. */
    abstract static class Recorder implements RocketMQPushConsumerLifecycleListener {
        final List<String> received = new CopyOnWriteArrayList<>();

        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
    }

    @Service
    @RocketMQMessageListener(topic = ORDERS, consumerGroup = ORDERS, selectorExpression = "paid", enableMsgTrace = true)
    static class PaidOrders extends Recorder implements RocketMQListener<Order> {
        @Override
        public void onMessage(Order order) {
            received.add(order.toString());
        }
    }

    @Service
    @RocketMQMessageListener(topic = PARCELS, consumerGroup = PARCELS, selectorType = SelectorType.SQL92,
            selectorExpression = "kilos > 10")
    static class HeavyParcels extends Recorder implements RocketMQListener<String> {
        @Override
        public void onMessage(String parcel) {
            received.add(parcel);
        }
    }

    @Service
    @RocketMQMessageListener(topic = STEPS, consumerGroup = STEPS, consumeMode = ConsumeMode.ORDERLY)
    static class Steps extends Recorder implements RocketMQListener<String> {
        @Override
        public void onMessage(String step) {
            received.add(step);
        }
    }

    @Service
    @RocketMQMessageListener(topic = PAYMENTS, consumerGroup = PAYMENTS)
    static class Payments extends Recorder implements RocketMQListener<String> {
        @Override
        public void onMessage(String payment) {
            received.add(payment);
        }
    }

    @Service
    @RocketMQMessageListener(topic = QUOTES, consumerGroup = QUOTES)
    static class Quotes extends Recorder implements RocketMQReplyListener<Order, String> {
        @Override
        public String onMessage(Order order) {
            return "quote for " + order;
        }
    }

    /** Takes the sender's word, and commits when the broker asks. */
    @RocketMQTransactionListener
    static class Ledger implements RocketMQLocalTransactionListener {
        @Override
        @SuppressWarnings("rawtypes") // The interface has the raw type.
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
            return (RocketMQLocalTransactionState) outcome;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.COMMIT;
        }
    }
}
