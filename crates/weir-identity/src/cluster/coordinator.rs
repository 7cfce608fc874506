//! What membership needs of etcd.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::Error;

pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub revision: i64,
}

#[async_trait]
pub trait Coordinator: Send + Sync {
    /// The lease's id, and its time to live, which may be longer than asked.
    async fn grant(&self, time: Duration) -> Result<(i64, Duration), Error>;

    /// The new time to live, or `None` if the lease has run out.
    async fn renew(&self, lease: i64) -> Result<Option<Duration>, Error>;

    async fn revoke(&self, lease: i64) -> Result<(), Error>;

    /// Everything under a prefix that ends in a slash, at one moment.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error>;

    /// The key goes when the lease does.
    async fn put(&self, key: &str, value: &Value, lease: i64) -> Result<(), Error>;

    /// Does nothing if the key has changed since `revision`, which is 0 for none.
    async fn replace(&self, key: &str, value: &Value, revision: i64) -> Result<(), Error>;
}
