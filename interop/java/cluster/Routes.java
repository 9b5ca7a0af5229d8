package cluster;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import harness.Scenarios;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Name servers and brokers in processes of their own, which {@code xtask/src/interop/cluster.rs} starts.
 *
 * <p>A name server waits two minutes for a silent broker, which is longer than any wait here. So a broker that is seen
 * to leave has left because of its connection.
 */
public final class Routes extends Scenarios {
    private int clients;

    @Scenario
    public void ourBrokerUnderJavaNameServer() throws Exception {
        String namesrv = nameServer("java");
        DefaultMQAdminExt admin = admin(namesrv);
        // The first send creates the topic.
        Set<String> sent = send(producer(namesrv), "first", 8).keySet();
        Check.becomes("the brokers of the new topic", Set.of("guest"), () -> brokers(admin));
        receive(namesrv, sent);
        drains(admin, namesrv, "guest");

        process("guest").destroy();
        Check.becomes("the brokers after a stop", Set.of(), () -> brokers(admin));
    }

    @Scenario
    public void javaBrokerUnderOurNameServer() throws Exception {
        String namesrv = nameServer("one");
        DefaultMQAdminExt admin = admin(namesrv);
        createTopic(admin, "stock");
        Check.becomes("the brokers of the new topic", Set.of("stock"), () -> brokers(admin));
        receive(namesrv, send(producer(namesrv), "first", 8).keySet());
        drains(admin, namesrv, "stock");

        Check.equal("the address in the cluster's list", System.getenv("CLUSTER_BROKER_stock"),
                admin.examineBrokerClusterInfo().getBrokerAddrTable().get("stock").selectBrokerAddr());
        Check.that(admin.fetchAllTopicList().getTopicList().contains(topic()), "the topic is listed");
        Check.that(admin.fetchTopicsByCLuster("DefaultCluster").getTopicList().contains(topic()), "its cluster lists it");
        admin.createOrUpdateOrderConf(topic(), "stock:2", true);
        Check.equal("the stored order", "stock:2", admin.getKVConfig("ORDER_TOPIC_CONFIG", topic()));
        admin.deleteKvConfig("ORDER_TOPIC_CONFIG", topic());
        var missing = Check.fails("a deleted value", MQClientException.class,
                () -> admin.getKVConfig("ORDER_TOPIC_CONFIG", topic()));
        Check.equal("its code", ResponseCode.QUERY_NOT_FOUND, missing.getResponseCode());

        process("stock").destroyForcibly();
        Check.becomes("the brokers after a kill", Set.of(), () -> brokers(admin));
    }

    @Scenario
    public void twoBrokersShareTopicUntilOneIsKilled() throws Exception {
        List<DefaultMQAdminExt> admins = List.of(admin(nameServer("one")), admin(nameServer("two")));
        String both = nameServer("one") + ";" + nameServer("two");
        createTopic(admins.get(0), "survivor");
        createTopic(admins.get(0), "victim");
        for (DefaultMQAdminExt admin : admins) {
            Check.becomes("the brokers of the topic", Set.of("survivor", "victim"), () -> brokers(admin));
        }
        DefaultMQProducer producer = producer(both);
        Map<String, String> before = send(producer, "before", 16);
        Check.equal("the brokers sent to", Set.of("survivor", "victim"), Set.copyOf(before.values()));
        Set<String> received = receive(both, before.keySet());

        process("victim").destroyForcibly();
        for (DefaultMQAdminExt admin : admins) {
            Check.becomes("the brokers after a kill", Set.of("survivor"), () -> brokers(admin));
        }
        // The producer's route is stale, and its retries find the other broker.
        Map<String, String> after = send(producer, "after", 16);
        Check.equal("the brokers sent to", Set.of("survivor"), Set.copyOf(after.values()));
        Check.becomes("the later messages to arrive", true, () -> received.containsAll(after.keySet()));
    }

    /** Takes a broker's write permission away in the routes, and gives it back. */
    private void drains(DefaultMQAdminExt admin, String namesrv, String broker) throws Exception {
        Check.that(admin.wipeWritePermOfBroker(namesrv, broker) > 0, "some topics were wiped");
        // A Java broker that has just changed a topic may register once more, which undoes a wipe.
        Check.becomes("the permission after a wipe", 4, () -> {
            admin.wipeWritePermOfBroker(namesrv, broker);
            return permission(admin);
        });
        Check.that(admin.addWritePermOfBroker(namesrv, broker) > 0, "some topics were restored");
        Check.equal("the permission afterwards", 6, permission(admin));
    }

    private int permission(DefaultMQAdminExt admin) throws Exception {
        return admin.examineTopicRouteInfo(topic()).getQueueDatas().get(0).getPerm();
    }

    private String topic() {
        return unique("topic");
    }

    private static String nameServer(String name) {
        return System.getenv("CLUSTER_NAMESRV_" + name);
    }

    private static ProcessHandle process(String broker) {
        return ProcessHandle.of(Long.parseLong(System.getenv("CLUSTER_PID_" + broker))).orElseThrow();
    }

    private void createTopic(DefaultMQAdminExt admin, String broker) throws Exception {
        admin.createAndUpdateTopicConfig(System.getenv("CLUSTER_BROKER_" + broker), new TopicConfig(topic(), 2, 2, 6));
    }

    /** The names in the topic's route, as the admin's name server has it at this moment. */
    private Set<String> brokers(DefaultMQAdminExt admin) throws Exception {
        try {
            return admin.examineTopicRouteInfo(topic()).getBrokerDatas().stream()
                    .map(broker -> broker.getBrokerName())
                    .collect(Collectors.toSet());
        } catch (MQClientException e) {
            if (e.getResponseCode() != ResponseCode.TOPIC_NOT_EXIST) {
                throw e;
            }
            return Set.of();
        }
    }

    /** Returns the broker that took each body. */
    private Map<String, String> send(DefaultMQProducer producer, String prefix, int count) throws Exception {
        Map<String, String> brokers = new ConcurrentHashMap<>();
        for (int i = 0; i < count; i++) {
            String body = prefix + i;
            SendResult result = producer.send(new Message(topic(), body.getBytes(StandardCharsets.UTF_8)));
            brokers.put(body, result.getMessageQueue().getBrokerName());
        }
        return brokers;
    }

    /** Starts a consumer and waits for these bodies. The result goes on growing. */
    private Set<String> receive(String namesrv, Set<String> bodies) throws Exception {
        Set<String> received = ConcurrentHashMap.newKeySet();
        DefaultMQPushConsumer consumer = configure(new DefaultMQPushConsumer(unique("group")), namesrv);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic(), "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> received.add(new String(message.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        atEnd(consumer::shutdown);
        Check.becomes("the received messages", new TreeSet<>(bodies), () -> new TreeSet<>(received));
        return received;
    }

    private DefaultMQProducer producer(String namesrv) throws Exception {
        DefaultMQProducer producer = configure(new DefaultMQProducer(unique("producers")), namesrv);
        producer.setSendMsgTimeout(PATIENCE_MILLIS);
        producer.start();
        atEnd(producer::shutdown);
        return producer;
    }

    private DefaultMQAdminExt admin(String namesrv) throws Exception {
        DefaultMQAdminExt admin = configure(new DefaultMQAdminExt(PATIENCE_MILLIS), namesrv);
        admin.start();
        atEnd(admin::shutdown);
        return admin;
    }

    /** Clients of one instance name would share their name servers. */
    private <T extends ClientConfig> T configure(T client, String namesrv) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(unique("client" + clients++));
        client.setMqClientApiTimeout(PATIENCE_MILLIS);
        return client;
    }
}
