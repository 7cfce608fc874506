//! A simulated persons database, which mimics the SQL statements of the PostgreSQL one.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use weir_core::Offsets;
use weir_identity::follower::{Follower, Sink, Values};
use weir_identity::{Entity, EntityKey, Error};

use super::broker::Partition;
use super::network::Wire;

#[derive(Default)]
pub struct State {
    values: Values,
    positions: Offsets,
}

impl State {
    pub fn has_all_of(&self, partitions: &[Partition]) -> bool {
        let changes = partitions.iter().flat_map(|it| &it.changes);
        let latest = BTreeMap::from_iter(changes.map(|it| (&it.key[..], &it.value)));
        latest == self.values.iter().map(|(key, value)| (key.as_bytes(), value)).collect()
    }
}

#[async_trait]
impl Sink for Wire {
    fn name(&self) -> &'static str {
        "the database"
    }

    async fn positions(&self) -> Result<Offsets, Error> {
        self.ask(|cluster| cluster.database.lock().positions.clone()).await
    }

    async fn put(&self, values: &Values, positions: &Offsets) -> Result<(), Error> {
        let (values, positions) = (values.clone(), positions.clone());
        self.ask(|cluster| {
            let stored = &mut cluster.database.lock().values;
            for (key, value) in values {
                if stored.get(&key).is_none_or(|old| Entity::version(old) < Entity::version(&value))
                {
                    stored.insert(key, value);
                }
            }
        })
        .await?;
        self.ask(|cluster| cluster.database.lock().positions.extend(positions)).await
    }
}

#[async_trait]
impl Follower for Wire {
    async fn get(&self, partition: u32, keys: &[&EntityKey]) -> Result<(Vec<Bytes>, u64), Error> {
        let keys = Vec::from_iter(keys.iter().copied().cloned());
        self.ask(move |cluster| {
            let State { values, positions } = &*cluster.database.lock();
            let values = keys.iter().map(|key| values.get(key).cloned().unwrap_or_default());
            (values.collect(), positions.get(&partition).copied().unwrap_or(0))
        })
        .await
    }

    async fn keys_after(&self, _: &[u8]) -> Result<Vec<EntityKey>, Error> {
        unreachable!("an owner lists no keys")
    }
}
