//! [`Coordinator`] on etcd's gRPC API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::Error::{GRpcStatus, LeaseKeepAliveError};
use etcd_client::{Client, ConnectOptions, OpenSslClientConfig};
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};
use openssl::x509::X509;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::{Coordinator, Entry};
use crate::Error;

/// The timeout of each call to etcd, including any connecting and authenticating.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Etcd {
    /// The etcd URLs, with user and password removed so that no error message can leak them.
    endpoints: Vec<String>,
    options: ConnectOptions,

    /// The index of the endpoint in use, and its client. A failure moves on to the next endpoint.
    current: Mutex<(usize, Arc<OnceCell<Client>>)>,
}

impl Etcd {
    /// Validates the settings without connecting. The first request to etcd connects.
    pub fn new(urls: &[String], ca_file: Option<&Path>) -> Result<Self, Error> {
        const USAGE: &str = "etcd.endpoints must look like https://user:password@host:2379";
        let wrong = || Error::Unavailable(USAGE.into());
        let (mut endpoints, mut options) = (Vec::new(), ConnectOptions::new());
        for url in urls {
            let scheme = if url.contains("://") { "" } else { "http://" };
            let url = Url::parse(&format!("{scheme}{}", url.trim())).ok();
            let url = url.filter(|it| matches!(it.scheme(), "http" | "https")).ok_or_else(wrong)?;
            if let Some(password) = url.password() {
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
                options = options.with_user(decoded(url.username()), decoded(password));
            }
            endpoints.push(url.origin().ascii_serialization());
        }
        let mut authorities = Vec::new();
        if let Some(path) = ca_file {
            let pem = std::fs::read(path).map_err(|it| Error::unavailable("etcd.ca_file", &it))?;
            authorities =
                X509::stack_from_pem(&pem).map_err(|it| Error::unavailable("etcd.ca_file", &it))?;
        }
        let options = options.with_openssl_tls(OpenSslClientConfig::default().manually(|tls| {
            authorities.into_iter().try_for_each(|it| tls.cert_store_mut().add_cert(it))
        }));
        let etcd = Self { endpoints, options, current: Mutex::default() };
        (!urls.is_empty()).then_some(etcd).ok_or_else(wrong)
    }

    async fn ask<T, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (index, client) = self.current.lock().clone();
        let client = client.get_or_try_init(|| {
            Client::connect([&self.endpoints[index]], Some(self.options.clone()))
        });
        let answer = async { request(client.await?.clone()).await };
        let error = match tokio::time::timeout(TIMEOUT, answer).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(GRpcStatus(status))) => match std::error::Error::source(&status) {
                Some(cause) => Error::unavailable("etcd", cause),
                None => Error::Unavailable(format!("etcd: {:.200}", status.message())),
            },
            Ok(Err(error)) => Error::unavailable("etcd", &error),
            Err(_) => Error::Unavailable(format!("etcd, which gives no answer in {TIMEOUT:?}")),
        };
        // A new client also authenticates again, in case the token has expired.
        *self.current.lock() = ((index + 1) % self.endpoints.len(), Arc::default());
        Err(error)
    }
}

#[async_trait]
impl Coordinator for Etcd {
    async fn grant(&self, time: Duration) -> Result<(i64, Duration), Error> {
        let seconds = time.as_secs().max(1) as i64;
        let lease = self.ask(|mut it| async move { it.lease_grant(seconds, None).await }).await?;
        Ok((lease.id(), Duration::from_secs(lease.ttl() as u64)))
    }

    async fn renew(&self, lease: i64) -> Result<bool, Error> {
        // Opening a keep-alive stream renews the lease once. `LeaseKeepAliveError` means expired.
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease).await {
                Err(LeaseKeepAliveError(_)) => Ok(false),
                opened => opened.map(|_| true),
            }
        };
        self.ask(renew).await
    }

    async fn revoke(&self, lease: i64) -> Result<(), Error> {
        self.ask(|mut it| async move { it.lease_revoke(lease).await }).await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error> {
        let options = Some(GetOptions::new().with_prefix());
        let found = self.ask(|mut it| async move { it.get(prefix, options).await }).await?;
        let entries = found.kvs().iter().map(|it| {
            let key = String::from_utf8_lossy(it.key()).into();
            Entry { key, value: it.value().into(), revision: it.mod_revision() }
        });
        Ok(entries.collect())
    }

    async fn put(&self, key: &str, value: &Value, lease: i64) -> Result<(), Error> {
        let (value, options) = (value.to_string(), Some(PutOptions::new().with_lease(lease)));
        self.ask(|mut it| async move { it.put(key, value, options).await }).await.map(drop)
    }

    async fn replace(&self, key: &str, value: &Value, revision: i64) -> Result<(), Error> {
        let swap = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, revision)]);
        let swap = swap.and_then([TxnOp::put(key, value.to_string(), None)]);
        self.ask(|mut it| async move { it.txn(swap).await }).await.map(drop)
    }
}
