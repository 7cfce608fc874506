//! Streams a long-running request's response as NDJSON. The work stops if the client disconnects.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc::{Sender, channel};
use weir_api_types::Line;
use weir_runtime::Supervisor;

/// The most lines queued for a client. When the queue is full, the work waits for the client.
const BUFFERED_LINES: usize = 16;
pub const NDJSON: &str = "application/x-ndjson";

pub struct Lines<T> {
    sender: Sender<Line<T>>,
    pub progress: Arc<AtomicU64>,
}

impl<T> Lines<T> {
    pub async fn send(&self, result: T) -> anyhow::Result<()> {
        self.sender
            .send(Line::Result(result))
            .await
            .map_err(|_| anyhow::anyhow!("the client has left"))
    }
}

pub fn answer<T, F>(supervisor: &Supervisor, work: impl FnOnce(Lines<T>) -> F) -> Response
where
    T: Serialize + Send + 'static,
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let ((sender, receiver), progress) = (channel(BUFFERED_LINES), Arc::<AtomicU64>::default());
    let (work, stopping) = (
        work(Lines { sender: sender.clone(), progress: progress.clone() }),
        supervisor.stopping.clone(),
    );
    tokio::spawn(async move {
        // Send progress every second. A failed send also reveals that the client has disconnected.
        let report = async {
            while sender.send(Line::Progress(progress.load(Ordering::Relaxed))).await.is_ok() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let failure = tokio::select! {
            result = work => result.err().map(|error| format!("{error:#}")),
            () = report => None,
            () = stopping.cancelled() => Some("the server is stopping".into()),
        };
        if let Some(cause) = failure
            && sender.send(Line::Error(cause.clone())).await.is_err()
        {
            tracing::debug!(cause, "an answer has failed after its client left");
        }
    });
    let lines = stream::unfold(receiver, async |mut receiver| {
        let line = serde_json::to_string(&receiver.recv().await?).map(|line| line + "\n");
        Some((line, receiver))
    });
    ([(header::CONTENT_TYPE, NDJSON)], Body::from_stream(lines)).into_response()
}

/// Runs `failed` before an error's line of [`answer`] goes out, since its status is 200 by then.
pub fn on_failure<F: Future<Output = ()> + Send + 'static>(
    response: Response,
    failed: impl Fn() -> F + Send + 'static,
) -> Response {
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|it| it != NDJSON) {
        return response;
    }
    response.map(|body| {
        Body::from_stream(body.into_data_stream().then(move |line| {
            let failure =
                line.as_ref().is_ok_and(|it| it.starts_with(br#"{"error":"#)).then(&failed);
            async move {
                futures::future::OptionFuture::from(failure).await;
                line
            }
        }))
    })
}
