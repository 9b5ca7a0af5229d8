package remoting;

import static harness.Check.PATIENCE_MILLIS;

import harness.Scenario;
import harness.Scenarios;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;

/** {@code NettyRemotingServer} and a Rust client, each calling the other. */
public final class JavaServer extends Scenarios {
    private final NettyServerConfig config = new NettyServerConfig();
    private final Service service = new Service();
    private NettyRemotingServer server;

    private RustPeer connect() throws Exception {
        config.setBindAddress("127.0.0.1");
        config.setListenPort(0);
        server = new NettyRemotingServer(config);
        Service.SERVED.forEach(code -> server.registerProcessor(code, service, service.executor));
        server.start();
        RustPeer client = new RustPeer("127.0.0.1:" + server.localListenPort());
        atEnd(client);
        return client;
    }

    private Calls callsToClient() {
        return new Calls(
                request -> server.invokeSync(service.caller, request, PATIENCE_MILLIS),
                (request, callback) -> server.invokeAsync(service.caller, request, PATIENCE_MILLIS, callback),
                request -> server.invokeOneway(service.caller, request, PATIENCE_MILLIS));
    }

    @Scenario
    public void syncBothWays() throws Exception {
        connect().run("sync");
        callsToClient().checkSync();
    }

    @Scenario
    public void callbackBothWays() throws Exception {
        connect().run("callback");
        callsToClient().checkCallback();
    }

    @Scenario
    public void onewayBothWays() throws Exception {
        connect().run("oneway");
        callsToClient().checkOneway();
    }

    @Scenario
    public void sendsOurClientAway() throws Exception {
        config.setEnableShutdownGracefully(true);
        config.setShutdownWaitTimeSeconds(PATIENCE_MILLIS / 1000);
        RustPeer client = connect();
        client.run("sync");
        new Thread(server::shutdown).start();
        client.run("go-away");
    }
}
