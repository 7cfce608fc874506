//! Wraps the store so that it behaves as if it were across a network.

use std::sync::Arc;

use async_trait::async_trait;
use weir_store::{Batch, StoreError, StoreWriter};

use super::Scene;
use super::process::Process;

type Result<T> = std::result::Result<T, StoreError>;

pub struct DistantStore(pub Arc<Process>);

#[async_trait]
impl StoreWriter for DistantStore {
    async fn write(&self, batch: &Batch<'_>) -> Result<()> {
        let Scene { world, model, .. } = &*self.0.scene;
        let entries = batch.entries.iter().map(|it| (it.partition, it.offset));
        let places = entries.chain(batch.dropped.iter().map(|it| (it.partition, it.offset)));
        let places = Vec::from_iter(places.map(|(id, offset)| (batch.topic.clone(), id, offset)));
        model.lock().offer(&places);
        world.delay().await;
        let result = self.0.store.write(batch).await;
        world.note("write", (&places, result.is_ok()));
        result?;
        model.lock().confirm(places);
        world.delay().await;
        match world.strikes("lost reply of the store", 15) {
            true => Err(StoreError::Remote("an injected timeout".into())),
            false => Ok(()),
        }
    }
}
