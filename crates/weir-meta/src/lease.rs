//! Leases, and the fence that they put on a task's writes.

tokio::task_local! {
    static CURRENT: Option<Lease>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub name: &'static str,
    /// The fencing token.
    pub token: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("the write was refused, because another node has taken over this node's lease")]
pub struct Fenced;

impl Lease {
    /// Runs `work` with all its metadata writes fenced by `lease`. The lease goes with the task
    /// and is no argument, so that no write can forget it.
    pub async fn fence<T>(lease: Option<Self>, work: impl Future<Output = T>) -> T {
        CURRENT.scope(lease, work).await
    }

    /// The lease that the calling task runs under.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|lease| *lease).unwrap_or(None)
    }
}
