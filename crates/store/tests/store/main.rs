//! The store through its public API, on a fake disk and in real directories.

mod damage;
mod directory;
mod fake_disk;
mod fixture;
mod power_cuts;
mod reads;
mod writes;
