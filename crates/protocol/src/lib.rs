//! The bytes and types of the protocol.
pub mod message;
