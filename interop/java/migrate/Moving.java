package migrate;

import static harness.Check.PATIENCE_MILLIS;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import harness.Check;
import harness.Scenario;
import harness.Scenarios;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/**
 * {@code kerolox migrate} from Apache RocketMQ ("old") to kerolox ("new") and back, on the servers that
 * {@code xtask/src/interop/migrate.rs} starts. Stock clients send and consume all the while.
 */
public final class Moving extends Scenarios {
    static {
        // With the shorter route refresh below, this lets --settle be seconds.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
    }

    private static final String NAME_SERVER = System.getenv("MIGRATE_NAMESRV");

    /** The broker that acknowledged each body. */
    private final Map<String, String> sent = new ConcurrentHashMap<>();
    private volatile boolean sending = true;

    @Scenario
    public void thereAndBackUnderLoad() throws Exception {
        kerolox("topic", "create", "orders", "--queues", "4", "--broker", "old");
        Group steady = new Group("steady", MessageModel.CLUSTERING).start();
        Group broadcast = new Group("broadcast", MessageModel.BROADCASTING).start();
        Group resting = new Group("resting", MessageModel.CLUSTERING).start();
        // A group that is still looking for the end of a queue would start after its first message.
        for (Group group : List.of(steady, broadcast, resting)) {
            Check.becomes("the queues of " + group.name, 4L, group::queueCount);
        }
        var pool = Executors.newSingleThreadExecutor();
        atEnd(pool::shutdownNow);
        Future<Void> load = pool.submit(this::sendUntilStopped);
        Check.eventually("a first load", resting.received::size, count -> count > 200);
        resting.stop();

        JSONObject left = migrate("old", "new", "--drain", "--yes");
        Check.that(left.getJSONArray("unread").toString().contains("resting"), "the stopped group is behind: " + left);
        sendsReach("new");
        resting.start();
        migrate("old", "new", "--wait");
        Set<String> onOld = sentTo("old");
        haveAll(onOld, steady, resting);

        kerolox("topic", "create", "younger", "--broker", "new");
        kerolox("send", "younger", "on-new");
        Check.equal("a younger group's message", "on-new\n", kerolox("consume", "younger", "-g", "younger", "-c", "1"));
        sendsReach("new");
        Check.equal("what the drained broker has taken", onOld, sentTo("old"));

        migrate("new", "old", "--drain", "--yes", "--wait");
        ProcessHandle.of(Long.parseLong(System.getenv("MIGRATE_PID"))).orElseThrow().destroyForcibly();
        haveAll(sentTo("new"), steady, resting);
        sendsReach("old");
        sending = false;
        load.get();
        for (Group group : List.of(steady, resting, broadcast)) {
            Check.becomes("what " + group.name + " has missed", Set.of(), () -> group.missing(sent.keySet()));
        }
        kerolox("send", "younger", "on-old");
        Check.equal("the younger group's next", "on-old\n", kerolox("consume", "younger", "-g", "younger", "-c", "1"));
    }

    /** Any send that fails ends the scenario. Some messages wait in a broker for a level, a timer or a check. */
    private Void sendUntilStopped() throws Exception {
        TransactionMQProducer producer = configure(new TransactionMQProducer("load"), "load", 500);
        producer.setSendMsgTimeout(PATIENCE_MILLIS);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.UNKNOW;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        producer.start();
        atEnd(producer::shutdown);
        for (int number = 0; sending; number++) {
            Message message = new Message("orders", Integer.toString(number).getBytes(StandardCharsets.UTF_8));
            if (number % 101 == 1) {
                message.setDelayTimeLevel(3);
            } else if (number % 101 == 2) {
                message.setDelayTimeSec(10);
            }
            SendResult result = number % 101 == 3 ? producer.sendMessageInTransaction(message, null) : producer.send(message);
            sent.put(Integer.toString(number), result.getMessageQueue().getBrokerName());
            Thread.sleep(1);
        }
        return null;
    }

