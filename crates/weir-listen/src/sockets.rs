//! Listening sockets: bound here, or handed over by systemd, which keeps them open through restarts.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use listenfd::ListenFd;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 4_096;
const NAMES: [&str; 3] = ["capture", "admin", "postgres"];

#[derive(Default)]
pub struct Sockets(BTreeMap<&'static str, std::net::TcpListener>);

pub struct Socket {
    pub listener: TcpListener,
    pub address: SocketAddr,
    /// Whether systemd passed the socket, which then outlives this process.
    pub is_inherited: bool,
}

impl Sockets {
    /// Takes the sockets that systemd passed. It changes the environment: call it before any
    /// thread.
    pub fn inherit() -> Result<Self> {
        let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
        let (mut given, mut names, mut sockets) =
            (ListenFd::from_env(), names.split(':'), BTreeMap::new());
        for index in 0..given.len() {
            let sent = names.next();
            let name = NAMES.into_iter().find(|it| Some(*it) == sent).unwrap_or(NAMES[0]);
            let socket = given
                .take_tcp_listener(index)
                .context("a socket from systemd is no TCP listener")?;
            ensure!(
                socket.and_then(|it| sockets.insert(name, it)).is_none(),
                "systemd has passed two sockets for {name}. Name each with FileDescriptorName, as one of {NAMES:?}"
            );
        }
        Ok(Self(sockets))
    }

    /// Returns the socket that systemd passed as `name`, or else binds `address` if there is one.
    pub fn take(&mut self, name: &str, address: Option<SocketAddr>) -> Result<Option<Socket>> {
        let (listener, is_inherited) = match (self.0.remove(name), address) {
            (Some(socket), _) => {
                (socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket))?, true)
            }
            (None, Some(address)) => {
                (bind(address).with_context(|| format!("cannot listen on {address}"))?, false)
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(Socket { address: listener.local_addr()?, listener, is_inherited }))
    }

    pub fn need(&mut self, name: &str, address: SocketAddr) -> Result<Socket> {
        self.take(name, Some(address))?.context("there is no socket")
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Socket {
    /// Accepts a connection. Failures, such as a lack of file descriptors, are logged and retried.
    pub async fn accept(&self) -> (tokio::net::TcpStream, SocketAddr) {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) if stream.set_nodelay(true).is_ok() => return (stream, peer),
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
            }
        }
    }
}
