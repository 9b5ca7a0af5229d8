//! A broker's own settings and figures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::registry::{DataVersion, ValueTable};
use crate::{Body, Bytes, Json, RequestCode, Text, payload};

payload! {
    /// Asks for a broker's figures, each as text.
    pub struct GetRuntimeInfo {}
    request [RequestCode::GET_BROKER_RUNTIME_INFO] -> Json<ValueTable>;

    /// Asks for a broker's settings.
    pub struct GetBrokerConfig {}
    request [RequestCode::GET_BROKER_CONFIG] -> BrokerConfig;

    /// The answer to [`GetBrokerConfig`].
    pub struct BrokerConfig {
        /// A [`DataVersion`] as JSON.
        "version" => version: Option<String>,
        body => settings: SettingLines,
    }

    /// Changes some of a broker's settings. `brokerPermission=4` drains it.
    pub struct UpdateBrokerConfig {
        body => settings: SettingLines,
    }
    request [RequestCode::UPDATE_BROKER_CONFIG] -> ();

    /// Asks for one counter's recent history. `SYSTEM_ERROR` means that it has none.
    pub struct GetStats {
        /// With a topic as the key, `TOPIC_PUT_NUMS` or `TOPIC_PUT_SIZE`. With `topic@group`,
        /// `GROUP_GET_NUMS`, `GROUP_GET_SIZE` or `SNDBCK_PUT_NUMS`. With the cluster,
        /// `BROKER_PUT_NUMS` or `BROKER_GET_NUMS`.
        "statsName" => name: Text,
        "statsKey" => key: Text,
    }
    request [RequestCode::VIEW_BROKER_STATS_DATA] -> Json<Stats>;
}

impl BrokerConfig {
    /// The settings as of `version`.
    pub fn new(version: &DataVersion, settings: SettingLines) -> Self {
        let version = String::from_utf8_lossy(Json::new(version).as_bytes()).into_owned();
        Self { version: Some(version), settings }
    }
}

/// A body of `name=value` lines. Java writes them without escapes.
#[derive(Clone, Debug)]
pub struct SettingLines(Bytes);

impl SettingLines {
    /// One line for each setting.
    pub fn new<N: AsRef<str>, V: AsRef<str>>(settings: impl IntoIterator<Item = (N, V)>) -> Self {
        let line = |(name, value): (N, V)| format!("{}={}\n", name.as_ref(), value.as_ref());
        Self(settings.into_iter().map(line).collect::<String>().into())
    }

    /// Values by name. A line without `=` is a name with an empty value, as in Java.
    pub fn parse(&self) -> BTreeMap<String, String> {
        String::from_utf8_lossy(&self.0)
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with(['#', '!']))
            .map(|line| line.split_once('=').unwrap_or((line, "")))
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect()
    }
}

impl Body for SettingLines {
    fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    fn as_bytes(&self) -> &Bytes {
        &self.0
    }
}

/// The answer to [`GetStats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stats {
    /// The last minute.
    pub stats_minute: Period,
    /// The last hour.
    pub stats_hour: Period,
    /// The last day.
    pub stats_day: Period,
}

/// What a counter did in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    /// How much it grew.
    pub sum: u64,
    /// The growth per second.
    pub tps: f64,
    /// The growth per request.
    pub avgpt: f64,
}
