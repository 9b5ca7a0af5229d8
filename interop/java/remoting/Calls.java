package remoting;

import harness.Check;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.remoting.InvokeCallback;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/** Java's three call styles, which a client and a server spell differently, and what each must bring back. */
record Calls(Sync sync, Async async, Oneway oneway) {
    /** A Java server allows itself 64 callback calls at a time, and waits for a permit beyond that. */
    private static final int CALLS = 200;

    interface Sync {
        RemotingCommand call(RemotingCommand request) throws Exception;
    }

    interface Async {
        void call(RemotingCommand request, InvokeCallback callback) throws Exception;
    }

    interface Oneway {
        void call(RemotingCommand request) throws Exception;
    }

    static RemotingCommand request(int code, String field, Object value) {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        request.addExtField(field, value.toString());
        return request;
    }

    void checkSync() throws Exception {
        for (int bytes : new int[] {0, 1, 5000, 4 << 20}) {
            byte[] body = new byte[bytes];
            new Random(bytes).nextBytes(body);
            RemotingCommand request = request(Service.ECHO, "text", Service.TEXT);
            request.setBody(body);
            RemotingCommand reply = sync.call(request);
            Check.equal("the text", Service.TEXT, reply.getExtFields().get("text"));
            Check.equal("the body", bytes == 0 ? null : body, reply.getBody());
            Check.equal("the encoding", request.getSerializeTypeCurrentRPC(), reply.getSerializeTypeCurrentRPC());
        }
        RemotingCommand refusal = sync.call(request(Service.FORBIDDEN, "unused", 1));
        Check.equal("the code", ResponseCode.NO_PERMISSION, refusal.getCode());
        Check.equal("the remark", Service.TEXT, refusal.getRemark());
        refusal = sync.call(request(Service.UNKNOWN, "unused", 1));
        Check.equal("the code", ResponseCode.REQUEST_CODE_NOT_SUPPORTED, refusal.getCode());
    }

    void checkCallback() throws Exception {
        List<CompletableFuture<RemotingCommand>> replies = new ArrayList<>();
        for (int number = 0; number < CALLS; number++) {
            replies.add(start(request(Service.ECHO, "text", number)));
        }
        for (int number = 0; number < CALLS; number++) {
            Check.equal("the text", String.valueOf(number), replies.get(number).get().getExtFields().get("text"));
        }
    }

    void checkOneway() throws Exception {
        for (int number = 0; number < CALLS; number++) {
            oneway.call(request(Service.ADD, "amount", 1));
        }
        Check.becomes("the total", String.valueOf(CALLS),
                () -> sync.call(request(Service.ADD, "amount", 0)).getExtFields().get("total"));
    }

    CompletableFuture<RemotingCommand> start(RemotingCommand request) throws Exception {
        CompletableFuture<RemotingCommand> reply = new CompletableFuture<>();
        async.call(request, outcome -> {
            if (outcome.getResponseCommand() == null) {
                reply.completeExceptionally(new Exception("no reply", outcome.getCause()));
            } else {
                reply.complete(outcome.getResponseCommand());
            }
        });
        return reply;
    }
}
