//! What a job is, and how it declares when it runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

#[async_trait]
pub trait Job: Send + Sync + 'static {
    fn spec(&self) -> Spec;

    /// One run. It may be cancelled at any `await`, so it must be safe to repeat. If it can take
    /// longer than [`crate::HANG_AFTER`], it calls [`crate::heartbeat`] or [`crate::long_step`].
    async fn run(&self) -> Result<()>;

    /// Called in place of a run while the job needs the lease and another node has it.
    fn skip(&self) {}
}

#[derive(Clone)]
pub struct Spec {
    pub(crate) name: String,
    /// The pause between runs. `None` for a job whose one run lasts until the server stops.
    pub(crate) interval: Option<Duration>,
    pub(crate) needs_lease: bool,
    pub(crate) on_failure: OnFailure,
    pub(crate) rest_factor: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    Degrade,
    MarkUnknown,
    Log,
}

impl Spec {
    /// A job that runs at the start, and again `interval` after each run. If it keeps failing, it
    /// backs off and health degrades. `name` completes "Weir fails at …", as "closing windows" does.
    pub fn every(interval: Duration, name: impl Into<String>) -> Self {
        let (name, on_failure) = (name.into(), OnFailure::Degrade);
        Self { name, interval: Some(interval), needs_lease: false, on_failure, rest_factor: 0 }
    }

    /// A job that runs until the server stops, and puts its own errors into health.
    pub fn continuous(name: impl Into<String>) -> Self {
        Self { interval: None, ..Self::every(Duration::ZERO, name).logs_failures() }
    }

    /// Runs the job on only one node of a cluster: the one that holds the leader's lease.
    pub fn needs_lease(self) -> Self {
        Self { needs_lease: true, ..self }
    }

    /// Marks the job as a health check: health reads `unknown` unless the job keeps succeeding.
    pub fn checker(self) -> Self {
        Self { on_failure: OnFailure::MarkUnknown, ..self }
    }

    /// Only logs the job's errors. Use it when health shows their cause in another way.
    pub fn logs_failures(self) -> Self {
        Self { on_failure: OnFailure::Log, ..self }
    }

    /// Adds a pause of `factor` times each run's duration, which caps the job's share of the CPU.
    pub fn rests(self, factor: u32) -> Self {
        Self { rest_factor: factor, ..self }
    }

    /// Builds a job with this spec that calls `run` on `state`.
    pub fn runs<T, F>(self, state: &Arc<T>, run: fn(Arc<T>) -> F) -> Box<dyn Job>
    where
        T: Send + Sync + ?Sized + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Box::new(Call { spec: self, state: state.clone(), run })
    }
}

struct Call<T: ?Sized, F> {
    spec: Spec,
    state: Arc<T>,
    run: fn(Arc<T>) -> F,
}

#[async_trait]
impl<T, F> Job for Call<T, F>
where
    T: Send + Sync + ?Sized + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    fn spec(&self) -> Spec {
        self.spec.clone()
    }

    async fn run(&self) -> Result<()> {
        (self.run)(self.state.clone()).await
    }
}
