package mqadmin;

import harness.Check;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What one {@code mqadmin} command printed, with each run of blanks as one space. */
record Printed(String command, String text) {
    /** The tool reports a failure only by printing its stack trace. */
    Printed succeeded() {
        Check.that(!text.contains("\nat org.apache."), "no stack trace in " + this);
        return this;
    }

    /** Each pattern must match one line from its start to its end. */
    Printed hasLines(String... patterns) {
        for (String pattern : patterns) {
            Check.that(hasLine(pattern), "a line is /" + pattern + "/ in " + this);
        }
        return this;
    }

    boolean hasLine(String pattern) {
        return text.lines().anyMatch(line -> line.matches(pattern));
    }

    /** The first group of each line that matches. */
    List<String> all(String pattern) {
        return text.lines().map(Pattern.compile(pattern)::matcher).filter(Matcher::matches).map(it -> it.group(1)).toList();
    }

    String one(String pattern) {
        List<String> found = all(pattern);
        Check.that(found.size() == 1, "one line is /" + pattern + "/ in " + this);
        return found.get(0);
    }

    @Override
    public String toString() {
        return "the output of `" + command + "`:\n" + text;
    }
}
