package remoting;

import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.rocketmq.remoting.netty.NettyRequestProcessor;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/** The Java end of the service that {@code interop_peer} declares. */
final class Service implements NettyRequestProcessor {
    static final int ECHO = 7001;
    static final int ADD = 7002;
    static final int FORBIDDEN = 7003;
    static final int HOLD = 7004;
    static final int UNKNOWN = 7999;
    static final List<Integer> SERVED = List.of(ECHO, ADD, FORBIDDEN);
    static final String TEXT = "café 消息 🚀 \"quoted\" back\\slash \u0001\u0002\n";

    /** One thread, so that requests are served in order. */
    final ExecutorService executor = Executors.newSingleThreadExecutor();
    /** Where the last request came from. */
    volatile Channel caller;
    private int total;

    @Override
    public RemotingCommand processRequest(ChannelHandlerContext context, RemotingCommand request) {
        caller = context.channel();
        if (request.getSerializeTypeCurrentRPC() != RemotingCommand.getSerializeTypeConfigInThisServer()) {
            throw new IllegalArgumentException("the request has the wrong encoding");
        }
        if (request.getCode() == FORBIDDEN) {
            return RemotingCommand.createResponseCommand(ResponseCode.NO_PERMISSION, TEXT);
        }
        RemotingCommand reply = RemotingCommand.createResponseCommand(ResponseCode.SUCCESS, null);
        if (request.getCode() == ECHO) {
            reply.addExtField("text", request.getExtFields().get("text"));
            reply.setBody(request.getBody());
        } else {
            total += Integer.parseInt(request.getExtFields().get("amount"));
            reply.addExtField("total", String.valueOf(total));
        }
        return reply;
    }
}
