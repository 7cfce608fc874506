//! The few calls to etcd that membership needs, through its JSON gateway.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use url::Url;

use super::{Coordinator, Entry};
use crate::Error;
use crate::remote::Peer;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Etcd {
    client: Client,
    /// Without user and password.
    endpoints: Vec<Url>,
    /// Moves on after each failure.
    current: AtomicUsize,
    credentials: Option<Value>,
    token: Mutex<Option<String>>,
}

fn failed(error: impl std::error::Error) -> Error {
    Error::unavailable("etcd", &error)
}

/// The gateway writes 64-bit numbers as strings, and leaves out zeros.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn encoded(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

impl Etcd {
    /// No error quotes an endpoint, since it may hold a password.
    pub fn new(endpoints: &[String], ca_file: Option<&Path>) -> Result<Self, Error> {
        let wrong = || {
            Error::Unavailable(
                "etcd.endpoints must look like https://user:password@host:2379".into(),
            )
        };
        let (mut urls, mut credentials) = (Vec::new(), None);
        for endpoint in endpoints {
            let scheme = if endpoint.contains("://") { "" } else { "http://" };
            let mut url =
                Url::parse(&format!("{scheme}{}", endpoint.trim())).map_err(|_| wrong())?;
            if let Some(password) = url.password() {
                let [name, password] =
                    [url.username(), password].map(|it| percent_decode_str(it).decode_utf8_lossy());
                credentials = Some(json!({ "name": name, "password": password }));
            }
            let is_http = ["http", "https"].contains(&url.scheme());
            if !is_http || url.set_username("").and(url.set_password(None)).is_err() {
                return Err(wrong());
            }
            urls.push(url);
        }
        let mut client = Peer::client().timeout(TIMEOUT);
        if let Some(path) = ca_file {
            let pem = std::fs::read(path).map_err(|it| Error::unavailable("etcd.ca_file", &it))?;
            client = client.tls_certs_merge(Certificate::from_pem_bundle(&pem).map_err(failed)?);
        }
        let (client, (current, token)) = (client.build().map_err(failed)?, Default::default());
        (!urls.is_empty())
            .then_some(Self { client, endpoints: urls, current, credentials, token })
            .ok_or_else(wrong)
    }

    async fn ask(&self, method: &str, request: Value) -> Result<Value, Error> {
        let current = self.current.load(Ordering::Relaxed);
        let endpoint = &self.endpoints[current % self.endpoints.len()];
        let answer = async {
            let mut token = self.token.lock().clone();
            if let (None, Some(credentials)) = (&token, &self.credentials) {
                let answer = self.post(endpoint, "auth/authenticate", credentials, None).await?;
                token = answer["token"].as_str().map(String::from);
                self.token.lock().clone_from(&token);
            }
            self.post(endpoint, method, &request, token).await
        };
        answer.await.inspect_err(|_| {
            self.current.store(current.wrapping_add(1), Ordering::Relaxed);
            *self.token.lock() = None;
        })
    }

    async fn post(
        &self,
        endpoint: &Url,
        method: &str,
        body: &Value,
        token: Option<String>,
    ) -> Result<Value, Error> {
        let url = endpoint.join(&format!("/v3/{method}")).map_err(failed)?;
        let mut request = self.client.post(url).json(body);
        if let Some(token) = token {
            request = request.header("authorization", token);
        }
        let response = request.send().await.map_err(failed)?;
        if response.status().is_success() {
            return response.json().await.map_err(failed);
        }
        let (status, text) = (response.status(), response.text().await.map_err(failed)?);
        Err(Error::Unavailable(format!("etcd, which answers {status}: {:.200}", text.trim())))
    }
}

#[async_trait]
impl Coordinator for Etcd {
    async fn grant(&self, time: Duration) -> Result<(i64, Duration), Error> {
        let answer = self.ask("lease/grant", json!({ "TTL": time.as_secs().max(1) })).await?;
        Ok((number(&answer["ID"]), Duration::from_secs(number(&answer["TTL"]) as u64)))
    }

    async fn renew(&self, lease: i64) -> Result<Option<Duration>, Error> {
        let answer = self.ask("lease/keepalive", json!({ "ID": lease.to_string() })).await?;
        let result =
            answer.get("result").ok_or_else(|| Error::Unavailable(format!("etcd: {answer}")))?;
        Ok(Some(number(&result["TTL"]))
            .filter(|it| *it > 0)
            .map(|it| Duration::from_secs(it as u64)))
    }

    async fn revoke(&self, lease: i64) -> Result<(), Error> {
        self.ask("kv/lease/revoke", json!({ "ID": lease.to_string() })).await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error> {
        let end = format!("{}0", prefix.trim_end_matches('/'));
        let request = json!({ "key": encoded(prefix), "range_end": encoded(end) });
        let answer = self.ask("kv/range", request).await?;
        let entries = answer["kvs"].as_array().into_iter().flatten().map(|entry| {
            let decoded = |name| BASE64_STANDARD.decode(entry[name].as_str().unwrap_or_default());
            let key = String::from_utf8_lossy(&decoded("key").map_err(failed)?).into();
            let revision = number(&entry["mod_revision"]);
            Ok(Entry { key, value: decoded("value").map_err(failed)?, revision })
        });
        entries.collect()
    }

    async fn put(&self, key: &str, value: &Value, lease: i64) -> Result<(), Error> {
        let value = encoded(value.to_string());
        let request = json!({ "key": encoded(key), "value": value, "lease": lease.to_string() });
        self.ask("kv/put", request).await.map(drop)
    }

    async fn replace(&self, key: &str, value: &Value, revision: i64) -> Result<(), Error> {
        let (key, revision) = (encoded(key), revision.to_string());
        let request = json!({
            "compare": [{ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision }],
            "success": [{ "request_put": { "key": key, "value": encoded(value.to_string()) } }],
        });
        self.ask("kv/txn", request).await.map(drop)
    }
}
