package harness;

import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;

/** Assertions, and waiting for a condition. */
public final class Check {
    /** Long enough for a busy machine: running out of it means "never", not "slowly". */
    public static final int PATIENCE_MILLIS = 90_000;

    private Check() {}

    public static void that(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("not true: " + claim);
        }
    }

    public static <T> void equal(String what, T expected, T actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError(what + ": expected " + shorten(expected) + ", got " + shorten(actual));
        }
    }

    public static void equal(String what, long expected, long actual) {
        equal(what, Long.valueOf(expected), Long.valueOf(actual));
    }

    /** Returns what {@code action} throws, which must be of this type. */
    public static <E extends Exception> E fails(String what, Class<E> type, Callable<?> action) throws Exception {
        Object result;
        try {
            result = action.call();
        } catch (Exception e) {
            if (type.isInstance(e)) {
                return type.cast(e);
            }
            throw e;
        }
        throw new AssertionError(what + ": expected a failure, got " + shorten(result));
    }

    /** Calls {@code probe} until it returns a wanted value. An exception counts as "not yet". */
    public static <T> T eventually(String what, Callable<T> probe, Predicate<T> wanted) throws InterruptedException {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE_MILLIS);
        for (long pauseMillis = 10; ; pauseMillis = Math.min(2 * pauseMillis, 250)) {
            Object seen;
            try {
                T value = probe.call();
                if (wanted.test(value)) {
                    return value;
                }
                seen = value;
            } catch (Exception e) {
                seen = e;
            }
            if (System.nanoTime() > deadline) {
                throw new AssertionError("gave up waiting for " + what + "; last saw " + shorten(seen));
            }
            Thread.sleep(pauseMillis);
        }
    }

    public static <T> void becomes(String what, T expected, Callable<T> probe) throws InterruptedException {
        eventually(what + " to be " + shorten(expected), probe, expected::equals);
    }

    private static String shorten(Object value) {
        String text = value instanceof byte[] bytes ? bytes.length + " bytes" : String.valueOf(value);
        return text.length() > 600 ? text.substring(0, 600) + "..." : text;
    }
}
