//! The log, for tests to read.

use std::io;
use std::sync::{LazyLock, Once};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

static LINES: LazyLock<Mutex<Vec<(ThreadId, String)>>> = LazyLock::new(Mutex::default);

struct Recorder;

impl io::Write for Recorder {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.lock().push((thread::current().id(), String::from_utf8_lossy(line).into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines of `INFO` and above since it was made.
pub struct Logs(usize);

impl Logs {
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt().with_ansi(false).with_writer(|| Recorder).init();
        });
        Self(LINES.lock().len())
    }

    /// Those from the test's own thread, since the last call.
    pub fn take(&mut self) -> Vec<String> {
        let lines = LINES.lock();
        let new = &lines[std::mem::replace(&mut self.0, lines.len())..];
        new.iter()
            .filter(|line| line.0 == thread::current().id())
            .map(|line| line.1.clone())
            .collect()
    }

    /// Asserts that the test's thread has logged one line, with all of `parts`.
    #[track_caller]
    pub fn assert_one(&mut self, parts: &[&str]) {
        let lines = self.take();
        let found = matches!(&lines[..], [line] if parts.iter().all(|part| line.contains(part)));
        assert!(found, "expected one line with {parts:?}, got {lines:#?}");
    }

    /// Whether any thread, of any test, has logged a line with all of `parts`.
    pub fn anywhere(&self, parts: &[&str]) -> bool {
        LINES.lock()[self.0..].iter().any(|line| parts.iter().all(|part| line.1.contains(part)))
    }
}
