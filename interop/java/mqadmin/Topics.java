package mqadmin;

import harness.Check;
import harness.Scenario;
import java.util.List;

/** Making, reading and deleting topics. */
public final class Topics extends AdminScenarios {
    @Scenario
    public void lifecycle() throws Exception {
        mqadmin("updateTopic -c %s -t %s -r 3 -w 2", CLUSTER, topic()).hasLines("create topic to " + BROKER + " success.");
        await("\"readQueueNums\":3,", "topicRoute -t %s", topic())
                .hasLines("\"writeQueueNums\":2", "\"perm\":6,", "0:\"" + BROKER + "\"");
        mqadmin("topicList").hasLines(topic());

        send(0, "a", "b", "c");
        send(1, "d");
        mqadmin("topicStatus -t %s", topic()).hasLines("broker-a 0 0 3 " + TIME, "broker-a 1 0 1 " + TIME, "broker-a 2 0 0");

        mqadmin("updateTopicPerm -c %s -t %s -p 4", CLUSTER, topic());
        await("\"perm\":4,", "topicRoute -t %s", topic());

        mqadmin("deleteTopic -c %s -t %s", CLUSTER, topic()).hasLines("delete topic .* from NameServer success.");
        attempt("topicRoute -t %s", topic()).hasLines(".*CODE: 17 .*");
        createTopic(1);
        Check.equal("queues", List.of("0 0 0"), mqadmin("topicStatus -t %s", topic()).all("broker-a (.*)"));
    }

    @Scenario
    public void ordered() throws Exception {
        mqadmin("updateTopic -c %s -t %s -r 2 -w 2 -o true", CLUSTER, topic()).hasLines("set cluster orderConf. isOrder=true.*");
        Check.equal("ordered", true, dashboard().examineTopicConfig(BROKER, topic()).isOrder());
        mqadmin("updateOrderConf -m get -t %s", topic()).hasLines("get orderConf success.*broker-a:2.*");
    }

    @Scenario
    public void attributes() throws Exception {
        mqadmin("updateTopic -b %s -t %s -a +message.type=FIFO", BROKER, topic());
        mqadmin("updateTopic -b %s -t %s -r 2 -w 2", BROKER, topic());
        var admin = dashboard();
        Check.equal("the type", "FIFO", admin.examineTopicConfig(BROKER, topic()).getAttributes().get("message.type"));
        attempt("updateTopic -b %s -t %s -a +colour=red", BROKER, topic()).hasLines(".*CODE: \\d+ .*colour.*");
        mqadmin("updateTopic -b %s -t %s -a -message.type", BROKER, topic());
        Check.that(admin.examineTopicConfig(BROKER, topic()).getAttributes().isEmpty(), "the attribute is gone");
    }

    @Scenario
    public void systemTopicsStay() throws Exception {
        attempt("deleteTopic -c %s -t TBW102", CLUSTER).hasLines(".*CODE: 29 .*TBW102.*");
        mqadmin("topicRoute -t TBW102").hasLines("\"perm\":7,");
    }
}
