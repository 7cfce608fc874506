use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, Logging};

/// Logs go to standard error, and so do panics, in the same form.
pub fn start(settings: &Logging) {
    let is_terminal = io::stderr().is_terminal();
    // Ignore write errors: if the log file's disk is full, reporting that would panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match (settings.format, is_terminal) {
        (LogFormat::Json, _) | (LogFormat::Auto, false) => lines.json().flatten_event(true).boxed(),
        _ => lines.with_ansi(is_terminal).with_target(false).boxed(),
    };
    // Limit libraries to warnings, since at lower levels they may log requests with API keys.
    let filter = Targets::new().with_default(Level::WARN).with_target("weir", settings.level);
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in Weir")));
}
