//! Ends a streamed response when its client disconnects.
//!
//! Half-closed connections are allowed, so hyper notices a disconnect only when a write fails. A
//! query with no rows yet writes nothing, and would hold its query slot until it timed out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures::StreamExt;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// How often to check for a disconnect. Unread bytes keep a socket ready, so waiting would spin.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A second handle to a connection's socket.
#[derive(Clone)]
pub(crate) struct HangUp(Arc<TcpStream>);

impl HangUp {
    pub fn watch(stream: TcpStream) -> io::Result<(TcpStream, Self)> {
        let stream = stream.into_std()?;
        let watched = TcpStream::from_std(stream.try_clone()?)?;
        Ok((TcpStream::from_std(stream)?, Self(Arc::new(watched))))
    }

    /// Ends a streamed body when the client closes. A body of known size is already computed.
    pub fn abort_on_close(self, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        let gone = async move {
            while self.0.ready(Interest::READABLE).await.is_ok_and(|it| !it.is_read_closed()) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(gone)))
    }
}
