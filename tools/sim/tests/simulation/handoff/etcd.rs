//! A simulated etcd, with leases, keys that expire with their lease, and compare-and-swap.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use weir_identity::Error;
use weir_identity::cluster::{Coordinator, Entry};

use super::Cluster;
use super::network::Wire;

#[derive(Default)]
pub struct State {
    revision: i64,
    leases: BTreeMap<i64, Lease>,
    /// Each key's value, revision and lease.
    keys: BTreeMap<String, (Value, i64, Option<i64>)>,
}

struct Lease {
    node: usize,
    time: Duration,
    renewed_at: Duration,
}

impl State {
    fn put(&mut self, key: String, value: Value, lease: Option<i64>) {
        self.revision += 1;
        self.keys.insert(key, (value, self.revision, lease));
    }

    /// The nodes that the others see as members.
    pub fn members(&self) -> Vec<usize> {
        self.keys.values().filter_map(|(.., lease)| Some(self.leases[&(*lease)?].node)).collect()
    }
}

impl Cluster {
    pub fn with_etcd<T>(&self, act: impl FnOnce(&mut State, Duration) -> T) -> T {
        let (state, now) = (&mut *self.etcd.lock(), self.world.age());
        for (_, lease) in state.leases.extract_if(.., |_, it| it.renewed_at + it.time <= now) {
            self.world.note("lapsed lease", lease.node);
        }
        state.keys.retain(|_, (.., lease)| lease.is_none_or(|it| state.leases.contains_key(&it)));
        act(state, now)
    }
}

impl Wire {
    async fn ask_etcd<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut State, Duration) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|cluster| cluster.with_etcd(act)).await
    }
}

#[async_trait]
impl Coordinator for Wire {
    async fn grant(&self, time: Duration) -> Result<(i64, Duration), Error> {
        let node = self.node;
        self.ask_etcd(move |state, renewed_at| {
            state.revision += 1;
            state.leases.insert(state.revision, Lease { node, time, renewed_at });
            (state.revision, time)
        })
        .await
    }

    async fn renew(&self, lease: i64) -> Result<bool, Error> {
        self.ask_etcd(move |state, now| {
            state.leases.get_mut(&lease).map(|it| it.renewed_at = now).is_some()
        })
        .await
    }

    async fn revoke(&self, lease: i64) -> Result<(), Error> {
        self.ask_etcd(move |state, _| _ = state.leases.remove(&lease)).await
    }

    async fn list(&self, _: &str) -> Result<Vec<Entry>, Error> {
        self.ask_etcd(|state, _| {
            let entries = state.keys.iter().map(|(key, (value, revision, _))| Entry {
                key: key.clone(),
                value: value.to_string().into(),
                revision: *revision,
            });
            entries.collect()
        })
        .await
    }

    async fn put(&self, key: &str, value: &Value, lease: i64) -> Result<(), Error> {
        let (key, value) = (key.to_owned(), value.clone());
        let put = self.ask_etcd(move |state, _| {
            state.leases.contains_key(&lease).then(|| state.put(key, value, Some(lease)))
        });
        put.await?.ok_or(Error::Unavailable("etcd has no such lease".into()))
    }

    async fn replace(&self, key: &str, value: &Value, revision: i64) -> Result<(), Error> {
        let (key, value, world) = (key.to_owned(), value.clone(), self.cluster.world.clone());
        self.ask_etcd(move |state, _| {
            if state.keys.get(&key).map_or(0, |it| it.1) == revision {
                world.note("plan", value.to_string());
                state.put(key, value, None);
            }
        })
        .await
    }
}
