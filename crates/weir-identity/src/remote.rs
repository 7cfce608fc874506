//! Calls between nodes: postcard over HTTP, to the admin listener, with that node's own token.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Client;

use crate::rules::{Call, Reply};
use crate::{Error, Owner};

pub const PATH: &str = "/identity/v1";
/// Several times what a router sends.
pub const MAX_BODY_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

type Answer = Result<Vec<Reply>, Error>;

/// Another node.
#[derive(Clone)]
pub struct Peer {
    pub client: Client,
    pub url: String,
    pub token: String,
}

impl Peer {
    /// It follows no redirect and uses no proxy, so a token goes only where it belongs.
    pub fn client() -> reqwest::ClientBuilder {
        let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.connect_timeout(Duration::from_secs(2)).pool_max_idle_per_host(16).timeout(TIMEOUT)
    }

    pub async fn call(&self, partition: u32, calls: &[Call]) -> Answer {
        let failed = |error: &dyn std::error::Error| Error::unavailable("the owner's node", error);
        let body = postcard::to_stdvec(&(partition, calls)).map_err(|error| failed(&error))?;
        let request = self.client.post(format!("{}{PATH}", self.url)).bearer_auth(&self.token);
        let answer = async { request.body(body).send().await?.error_for_status()?.bytes().await };
        let answer = answer.await.map_err(|error| failed(&error))?;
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
