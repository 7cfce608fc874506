//! An HTTP listener with a limit on connections, which can close without dropping a request.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower_http::catch_panic::CatchPanic;
use weir_capture::{Capture, Reason, Refusal, Routes};
use weir_runtime::{Spec, Supervisor, long_step};

use crate::Socket;
use crate::hang_up::HangUp;

/// The most that a connection buffers, and so the limit on a request's headers.
const BUFFER_BYTES: usize = 128 << 10;
/// The most over-limit connections being refused at once. Others wait in the TCP accept backlog.
const MAX_REFUSING: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const LINGER_TIME: Duration = Duration::from_secs(5);

pub struct Listener {
    pub socket: Socket,
    pub max_connections: u32,
    pub tls: Option<TlsAcceptor>,
    /// The routes served after the listener closes, until the process exits. SDKs give up on a
    /// closed port within a second, but wait longer when a response asks them to.
    pub when_closed: Option<Routes>,
}

#[derive(Clone)]
pub struct Serving {
    routes: Routes,
    /// Used to count refusals that happen before routing, such as a failed TLS handshake.
    capture: Option<Arc<Capture>>,
    idle_timeout: Duration,
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Listener {
    pub fn plain(socket: Socket, max_connections: u32) -> Self {
        Self { socket, max_connections, tls: None, when_closed: None }
    }

    /// Starts a job that serves `routes`. `when_full` answers the connections past the limit.
    pub fn serve(
        self,
        supervisor: &Arc<Supervisor>,
        [routes, when_full]: [Routes; 2],
        capture: Option<Arc<Capture>>,
        idle_timeout: Duration,
    ) -> Serving {
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        let open =
            Serving { routes, capture, idle_timeout, tls: self.tls.clone(), closing, connections };
        let spec = Spec::continuous(format!("accepting connections on {}", self.socket.address));
        let accepting = Arc::new(Accepting {
            permits: Arc::new(Semaphore::new(self.max_connections as usize)),
            refusing: Serving { routes: when_full, ..open.clone() },
            open: open.clone(),
            listener: self,
        });
        supervisor.start(spec.runs(&accepting, |it| async move {
            it.run().await;
            Ok(())
        }));
        open
    }
}

struct Accepting {
    listener: Listener,
    permits: Arc<Semaphore>,
    open: Serving,
    refusing: Serving,
}

impl Accepting {
    async fn run(&self) {
        let (Self { listener, permits, open, refusing }, _may_idle) =
            (self, long_step(Duration::MAX));
        let accept = open.closing.run_until_cancelled(self.accept(permits, open, refusing));
        open.connections.track_future(accept).await;
        // On systemd's socket, new connections wait for the next process instead.
        if let Some(routes) = listener.when_closed.clone().filter(|_| !listener.socket.is_inherited)
        {
            let (closing, connections) = Default::default();
            let closed = Serving { routes, closing, connections, ..open.clone() };
            self.accept(&Arc::new(Semaphore::new(0)), &closed, &closed).await;
        }
    }

    async fn accept(&self, permits: &Arc<Semaphore>, serving: &Serving, refusing: &Serving) {
        let refusals = Arc::new(Semaphore::new(MAX_REFUSING));
        while let Ok(refusal) = refusals.clone().acquire_owned().await {
            let (stream, peer) = self.listener.socket.accept().await;
            if let Ok(permit) = permits.clone().try_acquire_owned() {
                let connection = serving.clone().handle(stream, peer, true);
                tokio::spawn(connection.map(|()| drop(permit)));
            } else {
                let connection = refusing.clone().handle(stream, peer, false);
                tokio::spawn(timeout(REFUSAL_TIME, connection).map(|_| drop(refusal)));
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

    async fn handle(self, stream: TcpStream, peer: SocketAddr, keep_alive: bool) {
        // Watching for a hang-up takes a second descriptor. Capture streams nothing, so it skips
        // this.
        let (stream, hang_up) = match self.capture {
            Some(_) => (stream, None),
            None => match HangUp::watch(stream) {
                Ok((stream, hang_up)) => (stream, Some(hang_up)),
                Err(error) => return tracing::warn!(%error, "a connection cannot be served"),
            },
        };
        let Some(tls) = &self.tls else {
            return self.serve_http(stream, peer, keep_alive, hang_up).await;
        };
        let handshake = timeout(HANDSHAKE_TIME, tls.accept(stream)).await;
        match handshake.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => self.serve_http(stream, peer, keep_alive, hang_up).await,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                self.count(Reason::TlsFailed.because(format!("the handshake failed: {error}")))
            }
            Err(_) => {}
        }
    }

    fn count(&self, refusal: Refusal) {
        if let Some(capture) = &self.capture {
            capture.refusals.answer(refusal);
        }
    }

    async fn serve_http(
        self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        keep_alive: bool,
        hang_up: Option<HangUp>,
    ) {
        let service = service_fn(|mut request: Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            let answer = CatchPanic::new(self.routes.clone()).oneshot(request.map(Body::new));
            let hang_up = hang_up.clone();
            async move {
                let Ok(response) = answer.await;
                let response = response.map(Body::new);
                Ok::<_, Infallible>(match hang_up {
                    Some(hang_up) => hang_up.abort_on_close(response),
                    None => response,
                })
            }
        });
        let ended = self.connections.track_future(async {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(self.idle_timeout)
                    .max_buf_size(BUFFER_BYTES)
                    .keep_alive(keep_alive)
                    // Serve clients that stop sending: a closing page posts its events and leaves.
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
            if error.is_parse_too_large() {
                self.count(Reason::TooLarge.because("the URL or the headers are too long"));
            }
        }
        if let Ok(Err(error)) = timeout(LINGER_TIME, linger(stream)).await {
            tracing::trace!(%error, "a connection closed badly");
        }
    }
}

/// Drains the client's remaining bytes, since closing with unread data resets the connection. A
/// client still sending an oversized body would then miss its 413, see a network error, and retry.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<u64> {
    stream.shutdown().await?;
    io::copy(&mut stream, &mut io::sink()).await
}
