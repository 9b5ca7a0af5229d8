package client;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;

/** A pull at the end of a queue is held until there is something to say. */
@SuppressWarnings("deprecation")
public final class LongPolling extends ClientScenarios {
    /** Longer than any scenario waits, so only a message can end such a pull. */
    private static final long FOREVER_MILLIS = 3L * PATIENCE_MILLIS;

    @Scenario
    public void messageWakesHeldPull() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        CompletableFuture<PullResult> held = hold(queue, "*", 0, FOREVER_MILLIS);
        Check.equal("a plain pull beside it", PullStatus.NO_NEW_MSG, puller().pull(queue, "*", 0, 1).getPullStatus());
        Thread.sleep(500);
        Check.that(!held.isDone(), "the pull is held");

        send(message("wake up"));
        PullResult result = held.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        Check.equal("status", PullStatus.FOUND, result.getPullStatus());
        Check.equal("messages", List.of("wake up"), bodies(result.getMsgFoundList()));
        Check.equal("next offset", 1, result.getNextBeginOffset());
    }

    @Scenario(slow = true)
    public void heldPullTimesOut() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        puller();
        long began = System.currentTimeMillis();
        PullResult result = hold(queue, "*", 0, 1000).get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        Check.that(System.currentTimeMillis() - began >= 1000, "the pull was held for the time it asked");
        Check.equal("status", PullStatus.NO_NEW_MSG, result.getPullStatus());
        Check.equal("next offset", 0, result.getNextBeginOffset());
    }

    @Scenario
    public void heldPullKeepsItsFilter() throws Exception {
        MessageQueue queue = createTopic(1).get(0);
        CompletableFuture<PullResult> held = hold(queue, "wanted", 0, FOREVER_MILLIS);
        send(tagged("other", "skipped"));
        send(tagged("wanted", "delivered"));

        PullResult result = held.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        if (result.getPullStatus() == PullStatus.NO_MATCHED_MSG) {
            // The first message may end the pull, which must then point just past it.
            Check.equal("next offset", 1, result.getNextBeginOffset());
            result = hold(queue, "wanted", 1, FOREVER_MILLIS).get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        }
        Check.equal("status", PullStatus.FOUND, result.getPullStatus());
        Check.equal("messages", List.of("delivered"), bodies(result.getMsgFoundList()));
    }

    private CompletableFuture<PullResult> hold(MessageQueue queue, String tags, long offset, long millis)
            throws Exception {
        CompletableFuture<PullResult> outcome = new CompletableFuture<>();
        puller().setBrokerSuspendMaxTimeMillis(millis);
        puller().setConsumerPullTimeoutMillis(2 * FOREVER_MILLIS);
        puller().setConsumerTimeoutMillisWhenSuspend(2 * FOREVER_MILLIS);
        puller().pullBlockIfNotFound(queue, tags, offset, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                outcome.completeExceptionally(failure);
            }
        });
        return outcome;
    }
}
