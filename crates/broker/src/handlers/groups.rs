//! Making and changing consumer groups.

use std::sync::Arc;

use kerolox_protocol::requests::group::GroupConfig;
use kerolox_protocol::{Refusal, ResponseCode, names};

use crate::broker::{Core, invalid};
use crate::state::{Catalog, Group};

const GROUPS_MAX: usize = 100_000;
/// The group as which `mqadmin` reads messages.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

impl Core {
    /// The group `name`, made with default settings if it does not exist and that is allowed.
    pub(crate) fn group(&self, name: &str) -> Result<Arc<Group>, Refusal> {
        if let Some(group) = self.catalog.read().group(name) {
            return Ok(group.clone());
        }
        names::check_group(name)?;
        if !self.config.auto_create_groups && name != TOOLS_GROUP {
            let remark = format!(
                "the consumer group {name:?} does not exist, and this broker creates none by itself"
            );
            return Err(Refusal::new(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, remark));
        }
        let mut catalog = self.catalog.write();
        match catalog.group(name) {
            Some(group) => Ok(group.clone()),
            None => self.set_group(
                &mut catalog,
                GroupConfig { group_name: name.into(), ..GroupConfig::default() },
            ),
        }
    }

    pub(super) fn set_group(
        &self,
        catalog: &mut Catalog,
        config: GroupConfig,
    ) -> Result<Arc<Group>, Refusal> {
        names::check_group(&config.group_name)?;
        let mut sequencer = self.sequencer()?;
        let first_newer_queue = match catalog.group(&config.group_name) {
            Some(group) => group.first_newer_queue,
            None if catalog.groups().len() < GROUPS_MAX => sequencer.next_queue(),
            None => {
                return Err(invalid(format!(
                    "the broker has reached its limit of {GROUPS_MAX} consumer groups"
                )));
            }
        };
        let group = Group { config, first_newer_queue, traffic: Arc::default() };
        group.with_event(|event| event.append(&mut sequencer));
        Ok(catalog.set_group(group))
    }
}
