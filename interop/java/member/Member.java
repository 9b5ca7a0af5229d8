package member;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * The Java side of the Rust client's mixed tests: {@code Member GROUP TOPIC TAGS}.
 *
 * <p>It prints {@code got BODY} for each message and reply, and answers a request in upper case. It obeys lines of
 * {@code send TOPIC BODY CODEC} and {@code request TOPIC BODY}, and leaves the group when its input ends.
 */
public final class Member {
    private static final int PATIENCE_MS = 120_000;

    private final DefaultMQProducer producer = new DefaultMQProducer("java-member");
    private final DefaultMQPushConsumer consumer;

    private Member(String group, String topic, String tags) throws Exception {
        producer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        // One request that times out closes the connection under all others.
        producer.setMqClientApiTimeout(PATIENCE_MS);
        producer.setSendMsgTimeout(PATIENCE_MS);
        producer.start();

        consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        consumer.setMqClientApiTimeout(PATIENCE_MS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(this::receive);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    public static void main(String[] arguments) {
        try {
            Member member = new Member(arguments[0], arguments[1], arguments[2]);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line; (line = input.readLine()) != null; ) {
                member.obey(line.split(" "));
            }
            member.consumer.shutdown();
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        // The clients' threads would keep the JVM alive.
        Runtime.getRuntime().halt(0);
    }

    private void obey(String[] words) throws Exception {
        Message message = new Message(words[1], words[2].getBytes(StandardCharsets.UTF_8));
        if (words[0].equals("request")) {
            print(producer.request(message, PATIENCE_MS));
        } else {
            producer.setCompressType(CompressionType.valueOf(words[3]));
            producer.send(message);
        }
    }

    private void receive(Message message) {
        String body = print(message);
        if (MessageUtil.getReplyToClient(message) != null) {
            byte[] answer = body.toUpperCase(Locale.ROOT).getBytes(StandardCharsets.UTF_8);
            try {
                producer.send(MessageUtil.createReplyMessage(message, answer));
            } catch (Exception failure) {
                failure.printStackTrace();
            }
        }
    }

    private static String print(Message message) {
        String body = new String(message.getBody(), StandardCharsets.UTF_8);
        System.out.println("got " + body);
        return body;
    }
}
