package spring;

import static harness.Check.PATIENCE_MILLIS;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.COMMIT;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.ROLLBACK;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.UNKNOWN;

import harness.Check;
import harness.Scenario;
import harness.Scenarios;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import spring.Shop.Order;

/** Drives one running {@link Shop} through its {@link RocketMQTemplate}. */
public final class Starter extends Scenarios {
    private static ApplicationContext shop;

    @Scenario
    public void objectsByTag() throws Exception {
        template().convertAndSend(Shop.ORDERS + ":open", Order.of("coffee", 1));
        template().convertAndSend(Shop.ORDERS + ":paid", Order.of("绿茶", 2));
        expect(Shop.PaidOrders.class, List.of("2 x 绿茶"));
    }

    @Scenario
    public void batchBySql() throws Exception {
        List<Message<String>> parcels = IntStream.of(5, 10, 20)
                .mapToObj(kilos -> MessageBuilder.withPayload(kilos + " kg").setHeader("kilos", kilos).build())
                .toList();
        template().syncSend(Shop.PARCELS, parcels);
        expect(Shop.HeavyParcels.class, List.of("20 kg"));
    }

    @Scenario
    public void orderly() throws Exception {
        List<String> steps = IntStream.range(0, 50).mapToObj(step -> "step " + step).toList();
        for (String step : steps) {
            template().syncSendOrderly(Shop.STEPS, step, "one order");
        }
        expect(Shop.Steps.class, steps);
    }

    @Scenario(slow = true)
    public void transactions() throws Exception {
        template().sendMessageInTransaction(Shop.PAYMENTS, MessageBuilder.withPayload("declined").build(), ROLLBACK);
        template().sendMessageInTransaction(Shop.PAYMENTS, MessageBuilder.withPayload("paid").build(), COMMIT);
        expect(Shop.Payments.class, List.of("paid"));
        template().sendMessageInTransaction(Shop.PAYMENTS, MessageBuilder.withPayload("late").build(), UNKNOWN);
        expect(Shop.Payments.class, List.of("paid", "late"));
    }

    @Scenario
    public void requestReply() throws Exception {
        RocketMQTemplate template = template();
        CompletableFuture<String> reply = new CompletableFuture<>();
        // The blocking form is broken in the starter's client, 5.3.2: it stops waiting once the request is sent.
        var callback = new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String quote) {
                reply.complete(quote);
            }

            @Override
            public void onException(Throwable failure) {
                failure.printStackTrace();
            }
        };
        // It asks again, as a reply is lost if it comes before the requester's first heartbeat.
        Check.becomes("the reply", "quote for 3 x tea", () -> {
            template.sendAndReceive(Shop.QUOTES, Order.of("tea", 3), callback, PATIENCE_MILLIS);
            return reply.get(5, TimeUnit.SECONDS);
        });
    }

    private static void expect(Class<? extends Shop.Recorder> listener, List<String> expected) throws Exception {
        List<String> received = shop().getBean(listener).received;
        Check.eventually(expected.size() + " messages", received::size, size -> size >= expected.size());
        Check.equal("received", expected, received);
    }

    private static RocketMQTemplate template() throws Exception {
        return shop().getBean(RocketMQTemplate.class);
    }

    private static synchronized ApplicationContext shop() throws Exception {
        if (shop == null) {
            System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
            createTopics();
            shop = SpringApplication.run(Shop.class, "--rocketmq.name-server=" + NAMESRV,
                    "--rocketmq.producer.group=spring-shop", "--rocketmq.producer.enable-msg-trace=true",
                    "--rocketmq.producer.send-message-timeout=" + PATIENCE_MILLIS);
        }
        return shop;
    }

    /** A listener would notice a later topic only after half a minute. */
    @SuppressWarnings("deprecation")
    private static void createTopics() throws Exception {
        DefaultMQProducer admin = new DefaultMQProducer("spring-admin");
        admin.setNamesrvAddr(NAMESRV);
        admin.setMqClientApiTimeout(PATIENCE_MILLIS);
        admin.start();
        for (String topic : Shop.TOPICS) {
            admin.createTopic("TBW102", topic, 1, null);
            Check.becomes("the queues of " + topic, 1, () -> admin.fetchPublishMessageQueues(topic).size());
        }
        admin.shutdown();
    }
}
