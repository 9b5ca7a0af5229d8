package bench;

import io.netty.channel.ChannelHandlerContext;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * Java's remoting library on both ends of a 128-byte echo: {@code Echo serve|call PORT shipped|tuned}.
 *
 * <p>The client reads lines of {@code IN_FLIGHT SECONDS} and answers each with a line of JSON, so that its JVM stays warm.
 */
public final class Echo {
    private static final int CODE = 7001;
    private static final long TIMEOUT_MILLIS = 10_000;

    private final NettyRemotingClient client;
    private final String address;
    private final byte[] body = new byte[128];
    private final LongAdder succeeded = new LongAdder();

    private Echo(int port, boolean tuned) {
        NettyClientConfig config = new NettyClientConfig();
        config.setDisableCallbackExecutor(tuned);
        config.setDisableNettyWorkerGroup(tuned);
        client = new NettyRemotingClient(config);
        address = "127.0.0.1:" + port;
        new Random().nextBytes(body);
        client.start();
    }

    public static void main(String[] arguments) throws Exception {
        int port = Integer.parseInt(arguments[1]);
        boolean tuned = arguments[2].equals("tuned");
        if (arguments[0].equals("serve")) {
            serve(port, tuned);
            return;
        }
        Echo echo = new Echo(port, tuned);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            double rate = echo.measure(Integer.parseInt(words[0]), Double.parseDouble(words[1]));
            System.out.printf(Locale.ROOT, "{\"requests_per_second\":%f}%n", rate);
        }
        System.exit(0);
    }

    private static void serve(int port, boolean tuned) throws InterruptedException {
        NettyServerConfig config = new NettyServerConfig();
        config.setBindAddress("127.0.0.1");
        config.setListenPort(port);
        if (tuned) {
            config.setUseEpollNativeSelector(true);
            config.setServerNettyWorkerGroupEnable(false);
            config.setServerSelectorThreads(1);
        }
        NettyRemotingServer server = new NettyRemotingServer(config);
        server.registerProcessor(CODE, Echo::answer, tuned ? Executors.newSingleThreadExecutor() : null);
        server.start();
        Thread.currentThread().join();
    }

    private static RemotingCommand answer(ChannelHandlerContext context, RemotingCommand request) {
        RemotingCommand reply = RemotingCommand.createResponseCommand(0, null);
        reply.setBody(request.getBody());
        return reply;
    }

    private double measure(int inFlight, double seconds) throws Exception {
        Semaphore permits = new Semaphore(inFlight);
        succeeded.reset();
        long start = System.nanoTime();
        while (System.nanoTime() - start < seconds * 1e9) {
            RemotingCommand request = RemotingCommand.createRequestCommand(CODE, null);
            request.setBody(body);
            if (inFlight == 1) {
                count(client.invokeSync(address, request, TIMEOUT_MILLIS));
                continue;
            }
            permits.acquire();
            client.invokeAsync(address, request, TIMEOUT_MILLIS, future -> {
                count(future.getResponseCommand());
                permits.release();
            });
        }
        permits.acquire(inFlight);
        return succeeded.sum() * 1e9 / (System.nanoTime() - start);
    }

    private void count(RemotingCommand reply) {
        if (reply != null && reply.getCode() == 0 && Arrays.equals(reply.getBody(), body)) {
            succeeded.increment();
        }
    }
}
