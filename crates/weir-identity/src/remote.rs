//! Calls between nodes: postcard over HTTP, to the admin listener, with that node's own token.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::Client;

use crate::rules::{Call, Reply};
use crate::{Error, Owner};

pub const PATH: &str = "/identity/v1";
/// Several times what a router sends.
pub const MAX_BODY_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

type Answer = Result<Vec<Reply>, Error>;

/// The way to other nodes.
#[async_trait]
pub trait Network: Send + Sync {
    /// Returns what [`answer`] gives there.
    async fn post(&self, url: &str, token: &str, body: Vec<u8>) -> Result<Bytes, Error>;
}

#[async_trait]
impl Network for Client {
    async fn post(&self, url: &str, token: &str, body: Vec<u8>) -> Result<Bytes, Error> {
        let request = Client::post(self, format!("{url}{PATH}")).bearer_auth(token).body(body);
        let answer = async { request.send().await?.error_for_status()?.bytes().await };
        answer.await.map_err(|error| failed(&error))
    }
}

fn failed(error: &dyn std::error::Error) -> Error {
    Error::unavailable("the owner's node", error)
}

/// Another node.
#[derive(Clone)]
pub struct Peer {
    pub network: Arc<dyn Network>,
    pub url: String,
    pub token: String,
}

impl Peer {
    /// It follows no redirect and uses no proxy, so a token goes only where it belongs.
    pub(crate) fn client() -> reqwest::ClientBuilder {
        let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.connect_timeout(Duration::from_secs(2)).pool_max_idle_per_host(16).timeout(TIMEOUT)
    }

    pub fn network() -> Result<Arc<dyn Network>, Error> {
        Ok(Arc::new(Self::client().build().map_err(|it| Error::unavailable("HTTP", &it))?))
    }

    pub async fn call(&self, partition: u32, calls: &[Call]) -> Answer {
        let body = postcard::to_stdvec(&(partition, calls)).map_err(|error| failed(&error))?;
        let answer = self.network.post(&self.url, &self.token, body).await?;
        postcard::from_bytes::<Answer>(&answer).map_err(|error| failed(&error))?
    }
}

/// The other side of [`Peer::call`], once the token is checked.
pub async fn answer(owner: &Arc<Owner>, request: &[u8]) -> Result<Vec<u8>, postcard::Error> {
    let (partition, calls) = postcard::from_bytes(request)?;
    postcard::to_stdvec::<Answer>(&owner.call(partition, Arc::new(calls)).await)
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.token) == (&other.url, &other.token)
    }
}

impl Eq for Peer {}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}
