//! A topic and its filter.

use kerolox_protocol::Text;
use kerolox_protocol::message::{Record, properties};
use kerolox_protocol::requests::membership::SubscriptionData;

use crate::Error;
use crate::route::java_hash;

const ALL: &str = "*";

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub(crate) topic: Text,
    /// As the user wrote it, since a group's members are compared by this text.
    pub(crate) expression: Text,
    pub(crate) is_sql: bool,
}

impl Subscription {
    pub(crate) fn all(topic: Text) -> Self {
        Self { topic, expression: Text::from_static(ALL), is_sql: false }
    }

    pub(crate) fn filter(&mut self, expression: Text, is_sql: bool) {
        let means_all = !is_sql && ["", ALL].contains(&expression.trim());
        self.expression = if means_all { Text::from_static(ALL) } else { expression };
        self.is_sql = is_sql;
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        kerolox_protocol::names::check_topic(&self.topic)?;
        let Self { topic, expression, .. } = self;
        if expression.trim().is_empty() || (self.has_tags() && self.tags().next().is_none()) {
            return Err(Error::Invalid(format!("the filter {expression:?} on {topic:?} is empty")));
        }
        Ok(())
    }

    pub(crate) fn kind(&self) -> &'static str {
        if self.is_sql { "SQL92" } else { "TAG" }
    }

    /// Apache RocketMQ compares only the tags' hashes, so their text is compared here.
    pub(crate) fn matcher(&self) -> impl Fn(&Record) -> bool {
        let tags: Vec<&str> = self.tags().collect();
        move |record| {
            tags.is_empty()
                || properties::get(record.properties, properties::TAGS)
                    .is_some_and(|tag| tags.contains(&tag))
        }
    }

    pub(crate) fn to_data(&self, version: i64) -> SubscriptionData {
        SubscriptionData {
            topic: self.topic.to_string(),
            sub_string: self.expression.to_string(),
            expression_type: self.kind().into(),
            sub_version: version,
            tags_set: self.tags().map(String::from).collect(),
            code_set: self.tags().map(java_hash).collect(),
        }
    }

    fn has_tags(&self) -> bool {
        !self.is_sql && self.expression != ALL
    }

    fn tags(&self) -> impl Iterator<Item = &str> {
        let list = if self.has_tags() { &*self.expression } else { "" };
        list.split("||").map(|tag| tag.trim_matches(|c| c <= ' ')).filter(|tag| !tag.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use kerolox_protocol::{Body, Json};

    use super::*;

    /// Apache RocketMQ may filter the pulls of a group's Java and Go members by these hashes.
    #[test]
    fn a_heartbeat_has_the_expression_as_written_and_javas_hash_of_each_tag() {
        let mut subscription = Subscription::all("t".into());
        subscription.filter(" Aa || c".into(), false);
        assert_eq!(
            Json::new(&subscription.to_data(1)).as_bytes(),
            r#"{"topic":"t","subString":" Aa || c","expressionType":"TAG","subVersion":1,"tagsSet":["Aa","c"],"codeSet":[2112,99]}"#
        );
    }
}
