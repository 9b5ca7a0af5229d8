package client;

import harness.Check;
import harness.Scenario;
import java.nio.ByteBuffer;
import java.util.List;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Subscriptions by tag. */
public final class TagFilters extends ClientScenarios {
    @Scenario
    public void pushConsumerGetsOnlyItsTags() throws Exception {
        createTopic(1);
        Inbox inbox = receive(subscriber("Aa || 标签"));
        send(message("untagged"));
        // "BB" has the same Java hash as "Aa".
        for (String tag : List.of("BB", "Aa", "aa", "Aaa", "标签")) {
            send(tagged(tag, tag));
        }
        inbox.expect(List.of("Aa", "标签"));
    }

    /** Consumers filter again, so only the bare reply shows what the broker sent. */
    @Scenario
    public void brokerDoesTheFiltering() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        for (String tag : List.of("red", "green", "blue", "red", "green")) {
            send(tagged(tag, tag));
        }
        send(message("untagged"));
        awaitStored(List.of(queue), 6);

        Check.equal("red", List.of("red", "red"), matches(queue, "red"));
        Check.equal("blue or red", List.of("red", "blue", "red"), matches(queue, " blue||red "));
        Check.equal("everything", 6, matches(queue, "*").size());
        Check.equal("code when nothing matches", Admin.NOTHING_MATCHED, pullToTheEnd(queue, "purple").getCode());
    }

    @Scenario
    public void matchIsFoundBehindThousandsOfOthers() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        for (int i = 0; i < 10; i++) {
            acknowledged(producer().send(numbered("hay", 300).stream().map(body -> tagged("hay", body)).toList()));
        }
        send(tagged("needle", "needle"));
        receive(subscriber("needle")).expect(List.of("needle"));
        Check.becomes("the committed offset", 3001L, () -> Admin.committed(group(), queue));
    }

    private List<String> matches(MessageQueue queue, String tags) throws Exception {
        return bodies(MessageDecoder.decodes(ByteBuffer.wrap(Admin.succeeded(pullToTheEnd(queue, tags)).getBody())));
    }

    private RemotingCommand pullToTheEnd(MessageQueue queue, String tags) throws Exception {
        RemotingCommand reply = Admin.call(Admin.PULL, Admin.pullFields(group(), queue, 0, tags), null);
        Check.equal("next offset for " + tags, "6", reply.getExtFields().get("nextBeginOffset"));
        return reply;
    }
}
