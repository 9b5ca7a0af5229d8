package mqadmin;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import harness.Check;
import harness.Scenario;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** Copying topics and groups through files, as the migration in {@code docs/compatibility.md} does. */
public final class Copies extends AdminScenarios {
    @Scenario
    public void exportedSettingsReadBack() throws Exception {
        createTopic(3);
        mqadmin("updateSubGroup -b %s -g %s -r 5", BROKER, group());
        mqadmin("exportMetadata -b %s -t -f .", BROKER);
        mqadmin("exportMetadata -b %s -g -f .", BROKER);
        rename("topic.json", "topicConfigTable", topic(), "topicName");
        rename("subscriptionGroup.json", "subscriptionGroupTable", group(), "groupName");

        mqadmin("updateTopicList -b %s -f topic.json", BROKER);
        mqadmin("updateSubGroupList -b %s -f subscriptionGroup.json", BROKER);
        await("\"readQueueNums\":3,", "topicRoute -t %s", unique("copy"));
        var groups = dashboard().getAllSubscriptionGroup(BROKER, Check.PATIENCE_MILLIS).getSubscriptionGroupTable();
        Check.equal("retries", 5, groups.get(unique("copy")).getRetryMaxTimes());
    }

    /** Turns an exported table into a list that holds one of its entries, under another name. */
    private void rename(String file, String table, String entry, String nameField) throws Exception {
        JSONObject config = JSON.parseObject(Files.readString(Path.of(file))).getJSONObject(table).getJSONObject(entry);
        config.put(nameField, unique("copy"));
        Files.writeString(Path.of(file), JSON.toJSONString(List.of(config)));
    }
}
