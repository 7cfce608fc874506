//! The calls to etcd that membership needs, as a trait that the simulation can implement.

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
    /// Returns a new lease's id and its time to live, which may be longer than `time`.
    async fn grant(&self, time: Duration) -> Result<(i64, Duration), Error>;

    /// Restarts the lease's time to live. Returns false if the lease has already expired.
    async fn renew(&self, lease: i64) -> Result<bool, Error>;

    async fn revoke(&self, lease: i64) -> Result<(), Error>;

    /// A consistent snapshot of the keys under `prefix`, which ends in a slash.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error>;

    async fn put(&self, key: &str, value: &Value, lease: i64) -> Result<(), Error>;

    /// Compare-and-swap: does nothing unless the key is at `revision` (0 for a missing key).
    async fn replace(&self, key: &str, value: &Value, revision: i64) -> Result<(), Error>;
}
