//! Routing each call to the current owner of its partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::remote::Peer;
use crate::rules::{Call, Reply};
use crate::{Error, Owner, Owners};

/// The most calls in a request. Kept small, because an owner locks all their entities at once.
const MAX_REQUEST_CALLS: usize = 512;
const MAX_REQUEST_BYTES: usize = 2 << 20;
/// How long a call is held or retried before it fails. A handoff takes less time.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub enum Route {
    Local,
    Remote(Peer),
    /// The partition is being handed over, and calls wait.
    Stashed,
    Nobody,
}

pub struct Router {
    owner: Arc<Owner>,
    routes: Mutex<Vec<Route>>,
    /// Signals new routes. Not a `watch`, whose random wake order makes simulations unrepeatable.
    rerouted: Notify,
    retries: Counter,
}

impl Router {
    pub fn new(owner: Arc<Owner>, route: Route, registry: &mut Registry) -> Self {
        let routes = Mutex::new(vec![route; owner.partitions() as usize]);
        let retries = Counter::default();
        registry.register("retries", "Requests that were stashed or tried again", retries.clone());
        Self { owner, routes, rerouted: Notify::new(), retries }
    }

    pub(crate) fn set_routes(&self, routes: Vec<Route>) {
        *self.routes.lock() = routes;
        self.rerouted.notify_waiters();
    }

    async fn send_in_order(&self, partition: u32, calls: Vec<Call>) -> Result<Vec<Reply>, Error> {
        let (mut calls, mut replies) = (calls.into_iter().peekable(), Vec::new());
        while calls.peek().is_some() {
            let (mut request, mut bytes) = (Vec::new(), 0);
            while request.len() < MAX_REQUEST_CALLS
                && let Some(call) = calls.next_if(|_| bytes < MAX_REQUEST_BYTES)
            {
                bytes += call.1.size_bytes();
                request.push(call);
            }
            replies.extend(self.send(partition, Arc::new(request)).await?);
            // Tell the supervisor that the job is alive: erasures and rebuilds make many calls.
            weir_runtime::heartbeat();
        }
        Ok(replies)
    }

    async fn send(&self, partition: u32, calls: Arc<Vec<Call>>) -> Result<Vec<Reply>, Error> {
        let (current, started) =
            (|| self.routes.lock()[partition as usize].clone(), Instant::now());
        loop {
            let route = current();
            // A frozen owner never answers, so stop waiting once it has been replaced.
            let replaced = async {
                loop {
                    let (rerouted, now) = (self.rerouted.notified(), current());
                    if now != route && now != Route::Stashed {
                        break;
                    }
                    rerouted.await;
                }
            };
            let result = match &route {
                Route::Local => self.owner.call(partition, calls.clone()).await,
                Route::Remote(peer) => tokio::select! {
                    biased;
                    result = peer.call(partition, &calls) => result,
                    () = replaced => Err(Error::NotOwner(partition)),
                },
                Route::Stashed | Route::Nobody => Err(Error::NotOwner(partition)),
            };
            match result {
                Err(Error::WrongPartition { .. }) | Ok(_) => return result,
                Err(_) if started.elapsed() >= RETRY_TIMEOUT => return result,
                Err(_) => self.retries.inc(),
            };
            sleep(Duration::from_millis(10) + started.elapsed() / 8).await;
        }
    }
}

#[async_trait]
impl Owners for Router {
    async fn call(&self, calls: Vec<Call>) -> Result<Vec<Reply>, Error> {
        let partitions = self.owner.partitions();
        let order = Vec::from_iter(calls.iter().map(|(key, _)| key.partition(partitions)));
        let mut shares = BTreeMap::<u32, Vec<Call>>::new();
        order.iter().zip(calls).for_each(|(id, call)| shares.entry(*id).or_default().push(call));
        let sent = shares.into_iter().map(async |(partition, calls)| {
            Ok::<_, Error>((partition, self.send_in_order(partition, calls).await?.into_iter()))
        });
        let mut replies = BTreeMap::from_iter(try_join_all(Vec::from_iter(sent)).await?);
        let replies = order.iter().map(|partition| replies.get_mut(partition)?.next());
        replies.collect::<Option<_>>().ok_or(Error::Unavailable("an owner left out a reply".into()))
    }
}
