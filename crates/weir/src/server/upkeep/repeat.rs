//! Doing a piece of work again and again, and noting how it goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::server::node::Node;

/// Like [`repeat`], and it is a lesser problem if it keeps failing.
pub(super) fn chore<F: Run>(
    node: &Arc<Node>,
    name: &'static str,
    pause: Duration,
    work: impl Fn(Arc<Node>) -> F + Send + 'static,
) {
    node.chores.expect(name);
    repeat(node, name, pause, work);
}

/// Like [`repeat`], and it is a problem if it stops or keeps failing.
pub(super) fn check<F: Run>(
    node: &Arc<Node>,
    name: &'static str,
    pause: Duration,
    work: impl Fn(Arc<Node>) -> F + Send + 'static,
) {
    node.checkers.expect(name, pause, Instant::now());
    repeat(node, name, pause, work);
}

/// Logs the first of a run of failures.
pub(super) fn repeat<F: Run>(
    node: &Arc<Node>,
    what: &'static str,
    pause: Duration,
    work: impl Fn(Arc<Node>) -> F + Send + 'static,
) {
    let (node, mut is_failing) = (node.clone(), false);
    tokio::spawn(async move {
        loop {
            let started = Instant::now();
            let result = work(node.clone()).await;
            let failure = result.as_ref().err().map(|error| format!("{error:#}"));
            let pause =
                node.chores.note(what, failure.clone(), started..Instant::now()).unwrap_or(pause);
            node.checkers.note(what, failure, Instant::now());
            if let (false, Err(error)) =
                (std::mem::replace(&mut is_failing, result.is_err()), result)
            {
                tracing::warn!(error = format!("{error:#}"), "{what} fails, and is tried again");
            }
            tokio::time::sleep(pause).await;
        }
    });
}

pub(super) trait Run: Future<Output = Result<()>> + Send + 'static {}

impl<F: Future<Output = Result<()>> + Send + 'static> Run for F {}
