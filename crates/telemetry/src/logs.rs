//! Logs. A thread of their own writes them, and drops them if standard error is not read, so that a
//! full pipe holds nothing up.

use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tracing::{Metadata, Subscriber, subscriber::Interest};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry, fmt, registry::LookupSpan, util::SubscriberInitExt};

use crate::Reading;
use crate::traces::{SERVICE, Traces};

const MOST_WAITING_LINES: usize = 4096;
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

pub struct Logs {
    targets: Targets,
    writer: NonBlocking,
    flush: Option<WorkerGuard>,
}

/// The guard flushes when it is dropped. If it cannot, it says so on standard output, which may be
/// the same full pipe.
impl Drop for Logs {
    fn drop(&mut self) {
        let (flush, (done, is_done)) = (self.flush.take(), mpsc::channel::<()>());
        std::thread::spawn(|| drop((flush, done)));
        _ = is_done.recv_timeout(FLUSH_PATIENCE);
    }
}

impl Logs {
    pub fn new(filter: &str) -> Result<Self> {
        let (writer, flush) = NonBlockingBuilder::default()
            .buffered_lines_limit(MOST_WAITING_LINES)
            .finish(std::io::stderr());
        Ok(Self { targets: filter.parse().context("--log")?, writer, flush: Some(flush) })
    }

    /// The name, help and reading of a metric.
    pub fn lost_lines(&self) -> (&'static str, &'static str, Reading) {
        let lost = self.writer.error_counter();
        let help = "Lines dropped since the start because standard error was not read";
        ("schedpolicy_log_lines_lost", help, Box::new(move || lost.dropped_lines()))
    }

    fn lines(&self) -> impl Layer<Registry> + use<> {
        let lines = fmt::layer().with_writer(self.writer.clone()).log_internal_errors(false);
        if std::io::stderr().is_terminal() {
            lines.boxed()
        } else {
            lines.json().flatten_event(true).boxed()
        }
    }

    /// For what must be set up before [`Self::install`], and may warn.
    pub fn during_setup<T>(&self, set_up: impl FnOnce() -> T) -> T {
        let subscriber =
            tracing_subscriber::registry().with(self.lines()).with(self.targets.clone());
        tracing::subscriber::with_default(subscriber, set_up)
    }

    /// `root_span` names the spans that may start a trace.
    pub fn install(&self, traces: &Traces, root_span: &'static str) -> Result<()> {
        let spans = traces.tracer().map(|tracer| {
            (tracing_opentelemetry::layer().with_tracer(tracer))
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
                .with_target(false)
                .with_filter(filter_fn(|metadata| metadata.is_span()))
        });
        let is_exporting = spans.is_some();
        let subscriber = tracing_subscriber::registry()
            .with(self.lines().with_filter(filter_fn(|metadata| metadata.is_event())))
            .with(spans)
            .with(only_what_is_wanted(self.targets.clone(), is_exporting, root_span));
        Ok(subscriber.try_init()?)
    }
}

/// Spans cost a small call more than its work does, so none is made that would not be exported: none
/// without an exporter, and no phase outside a call that is sampled.
fn only_what_is_wanted<S: Subscriber + for<'a> LookupSpan<'a>>(
    logs: Targets,
    exporting: bool,
    root_span: &'static str,
) -> impl Layer<S> {
    let interest = move |metadata: &Metadata| match metadata.is_span() {
        true if exporting && metadata.target().starts_with(SERVICE) => Interest::sometimes(),
        false if logs.would_enable(metadata.target(), metadata.level()) => Interest::always(),
        _ => Interest::never(),
    };
    let at_callsite = interest.clone();
    dynamic_filter_fn(move |metadata, context: &Context<S>| {
        let is_needed = || {
            metadata.is_event()
                || metadata.name() == root_span
                || context.current_span().id().is_some()
        };
        !interest(metadata).is_never() && is_needed()
    })
    .with_callsite_filter(at_callsite)
}
