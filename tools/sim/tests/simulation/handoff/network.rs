//! Messages that are late, lost, or held while their node is frozen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use weir_identity::Error;

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Etcd,
    Broker,
    Database,
    Peers,
}

#[derive(Default)]
pub struct Link {
    pub is_going: bool,
    is_dead: bool,
    pub frozen_until: Duration,
    pub cut_until: BTreeMap<Service, Duration>,
}

impl Link {
    pub fn kill(&mut self) {
        (self.is_going, self.is_dead) = (true, true);
    }
}

/// One node's connection to one service.
#[derive(Clone)]
pub struct Wire {
    pub cluster: Arc<Cluster>,
    pub node: usize,
    pub service: Service,
}

impl Wire {
    /// Sends a request that runs `act` on arrival, even if the sender has timed out by then.
    pub async fn ask<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let cluster = self.cluster.clone();
        self.exchange(async move { act(&cluster) }).await
    }

    pub async fn exchange<T: Send + 'static>(
        &self,
        act: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        if self.cluster.links.lock()[self.node].is_dead {
            return std::future::pending().await;
        }
        let wire = self.clone();
        let exchange = tokio::spawn(async move {
            wire.carry().await;
            let answer = act.await;
            wire.carry().await;
            answer
        });
        let seconds = if self.service == Service::Etcd { 2 } else { 6 };
        match timeout(Duration::from_secs(seconds), exchange).await {
            Ok(answer) => Ok(answer.expect("the service works")),
            Err(_) => Err(Error::Unavailable(format!("{:?} gives no answer", self.service))),
        }
    }

    /// Waits for one message to cross the network. Never returns if the message is lost.
    pub async fn carry(&self) {
        let Cluster { world, links, .. } = &*self.cluster;
        let frozen_until = links.lock()[self.node].frozen_until;
        sleep(frozen_until.saturating_sub(world.age())).await;
        let is_cut = {
            let link = &links.lock()[self.node];
            link.is_dead || link.cut_until.get(&self.service).is_some_and(|it| world.age() < *it)
        };
        if is_cut || world.strikes("lost message", 600) {
            std::future::pending().await
        }
        match world.strikes("long delay", 150) {
            true => sleep(world.millis(50..=2_500)).await,
            false => sleep(world.millis(0..=8)).await,
        }
    }
}
