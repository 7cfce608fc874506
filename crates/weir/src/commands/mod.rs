//! Every command except `serve`.

pub mod access;
pub mod alerts;
pub mod audit;
pub mod backup;
pub mod bucket;
mod client;
pub mod completions;
pub mod demo;
pub mod destination;
pub mod doctor;
pub mod drill;
pub mod erase;
pub mod export;
mod fix;
pub mod import;
pub mod inspect;
pub mod nodes;
pub mod overflow;
pub mod person;
mod privacy;
pub mod project;
pub mod quarantine;
pub mod reference;
mod rows;
pub mod setup;
pub mod sql;
pub mod status;
pub mod store;
pub mod summaries;
pub mod tail;
pub mod trace;
pub mod transform;
pub mod upstream;
pub mod view;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_core::words::counted;

/// Standard output was closed, as `| head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ReaderLeft;

/// The command ran, and found and printed problems. The process exits with 3.
#[derive(Debug, thiserror::Error)]
#[error("something is wrong")]
pub struct Findings;

fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        result => Ok(result?),
    }
}

/// Prints `text`, and fails with [`Findings`] unless `is_clean`, even if standard output is closed.
fn conclude(text: String, is_clean: bool) -> Result<()> {
    match print(text) {
        Err(error) if !error.is::<ReaderLeft>() => Err(error),
        _ if is_clean => Ok(()),
        _ => Err(Findings.into()),
    }
}

/// Escapes control and bidi characters, so that text from an event cannot control the terminal.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for char in text.chars() {
        let reorders = matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if char.is_control() || reorders {
            safe.extend(char.escape_debug())
        } else {
            safe.push(char)
        }
    }
    safe
}

pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

/// Shows what would be done, and fails unless the user types `yes`.
fn confirm(plan: &str) -> Result<()> {
    let plan = printable_lines(plan);
    ensure!(io::stdin().is_terminal(), "{plan}. Add --yes to do it");
    eprint!("{plan}. Type yes to do it: ");
    let answer = io::stdin().lines().next().transpose()?;
    ensure!(answer.is_some_and(|it| it.trim() == "yes"), "nothing was changed");
    Ok(())
}

/// Turns until it is dropped.
fn spinner(doing: &'static str) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}

fn bytes_bar(total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{bar:30} {bytes} of {total_bytes}, {eta} left {msg}",
        None => "{spinner} {bytes} {msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the template is fixed");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Quotes one of Weir's own names or ids as a SQL literal. The stores escape `'` and `\`
/// differently, so both become `?`. No valid name has any of the three, so such text matches
/// nothing.
fn sql_name(text: &str) -> String {
    format!("'{}'", text.replace(['\'', '\\'], "?"))
}
