//! Leases, and fencing: a task's metadata writes are refused once its lease is taken over.

tokio::task_local! {
    static CURRENT: Option<Lease>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub name: &'static str,
    pub token: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("the write was refused, because another node has taken over this node's lease")]
pub struct Fenced;

impl Lease {
    /// Runs `work` so that its metadata writes fail once `lease` is taken over. The lease is
    /// task-local rather than an argument, so that no write can omit it.
    pub async fn fence<T>(lease: Option<Self>, work: impl Future<Output = T>) -> T {
        CURRENT.scope(lease, work).await
    }

    /// The lease that the calling task runs under.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|lease| *lease).unwrap_or(None)
    }
}
