//! The read path. It sees applied batches only, and checks every record that comes from a file.

mod lookup;
mod pull;
mod reader;
mod records;
mod windows;

pub use lookup::{KeyQuery, Stats};
pub use pull::{Bounds, Filter, Limits, Pulled};
pub(crate) use windows::Windows;
