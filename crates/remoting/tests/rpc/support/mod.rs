//! What the tests share: a small service, an in-memory network, a scripted peer and captured logs.

mod logs;
mod net;
mod script;
mod service;

use std::time::Duration;

pub use logs::Logs;
pub use net::{Net, Pair, pipe_to};
pub use script::Script;
pub use service::*;
use tokio::time::sleep;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// On a paused clock, returns once every other task has done all it can.
pub async fn settle() {
    sleep(millis(1)).await;
}

/// Waits for something that other tasks or threads bring about.
#[track_caller]
pub fn until(condition: impl Fn() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        for _ in 0..20_000 {
            if condition() {
                return;
            }
            sleep(millis(1)).await;
        }
        panic!("the condition at {caller} never held");
    }
}

/// Asserts that a value matches a pattern, and shows the value if not.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} is not {}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_matches;
