//! Code that sees every request.

use kerolox_protocol::{Frame, Head, Refusal};

use crate::{CallError, Connection};

/// Runs around every request that an end sends or serves, pings excepted: for signatures, tracing
/// and metrics. Hooks run in the order they were added, mostly on I/O threads, and must not block.
///
/// ```
/// use kerolox_remoting::{Client, Connection, Frame, Hook, Router};
///
/// struct Tenant(&'static str);
///
/// impl Hook for Tenant {
///     fn before_call(&self, _: &Connection, request: &mut Frame) {
///         request.fields.set("tenant", self.0);
///     }
/// }
///
/// let client = Client::builder().router(Router::new().hook(Tenant("blue"))).build();
/// ```
pub trait Hook: Send + Sync + 'static {
    /// Before this end sends a request. Its opaque is chosen afterwards.
    fn before_call(&self, _connection: &Connection, _request: &mut Frame) {}

    /// When a call that waited for a reply has its response, of any code, or has failed.
    fn after_call(
        &self,
        _connection: &Connection,
        _request: &Frame,
        _outcome: Result<&Frame, &CallError>,
    ) {
    }

    /// Before a handler runs. An error is the request's answer, and the handler does not run.
    fn before_request(
        &self,
        _connection: &Connection,
        _request: &mut Frame,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Before a response is sent, or for a oneway request dropped.
    fn after_request(&self, _connection: &Connection, _request: &Head, _response: &mut Frame) {}
}
