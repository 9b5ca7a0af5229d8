package remoting;

import static harness.Check.PATIENCE_MILLIS;

import harness.Check;
import harness.Scenario;
import harness.Scenarios;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/** {@code NettyRemotingClient} and a Rust server, each calling the other. */
public final class JavaClient extends Scenarios {
    private final NettyClientConfig config = new NettyClientConfig();
    private RustPeer server;

    private Calls connect() throws Exception {
        server = new RustPeer();
        atEnd(server);
        String address = server.readAddress();
        config.setConnectTimeoutMillis(PATIENCE_MILLIS);
        NettyRemotingClient client = new NettyRemotingClient(config);
        Service service = new Service();
        Service.SERVED.forEach(code -> client.registerProcessor(code, service, service.executor));
        client.start();
        atEnd(client::shutdown);
        return new Calls(
                request -> client.invokeSync(address, request, PATIENCE_MILLIS),
                (request, callback) -> client.invokeAsync(address, request, PATIENCE_MILLIS, callback),
                request -> client.invokeOneway(address, request, PATIENCE_MILLIS));
    }

    @Scenario
    public void syncBothWays() throws Exception {
        connect().checkSync();
        server.run("sync");
    }

    @Scenario
    public void callbackBothWays() throws Exception {
        connect().checkCallback();
        server.run("callback");
    }

    @Scenario
    public void onewayBothWays() throws Exception {
        connect().checkOneway();
        server.run("oneway");
    }

    @Scenario
    public void isSentAwayWhileItsEarlierCallFinishes() throws Exception {
        config.setEnableReconnectForGoAway(false);
        Calls calls = connect();
        calls.checkSync();
        CompletableFuture<RemotingCommand> held = calls.start(Calls.request(Service.HOLD, "unused", 1));
        calls.checkSync();
        server.run("shutdown");

        // Java turns GO_AWAY into a failure, after which a sync call would close the connection.
        Check.eventually("a new request to be sent away", () -> {
            RemotingCommand request = Calls.request(Service.ADD, "amount", 0);
            // The message clients announce their version; the remoting layer alone does not.
            request.setVersion(515);
            return calls.start(request).handle((reply, failure) -> rootCause(failure)).get();
        }, cause -> cause.contains("GO_AWAY"));
        server.run("release");
        Check.equal("the earlier call", ResponseCode.SUCCESS, held.get().getCode());
    }

    private static String rootCause(Throwable failure) {
        return failure == null || failure.getCause() == null ? String.valueOf(failure) : rootCause(failure.getCause());
    }
}
