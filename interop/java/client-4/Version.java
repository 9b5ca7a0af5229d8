package client;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.common.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** What is spelled differently in rocketmq-client 4.9.8. */
final class Version {
    private Version() {}

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static LockBatchRequestBody lockRequest() {
        return new LockBatchRequestBody();
    }

    static UnlockBatchRequestBody unlockRequest() {
        return new UnlockBatchRequestBody();
    }
}
