//! The time of day, which a test can take over.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// Where the time comes from. The default is the system's clock. Clones show the same time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicI64>>);

impl Clock {
    /// A clock that shows whatever `time_ms` holds.
    pub fn following(time_ms: Arc<AtomicI64>) -> Self {
        Self(Some(time_ms))
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> i64 {
        if let Some(time_ms) = &self.0 {
            return time_ms.load(Ordering::Relaxed);
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.as_secs() as i64 * 1000 + i64::from(now.subsec_millis())
    }
}
