package bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A stock producer and a stock push consumer in one JVM: {@code EndToEnd NAMESRV TOPIC}.
 *
 * <p>It reads lines of {@code RATE SECONDS}, where rate 0 means as fast as it can, and answers each with a line of JSON once
 * every message has arrived. Latency runs from when a message was due until the consumer's listener has it.
 */
public final class EndToEnd {
    private static final int BODY_BYTES = 1024;
    private static final int PATIENCE_SECONDS = 60;

    private final DefaultMQProducer producer = new DefaultMQProducer("end-to-end");
    private final BlockingQueue<Long> latencyNanos = new LinkedBlockingQueue<>();
    private final Random random = new Random();
    private final String topic;
    private long lastKey;

    private EndToEnd(String namesrv, String topic) throws Exception {
        this.topic = topic;
        producer.setNamesrvAddr(namesrv);
        producer.setInstanceName("producer");
        producer.start();

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("end-to-end");
        consumer.setNamesrvAddr(namesrv);
        consumer.setInstanceName("consumer");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                latencyNanos.add(System.nanoTime() - ByteBuffer.wrap(message.getBody()).getLong());
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    public static void main(String[] arguments) {
        try {
            EndToEnd clients = new EndToEnd(arguments[0], arguments[1]);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                clients.measure(Integer.parseInt(words[0]), Double.parseDouble(words[1]));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        // The clients' threads would keep the JVM alive.
        System.exit(1);
    }

    private void measure(int rate, double seconds) throws Exception {
        long start = System.nanoTime();
        int sent = 0;
        for (long due = start; due - start < seconds * 1e9; ) {
            Message message = new Message(topic, "tag0", "key-" + ++lastKey, new byte[BODY_BYTES]);
            random.nextBytes(message.getBody());
            ByteBuffer.wrap(message.getBody()).putLong(due);
            for (long wait; (wait = due - System.nanoTime()) > 0; ) {
                LockSupport.parkNanos(wait);
            }
            SendStatus status = producer.send(message).getSendStatus();
            if (status != SendStatus.SEND_OK) {
                throw new IllegalStateException("a send ended with " + status);
            }
            sent++;
            due = rate == 0 ? System.nanoTime() : start + sent * 1_000_000_000L / rate;
        }
        LongStream.Builder arrivals = LongStream.builder();
        for (int received = 0; received < sent; received++) {
            Long latency = latencyNanos.poll(PATIENCE_SECONDS, TimeUnit.SECONDS);
            if (latency == null) {
                throw new IllegalStateException("only " + received + " of " + sent + " messages arrived");
            }
            arrivals.add(latency);
        }
        double perSecond = sent * 1e9 / (System.nanoTime() - start);
        long[] sorted = arrivals.build().sorted().toArray();
        System.out.printf(
                Locale.ROOT,
                "{\"messages\":%d,\"messages_per_second\":%f,\"latency_ms\":{\"p50\":%f,\"p99\":%f}}%n",
                sent,
                perSecond,
                sorted[sent / 2] / 1e6,
                sorted[(int) (sent * 0.99)] / 1e6);
    }
}
