//! Who may run SQL, over HTTP and over PostgreSQL's protocol.

use std::sync::Arc;

use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use weir_listen::Socket;
use weir_query::postgres::{Access, MAX_SESSIONS, Sessions};

use super::node::Node;

/// Beside the sessions: those that log in, cancel a query or are turned away.
const MAX_OTHER_CONNECTIONS: usize = 128;

pub struct Gate {
    pub node: Arc<Node>,
    pub admin_token: String,
}

impl Gate {
    pub fn access_of(&self, token: &str) -> Option<Access> {
        if token.as_bytes().ct_eq(self.admin_token.as_bytes()).into() {
            return Some(Access::All);
        }
        self.node.projects.current().readable_with(token).map(|it| Access::Project(it.name.clone()))
    }

    pub async fn serve_postgres(self: Arc<Self>, socket: Socket, tls: Option<TlsAcceptor>) {
        if tls.is_none() && !socket.address.ip().is_loopback() {
            tracing::warn!("without [tls], tokens and rows pass postgres_listen unencrypted");
        }
        let queries = self.node.queries.clone();
        let sessions = Arc::new(Sessions::new(queries, tls, move |token| self.access_of(token)));
        let places = Arc::new(Semaphore::new(MAX_SESSIONS + MAX_OTHER_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (sessions, (stream, _)) = (sessions.clone(), socket.accept().await);
            tokio::spawn(async move {
                if let Err(error) = sessions.converse(stream).await {
                    tracing::debug!(%error, "a reader's connection ended badly");
                }
                drop(place);
            });
        }
    }
}
