//! HTTP to the workers, behind a trait so that the simulation can replace it.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Client, Request, Response, redirect};

use crate::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    /// A new connection, for a probe: a worker may be closing the one on which a call failed.
    Fresh,
}

#[async_trait]
pub trait Network: Send + Sync {
    async fn send(&self, request: Request, connection: Connection) -> Result<Response, Fault>;
}

pub(crate) struct Http {
    pooled: Client,
    fresh: Client,
}

impl Http {
    /// Builds clients that use no proxy and follow no redirect, so events go only to the given URL.
    pub fn new(timeout: Duration) -> reqwest::Result<Self> {
        let builder = || {
            let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
            builder.timeout(timeout).connect_timeout(timeout / 2)
        };
        Ok(Self {
            // Drop idle connections well before the 5 s after which many servers close them.
            pooled: builder().pool_idle_timeout(Duration::from_secs(1)).build()?,
            fresh: builder().pool_max_idle_per_host(0).build()?,
        })
    }
}

#[async_trait]
impl Network for Http {
    async fn send(&self, request: Request, connection: Connection) -> Result<Response, Fault> {
        let client = if connection == Connection::Fresh { &self.fresh } else { &self.pooled };
        Ok(client.execute(request).await?)
    }
}
