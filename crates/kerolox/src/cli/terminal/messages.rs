//! Messages on standard output, one to a line.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::os::fd::AsFd;

use kerolox_client::Received;
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::Escaped;
use crate::cli::json_lines;

const BUFFER_BYTES: usize = 256 << 10;

/// Buffers lines until it is flushed.
pub struct Printer {
    out: BufWriter<Stdout>,
    form: Form,
}

enum Form {
    Json,
    /// For a terminal.
    Escaped,
    /// For a file or a program.
    Exact,
}

impl Printer {
    /// Prints bodies, or with `json` whole messages.
    pub fn new(json: bool) -> Self {
        let form = match (json, io::stdout().is_terminal()) {
            (true, _) => Form::Json,
            (_, true) => Form::Escaped,
            _ => Form::Exact,
        };
        Self { out: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()), form }
    }

    /// Adds a message's line.
    pub fn print(&mut self, message: &Received) -> io::Result<()> {
        match self.form {
            Form::Json => json_lines::write(&mut self.out, message),
            Form::Escaped => writeln!(self.out, "{}", Escaped(message.body())),
            Form::Exact => {
                self.out.write_all(message.body()).and_then(|()| self.out.write_all(b"\n"))
            }
        }
    }

    /// Hands the lines so far to the reader.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Returns when the reader of a pipe has left, which a write would notice only with the next message.
    pub async fn closed() {
        // The checked way to open it would make writes non-blocking.
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        match stdout.and_then(pipe::Sender::from_owned_fd_unchecked) {
            Ok(pipe) if pipe.ready(Interest::ERROR).await.is_ok() => {}
            // A file has no reader to leave.
            _ => std::future::pending().await,
        }
    }
}