    private Set<String> sentTo(String broker) {
        Set<String> bodies = new TreeSet<>(sent.keySet());
        bodies.removeIf(body -> !sent.get(body).equals(broker));
        return bodies;
    }

    private void sendsReach(String broker) throws Exception {
        int before = sentTo(broker).size();
        Check.eventually("sends to " + broker, () -> sentTo(broker).size(), count -> count > before + 500);
    }

    /** At once: {@code --wait} has just said so. A message that failed may be waiting on the other broker. */
    private static void haveAll(Set<String> bodies, Group... groups) {
        for (Group group : groups) {
            Set<String> missing = group.missing(bodies);
            missing.removeAll(group.failed);
            Check.equal("what " + group.name + " has left on the drained broker", Set.of(), missing);
        }
    }

    private static JSONObject migrate(String from, String to, String... flags) throws Exception {
        List<String> arguments = new ArrayList<>(List.of("migrate", "--from", from, "--to", to, "--json", "--settle", "8s"));
        arguments.addAll(List.of(flags));
        return JSON.parseObject(kerolox(arguments.toArray(String[]::new)));
    }

    private static String kerolox(String... arguments) throws Exception {
        List<String> command = new ArrayList<>(List.of(System.getenv("MIGRATE_KEROLOX")));
        command.addAll(List.of(arguments));
        command.addAll(List.of("-n", NAME_SERVER, "--timeout", "60s"));
        Process process = new ProcessBuilder(command).start();
        if (!process.waitFor(2 * PATIENCE_MILLIS, TimeUnit.MILLISECONDS)) {
            process.destroyForcibly();
            throw new AssertionError("gave up waiting for " + command);
        }
        String said = new String(process.getErrorStream().readAllBytes(), StandardCharsets.UTF_8);
        Check.equal("the exit code of " + command + ", which said " + said, 0, process.exitValue());
        return new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    }

    private static <T extends ClientConfig> T configure(T client, String name, int routeRefreshMillis) {
        client.setNamesrvAddr(NAME_SERVER);
        client.setInstanceName(name);
        client.setMqClientApiTimeout(PATIENCE_MILLIS);
        client.setPollNameServerInterval(routeRefreshMillis);
        client.setHeartbeatBrokerInterval(1000);
        client.setPersistConsumerOffsetInterval(1000);
        return client;
    }

    /** A consumer that starts at the end of a queue that it does not know, and learns routes after the producer. */
    private final class Group {
        final String name;
        final Set<String> received = ConcurrentHashMap.newKeySet();
        final Set<String> failed = ConcurrentHashMap.newKeySet();
        private final MessageModel model;
        private DefaultMQPushConsumer consumer;

        Group(String name, MessageModel model) {
            this.name = name;
            this.model = model;
        }

        Group start() throws Exception {
            consumer = configure(new DefaultMQPushConsumer(name), name, 2000);
            consumer.setMessageModel(model);
            consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE_MILLIS);
            consumer.subscribe("orders", "*");
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                String body = new String(messages.get(0).getBody(), StandardCharsets.UTF_8);
                if (model == MessageModel.CLUSTERING && body.endsWith("77") && failed.add(body)) {
                    context.setDelayLevelWhenNextConsume(1);
                    return ConsumeConcurrentlyStatus.RECONSUME_LATER;
                }
                received.add(body);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
            consumer.start();
            atEnd(consumer::shutdown);
            return this;
        }

        void stop() {
            consumer.shutdown();
        }

        @SuppressWarnings("deprecation")
        long queueCount() {
            var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
            return queues.stream().filter(queue -> queue.getTopic().equals("orders")).count();
        }

        Set<String> missing(Set<String> bodies) {
            Set<String> missing = new TreeSet<>(bodies);
            missing.removeAll(received);
            return missing;
        }
    }
}
