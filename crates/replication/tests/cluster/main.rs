//! Clusters of real stores and real Raft, on fake disks and a fake network, and once over TCP.

mod checker;
mod commits;
mod failover;
#[path = "../../../store/tests/store/fake_disk.rs"]
pub mod fake_disk;
mod fixture;
mod members;
mod network;
mod seeded;
mod strangers;
mod threads;
