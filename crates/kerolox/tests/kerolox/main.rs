//! The server as operators meet it: its settings, its process, and clusters of it.

mod cluster;
mod config;
mod ephemeral;
mod fixture;
mod kills;
mod process;
mod store;
