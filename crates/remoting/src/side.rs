//! What all connections of one server or client share.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::{ReadBuffers, WriteBuffers};
use crate::dispatch::Threads;
use crate::log::Log;
use crate::stats::Counters;
use crate::{Connection, ConnectionId, Settings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Stops reading under pressure, and never pings: Go and C++ clients would not answer.
    Server,
    /// Always reads, so that two full peers cannot deadlock.
    Client,
}

pub(crate) struct Side {
    pub(crate) role: Role,
    pub(crate) settings: Settings,
    pub(crate) counters: Counters,
    pub(crate) log: Log,
    pub(crate) read_buffers: ReadBuffers,
    pub(crate) write_buffers: WriteBuffers,
    pub(crate) callback_threads: Threads,
    pub(crate) callback_permits: Arc<Semaphore>,
    /// Cancelled when the side stops making or accepting connections.
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    connections: HashMap<ConnectionId, Connection>,
    close_by: Option<Instant>,
}

impl Side {
    pub(crate) fn new(role: Role, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            role,
            counters: Counters::default(),
            log: Log::default(),
            read_buffers: ReadBuffers::default(),
            write_buffers: WriteBuffers::default(),
            callback_threads: Threads::new("callbacks", settings.callback_threads),
            callback_permits: Arc::new(Semaphore::new(
                settings.callbacks_max.min(Semaphore::MAX_PERMITS),
            )),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            open: Mutex::default(),
            settings,
        })
    }

    /// Counts `connection` as open, unless a server is at its limit.
    pub(crate) fn admit(&self, connection: &Connection) -> bool {
        let mut open = self.open.lock();
        if self.role == Role::Server && open.connections.len() >= self.settings.connections_max {
            return false;
        }
        if let Some(deadline) = open.close_by {
            connection.close_by(deadline);
        }
        open.connections.insert(connection.id(), connection.clone());
        true
    }

    pub(crate) fn release(&self, connection: &Connection) {
        self.open.lock().connections.remove(&connection.id());
    }

    pub(crate) fn connections(&self) -> Vec<Connection> {
        self.open.lock().connections.values().cloned().collect()
    }

    /// Makes no more connections, and closes each open one when its work is done or at `deadline`.
    pub(crate) fn stop(&self, deadline: Instant) {
        self.stopping.cancel();
        self.tasks.close();
        self.open.lock().close_by = Some(deadline);
        for connection in self.connections() {
            connection.close_by(deadline);
        }
    }
}
