//! The jobs that need the lease, on each metadata store. weir-runtime tests the rest in virtual time.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::task::block_in_place;
use weir_meta::{Fenced, Lease, MetaStore};
use weir_runtime::{Spec, Supervisor, long_step};

use super::meta::Home;
use crate::harness::until;

/// The lease of the run that is under way.
type Running = Arc<Mutex<Option<Lease>>>;

struct Run(Running);

impl Drop for Run {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

/// A node whose one job needs the lease, and never ends by itself.
fn node(store: &Arc<dyn MetaStore>, name: &str) -> (Arc<Supervisor>, Running) {
    let supervisor = Supervisor::new(Duration::from_secs(60), &mut Registry::default());
    let (running, spec) =
        (Running::default(), Spec::every(Duration::ZERO, "leading").needs_lease());
    supervisor.stand_for_leader(store.clone(), name.into());
    supervisor.start(spec.runs(&running, |it| async move {
        *it.lock() = Lease::current();
        let _until_cancelled = (Run(it), long_step(Duration::MAX));
        pending().await
    }));
    (supervisor, running)
}

fn lease_of(running: &Running) -> Lease {
    block_in_place(|| until("the job runs", || *running.lock()))
}

async fn a_job_runs_on_the_holder_alone_and_moves_when_that_resigns(home: &Home) {
    let store = home.open();
    let (first, on_first) = node(&store, "first");
    let old = lease_of(&on_first);
    let (_second, on_second) = node(&store, "second");
    assert_eq!(store.acquire("leader", "third", Duration::ZERO).await.unwrap(), None);
    assert_eq!(*on_second.lock(), None);
    first.resign().await.unwrap();
    assert!(lease_of(&on_second).token > old.token);
    block_in_place(|| until("the first stops", || on_first.lock().is_none().then_some(())));
    assert!(first.faults().is_empty());
}

async fn a_run_whose_lease_is_taken_over_is_fenced_at_once_and_then_cancelled(home: &Home) {
    let store = home.open();
    let (_supervisor, running) = node(&store, "node");
    let lease = lease_of(&running);
    store.acquire("leader", "node", Duration::from_secs(600)).await.unwrap().unwrap();
    let write = Lease::fence(Some(lease), store.put("progress", "1", None)).await;
    assert!(write.unwrap_err().is::<Fenced>());
    block_in_place(|| until("it is cancelled", || running.lock().is_none().then_some(())));
}

on_every_meta_store!(
    a_job_runs_on_the_holder_alone_and_moves_when_that_resigns,
    a_run_whose_lease_is_taken_over_is_fenced_at_once_and_then_cancelled,
);
