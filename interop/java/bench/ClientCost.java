package bench;

import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * The stock client's CPU time per message: {@code ClientCost NAMESRV}.
 *
 * <p>It reads lines of {@code send TOPIC COUNT} and {@code consume TOPIC COUNT}, and answers each with a line of JSON. The
 * example {@code client_cost} of {@code kerolox-client} does the same with the Rust client.
 */
public final class ClientCost {
    private static final int IN_FLIGHT = 256;
    private static final int BODY_BYTES = 1024;
    private static final int PATIENCE_SECONDS = 120;

    private final DefaultMQProducer producer = new DefaultMQProducer("client-cost");
    private final String namesrv;

    private ClientCost(String namesrv) throws Exception {
        this.namesrv = namesrv;
        producer.setNamesrvAddr(namesrv);
        producer.setSendMsgTimeout(PATIENCE_SECONDS * 1000);
        producer.start();
    }

    public static void main(String[] arguments) {
        try {
            ClientCost client = new ClientCost(arguments[0]);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                long count = Long.parseLong(words[2]);
                System.out.println(words[0].equals("send") ? client.send(words[1], count) : client.consume(words[1], count));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        // The clients' threads would keep the JVM alive.
        System.exit(1);
    }

    private String send(String topic, long count) throws Exception {
        byte[] body = new byte[BODY_BYTES];
        new Random().nextBytes(body);
        Semaphore places = new Semaphore(IN_FLIGHT);
        AtomicReference<Throwable> failure = new AtomicReference<>();
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                places.release();
            }

            @Override
            public void onException(Throwable cause) {
                failure.set(cause);
                places.release();
            }
        };
        Meter meter = new Meter();
        for (long number = 0; number < count; number++) {
            places.acquire();
            producer.send(new Message(topic, "tag0", "key-" + number, body), callback);
        }
        places.acquire(IN_FLIGHT);
        if (failure.get() != null) {
            throw new IllegalStateException("a send failed", failure.get());
        }
        return meter.report(count);
    }

    /** As a new group, from its first message to its last. */
    private String consume(String topic, long count) throws Exception {
        AtomicLong received = new AtomicLong();
        CompletableFuture<Meter> meter = new CompletableFuture<>();
        CompletableFuture<String> report = new CompletableFuture<>();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("cost-" + System.nanoTime());
        consumer.setNamesrvAddr(namesrv);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            long before = received.getAndAdd(messages.size());
            if (before == 0) {
                meter.complete(new Meter());
            }
            if (before + messages.size() == count) {
                report.complete(meter.join().report(count));
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        try {
            return report.get(PATIENCE_SECONDS, TimeUnit.SECONDS);
        } finally {
            consumer.shutdown();
        }
    }

    private record Meter(long startNanos, long cpuNanos) {
        Meter() {
            this(System.nanoTime(), ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime());
        }

        String report(long count) {
            Meter now = new Meter();
            return String.format(
                    Locale.ROOT,
                    "{\"messages\":%d,\"messages_per_second\":%f,\"cpu_us_per_message\":%f}",
                    count,
                    count * 1e9 / (now.startNanos - startNanos),
                    (now.cpuNanos - cpuNanos) / 1e3 / count);
        }
    }
}
