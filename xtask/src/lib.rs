//! Project chores, and the parts they share: installing jars, isolating the network and running servers.

pub mod compare;
pub mod interop;
pub mod isolate;
pub mod maven;
pub mod process;
pub mod server;
pub mod workspace;
