//! An HTTP listener with a limit on connections, which can close without dropping a request.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{self, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower_http::catch_panic::CatchPanicLayer;
use weir_capture::{Capture, Reason};

const BACKLOG: u32 = 4_096;
/// The most that a connection buffers, and so the limit on a request's headers.
const BUFFER_BYTES: usize = 128 << 10;
/// Connections past the limit that are being told so. Any more wait in the backlog.
const MAX_REFUSING: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const LINGER_TIME: Duration = Duration::from_secs(5);

/// Has its port, and answers nothing yet.
pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    max_connections: u32,
}

#[derive(Clone)]
pub struct Serving {
    routes: Router,
    /// Counts a request that is refused before any route sees it.
    capture: Option<Arc<Capture>>,
    idle_timeout: Duration,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Listener {
    pub fn bind(address: SocketAddr, max_connections: u32) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_nodelay(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = listen().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket, max_connections })
    }

    /// `when_full` answers the connections past the limit.
    pub fn serve(
        self,
        routes: Router,
        when_full: Router,
        capture: Option<Arc<Capture>>,
        idle_timeout: Duration,
    ) -> Serving {
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        let routes = routes.layer(CatchPanicLayer::new());
        let serving = Serving { routes, capture, idle_timeout, closing, connections };
        let refusing = Serving { routes: when_full, ..serving.clone() };
        let accept = self.accept(serving.clone(), refusing);
        serving.connections.spawn(serving.closing.clone().run_until_cancelled_owned(accept));
        serving
    }

    async fn accept(self, serving: Serving, refusing: Serving) {
        let places = Arc::new(Semaphore::new(self.max_connections as usize));
        let refusals = Arc::new(Semaphore::new(MAX_REFUSING));
        while let Ok(refusal) = refusals.clone().acquire_owned().await {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if let Ok(place) = places.clone().try_acquire_owned() {
                let conversation = serving.clone().converse(stream, peer, true);
                tokio::spawn(conversation.map(|()| drop(place)));
            } else {
                let conversation = refusing.clone().converse(stream, peer, false);
                tokio::spawn(timeout(REFUSAL_TIME, conversation).map(|_| drop(refusal)));
            }
        }
    }
}

impl Serving {
    /// Takes no new request, and returns once those under way have their answers.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    async fn converse(self, mut stream: TcpStream, peer: SocketAddr, keep_alive: bool) {
        let service = service_fn(|mut request: Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            self.routes.clone().oneshot(request)
        });
        let ended = self.connections.track_future(async {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(self.idle_timeout)
                    .max_buf_size(BUFFER_BYTES)
                    .keep_alive(keep_alive)
                    // A page that is closing sends its last events and does not wait.
                    .half_close(true)
                    .serve_connection(TokioIo::new(&mut stream), service)
            );
            if let Some(ended) = self.closing.run_until_cancelled(connection.as_mut()).await {
                return ended;
            }
            connection.as_mut().graceful_shutdown();
            connection.await
        });
        if let Err(error) = ended.await {
            tracing::debug!(%error, "a connection ended badly");
            if let Some(capture) = self.capture.as_ref().filter(|_| error.is_parse_too_large()) {
                capture
                    .refusals
                    .answer(Reason::TooLarge.because("the URL or the headers are too long"));
            }
        }
        if let Ok(Err(error)) = timeout(LINGER_TIME, linger(stream)).await {
            tracing::trace!(%error, "a connection closed badly");
        }
    }
}

/// Closing on unread bytes resets the connection. A client that is still sending a body that
/// is too large would then see a network error and try again, instead of reading its 413.
async fn linger(mut stream: TcpStream) -> io::Result<u64> {
    stream.shutdown().await?;
    io::copy(&mut stream, &mut io::sink()).await
}
