package remoting;

import harness.Check;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** The {@code interop_peer} example of the remoting crate, with the same header encoding as this program. */
final class RustPeer implements AutoCloseable {
    private final Process process;
    private final BufferedReader output;

    /** Connects to the address if there is one, and otherwise listens. */
    RustPeer(String... address) throws IOException {
        String encoding = RemotingCommand.getSerializeTypeConfigInThisServer().name();
        List<String> command = new ArrayList<>(List.of(System.getenv("INTEROP_RUST_PEER"), encoding));
        command.addAll(List.of(address));
        process = new ProcessBuilder(command).redirectErrorStream(true).start();
        output = process.inputReader();
    }

    /** A listening peer's first line. */
    String readAddress() throws IOException {
        return output.readLine();
    }

    void run(String command) throws IOException {
        new PrintStream(process.getOutputStream(), true).println(command);
        String line = output.readLine();
        Check.equal("the Rust end of " + command, "ok", "ok".equals(line) ? line : line + output.lines().toList());
    }

    @Override
    public void close() {
        process.destroyForcibly();
    }
}
