//! Logs go to the journal with their fields under systemd, and to standard error elsewhere.

use std::fmt::Debug;
use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::output::to_stderr;

pub fn start(verbose: bool) {
    let journal = stderr_is_journal().then(tracing_journald::layer).and_then(Result::ok);
    let journal = journal.map(|layer| layer.with_field_prefix(Some("MUSTER".to_owned())));
    let lines =
        journal.is_none().then(|| Lines { clock: std::io::stderr().is_terminal().then(Instant::now) });
    // Only our own events: a library's may quote a request, and so a token.
    let ours = Targets::new().with_target("muster_agent", if verbose { Level::DEBUG } else { Level::INFO });
    let _ = tracing_subscriber::registry().with(ours).with(journal).with(lines).try_init();
}

/// The variable is inherited, so it counts only while it still names our own stream.
fn stderr_is_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|meta| format!("{}:{}", meta.dev(), meta.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM").is_ok_and(|named| named == stream))
}

/// A message a line; in a terminal, with the time since the start.
struct Lines {
    clock: Option<Instant>,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let time =
            self.clock.map(|start| format!("[{:6.2}s] ", start.elapsed().as_secs_f32())).unwrap_or_default();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                to_stderr(&format!("{time}{value:?}"));
            }
        });
    }
}
