package client;

import harness.Check;
import harness.Scenario;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** SQL92 subscriptions, which only the broker evaluates. */
public final class SqlFilters extends ClientScenarios {
    private static final int PARSE_FAILED = 23;

    /** Each line is a message: its body and tag, then its properties. */
    private static final List<String> MESSAGES = """
            one    n=1           s=apple   flag=true
            ten    n=10          s=Apple   flag=false  m=9
            half   n=2.5         s=it's    m=3
            minus  n=-3          s=banana  flag=TRUE
            big    n=5000000000  s=10
            word   n=abc         s=消息
            bare
            """.lines().toList();

    /** A property is read as the type of the literal beside it. If it cannot be, the message does not match. */
    @Scenario
    public void numbers() throws Exception {
        expectMatches("""
                n = 1                      => one
                10 = n                     => ten
                n <> 1                     => ten minus
                n > 0                      => one ten
                n > 0.5                    => one ten half big
                n >= 10                    => ten
                n <= 1                     => one minus
                n = -3                     => minus
                n > 4000000000             => big
                n < 4000000000             => one ten minus
                n = 1.0                    => one
                n = 1E1                    => ten
                n = '1'                    => one
                n = '1.0'                  =>
                n > m                      => ten
                n BETWEEN 1 AND 10         => one ten
                n BETWEEN 1.0 AND 3.0      => one half
                n NOT BETWEEN 1 AND 5      => ten minus
                n > 0 OR s IS NOT NULL     => one ten minus
                s IS NOT NULL OR n > 0     => one ten half minus big word
                """);
    }

    @Scenario
    public void strings() throws Exception {
        expectMatches("""
                s = 'apple'                    => one
                s <> 'apple'                   => ten half minus big word
                s = 'it''s'                    => half
                s = '消息'                     => word
                S = 'apple'                    =>
                TAGS = 'bare'                  => bare
                TAGS IN ('one', 'ten')         => one ten
                s IN ('apple', 'banana', '10') => one minus big
                s NOT IN ('apple', 'banana')   => ten half big word
                s CONTAINS 'pp'                => one ten
                s CONTAINS ''                  =>
                s STARTSWITH 'a'               => one
                s ENDSWITH 'a'                 => minus
                s NOT STARTSWITH 'a'           => ten half minus big word
                s NOT ENDSWITH 'le'            => half minus big word
                flag = TRUE                    => one minus
                flag = FALSE                   => ten
                flag                           =>
                """);
    }

    @Scenario
    public void nulls() throws Exception {
        expectMatches("""
                n IS NULL                           => bare
                m IS NOT NULL                       => ten half
                absent = 'x'                        =>
                absent <> 'x'                       =>
                NOT (absent = 'x')                  =>
                NOT (absent > 1)                    =>
                absent NOT IN ('x')                 =>
                absent NOT BETWEEN 1 AND 2          =>
                'x' <> absent                       => one ten half minus big word bare
                m = absent                          => one minus big word bare
                absent = 'x' OR s = 'apple'         => one
                NOT (absent = 'x' OR s = 'apple')   =>
                NOT (absent = 'x' AND s = 'apple')  => ten half minus big word
                s NOT CONTAINS 'pp'                 => half minus big word
                NOT (s CONTAINS 'pp')               => half minus big word bare
                """);
    }

    @Scenario
    public void precedence() throws Exception {
        expectMatches("""
                s = 'apple' OR s = 'Apple' AND n = 10     => one ten
                (s = 'apple' OR s = 'Apple') AND n = 10   => ten
                n = '10' AND s = 'apple' OR s = 'banana'  => minus
                n BETWEEN 1 AND 10 AND s = 'apple'        => one
                NOT (s = 'apple') AND m IS NOT NULL       => ten half
                NOT s = 'apple'                           =>
                n > 5 = TRUE                              => ten
                s is not null aNd n between 1 and 5       => one
                TRUE                                      => one ten half minus big word bare
                FALSE OR ((s = '10'))                     => big
                """);
    }

    @Scenario
    public void pushConsumerGetsOnlyMatches() throws Exception {
        createTopic(1);
        Inbox inbox = receive(selecting("s = 'Apple' OR TAGS = 'bare'"));
        sendMessages();
        inbox.expect(List.of("ten", "bare"));
    }

    @Scenario
    public void badExpressionIsRefused() throws Exception {
        createTopic(1);
        List<String> bad = List.of("n >", "n == 1", "n != 1", "(n = 1", "s = 'open", "s > 'a'", "n = NULL",
                "n BETWEEN 5 AND 1", "n IN (1, 2)", "s IN ()", "5");
        List<String> refused = new ArrayList<>();
        for (String expression : bad) {
            String body = """
                    {"clientId":"c","group":"%s","subscriptionData":{"topic":"%s","subString":"%s",\
                    "expressionType":"SQL92"}}""".formatted(group(), topic(), expression);
            byte[] bytes = body.getBytes(StandardCharsets.UTF_8);
            if (Admin.call(Admin.CHECK_SUBSCRIPTION, Map.of(), bytes).getCode() == PARSE_FAILED) {
                refused.add(expression);
            }
        }
        Check.equal("refused expressions", bad, refused);

        DefaultMQPushConsumer consumer = selecting("n >");
        var failure = Check.fails("starting a consumer", MQClientException.class, () -> receive(consumer));
        Check.equal("its code", PARSE_FAILED, failure.getResponseCode());
    }

    private DefaultMQPushConsumer selecting(String expression) throws Exception {
        DefaultMQPushConsumer consumer = pushConsumer(group());
        consumer.subscribe(topic(), MessageSelector.bySql(expression));
        return consumer;
    }

    private void sendMessages() throws Exception {
        for (String line : MESSAGES) {
            List<String> words = List.of(line.split(" +"));
            Message message = tagged(words.get(0), words.get(0));
            words.stream().skip(1).map(pair -> pair.split("=")).forEach(it -> message.putUserProperty(it[0], it[1]));
            send(message);
        }
    }

    /** Each line of {@code table} is an expression and the messages that it selects. */
    private void expectMatches(String table) throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        sendMessages();
        awaitStored(List.of(queue), MESSAGES.size());
        List<String> wrong = new ArrayList<>();
        for (String line : table.lines().toList()) {
            String[] columns = line.split(" *=> *", -1);
            String selected = select(queue, columns[0]);
            if (!selected.equals(columns[1])) {
                wrong.add(columns[0] + " selects [" + selected + "], not [" + columns[1] + "]");
            }
        }
        Check.that(wrong.isEmpty(), "every answer is right\n" + String.join("\n", wrong));
    }

    private String select(MessageQueue queue, String expression) throws Exception {
        Map<String, Object> fields = Admin.pullFields(group(), queue, 0, expression);
        fields.put("expressionType", "SQL92");
        RemotingCommand reply = Admin.call(Admin.PULL, fields, null);
        return switch (reply.getCode()) {
            case 0 -> String.join(" ", bodies(MessageDecoder.decodes(ByteBuffer.wrap(reply.getBody()))));
            case Admin.NOTHING_MATCHED -> "";
            default -> "code " + reply.getCode() + ": " + reply.getRemark();
        };
    }
}
