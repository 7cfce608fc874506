//! Calls between nodes: postcard over HTTP, to the admin listener, with that node's own token.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::Client;

use crate::rules::{Call, Reply};
use crate::{Error, Owner};

pub const PATH: &str = "/identity/v1";
/// The limit on a request's body, which is several times the largest that a router sends.
pub const MAX_BODY_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

type Answer = Result<Vec<Reply>, Error>;

#[async_trait]
pub trait Network: Send + Sync {
    /// Returns the result of [`answer`] on the node at `url`.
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

#[derive(Clone)]
pub struct Peer {
    pub network: Arc<dyn Network>,
    pub url: String,
    pub token: String,
}

impl Peer {
    /// An HTTP client with no redirects and no proxy, so that a token reaches only its own node.
    pub fn network() -> Result<Arc<dyn Network>, Error> {
        let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let builder = builder.connect_timeout(Duration::from_secs(2)).timeout(TIMEOUT);
        let client = builder.pool_max_idle_per_host(16).build();
        Ok(Arc::new(client.map_err(|it| Error::unavailable("HTTP", &it))?))
    }

    pub async fn call(&self, partition: u32, calls: &[Call]) -> Answer {
        let body = postcard::to_stdvec(&(partition, calls)).map_err(|error| failed(&error))?;
        let answer = self.network.post(&self.url, &self.token, body).await?;
        postcard::from_bytes::<Answer>(&answer).map_err(|error| failed(&error))?
    }
}

/// Serves a [`Peer::call`]. The caller must have checked the token.
pub async fn answer(owner: &Arc<Owner>, request: &[u8]) -> Result<Vec<u8>, postcard::Error> {
    let (partition, calls) = postcard::from_bytes(request)?;
    postcard::to_stdvec::<Answer>(&owner.call(partition, Arc::new(calls)).await)
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.token) == (&other.url, &other.token)
    }
}
