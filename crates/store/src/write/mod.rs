//! The write path: sequencer, then writer, then progress. `log` decides which thread writes, and when.

mod log;
mod prepared;
mod progress;
mod sequencer;
mod syncer;
mod tail;
mod writer;

pub(crate) use log::{Log, Threads};
pub use prepared::Prepared;
pub use sequencer::{Sequencer, Stamp};
