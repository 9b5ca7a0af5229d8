package harness;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.Phaser;

/** A family of scenarios. Each one runs on an instance of its own. */
public abstract class Scenarios {
    public static final String NAMESRV = System.getenv("NAMESRV_ADDR");
    public static final String BROKER = System.getenv("INTEROP_BROKER");
    /** Whether the server is Apache RocketMQ, for the few places where kerolox differs on purpose. */
    public static final boolean APACHE = "apache".equals(System.getenv("INTEROP_AGAINST"));

    final Deque<AutoCloseable> cleanups = new ArrayDeque<>();
    String fullName;
    Phaser crash;

    /** A name for a topic, group or client, which no other scenario uses. */
    protected final String unique(String label) {
        return fullName.replace('/', '_').replace(".", "") + "_" + label;
    }

    /** Runs {@code cleanup} when the scenario ends, latest first. */
    protected final void atEnd(AutoCloseable cleanup) {
        cleanups.push(cleanup);
    }

    /** Waits for the other crashing scenarios, has the server killed with SIGKILL, and returns when it is back. */
    protected final void crashAndRestartServer() {
        crash.arriveAndAwaitAdvance();
    }
}
