//! What happens to a connection.

use crate::CloseReason;

/// A step in a connection's life, for [`Router::on_event`](crate::Router::on_event).
///
/// Every connection has one `Connected` and then one `Closed`. `Idle` or `Error` comes just before
/// `Closed`, when it is the cause.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The connection is open, and no request of it has been handled yet.
    Connected,
    /// It has been idle for too long.
    Idle,
    /// It has failed.
    Error(&'a CloseReason),
    /// It is closed, and its calls have ended.
    Closed(&'a CloseReason),
}
