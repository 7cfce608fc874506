//! One node: the real parts, put together as the server does it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prometheus_client::registry::Registry;
use weir_core::{Clock, Timestamp};
use weir_identity::cluster::{MemberOptions, Membership, Rank};
use weir_identity::remote::{self, Network};
use weir_identity::{Error, Feeds, Owner, OwnerOptions, Route, Router};
use weir_runtime::Supervisor;

use super::Cluster;
use super::network::{Service, Wire};
use crate::world::World;

pub struct Node {
    pub number: usize,
    pub owner: Arc<Owner>,
    pub router: Arc<Router>,
    pub membership: Arc<Membership>,
}

struct FastClock(Arc<World>, Duration);

impl Clock for FastClock {
    fn now(&self) -> Timestamp {
        self.0.now().plus(self.1)
    }
}

impl Node {
    pub fn start(cluster: &Arc<Cluster>, number: usize) -> Arc<Self> {
        let (world, registry) = (&cluster.world, &mut Registry::default());
        let to = |service| Wire { cluster: cluster.clone(), node: number, service };
        let (changelog, follower) =
            (Arc::new(to(Service::Broker)), Arc::new(to(Service::Database)));
        let clock = Arc::new(FastClock(world.clone(), world.millis(0..=60_000)));
        let options = OwnerOptions {
            cache_bytes: world.one_of([1_000, 1 << 20]),
            max_unflushed_bytes: world.one_of([300, 1 << 20]),
            recovery_readers: 2,
        };
        let owner = Owner::new(changelog.clone(), follower.clone(), clock, options, registry);
        let sinks = vec![(follower as _, world.millis(0..=2_000))];
        let supervisor = Supervisor::new(Duration::ZERO, registry);
        Feeds::start(changelog, owner.clone(), sinks, &supervisor, registry);
        let router = Arc::new(Router::new(owner.clone(), Route::Nobody, registry));
        let options = MemberOptions {
            changelog_id: "simulated".into(),
            url: number.to_string(),
            token: String::new(),
            rank: if world.one_in(6) { Rank::Pipeline } else { Rank::Identity },
            lease: Duration::from_secs(2),
            reaches_kafka: Box::new(|| true),
        };
        let (etcd, peers) = (to(Service::Etcd), Arc::new(to(Service::Peers)));
        let membership =
            Membership::join(etcd, peers, options, owner.clone(), router.clone(), &supervisor);
        Arc::new(Self { number, owner, router, membership })
    }
}

#[async_trait]
impl Network for Wire {
    async fn post(&self, url: &str, _: &str, body: Vec<u8>) -> Result<Bytes, Error> {
        let far_end = Self { node: url.parse().unwrap(), ..self.clone() };
        let owner = self.cluster.nodes.lock()[far_end.node].owner.clone();
        self.exchange(async move {
            far_end.carry().await;
            let answer = remote::answer(&owner, &body).await.unwrap();
            far_end.carry().await;
            answer.into()
        })
        .await
    }
}
