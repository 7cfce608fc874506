//! The supervisor, in virtual time.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use prometheus_client::registry::Registry;
use tokio::time::sleep;

use crate::{Spec, Supervisor, heartbeat, long_step};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    supervisor: Arc<Supervisor>,
    runs: Arc<AtomicU32>,
}

/// Counts a run, and tells whether it is the first.
fn is_first(runs: &AtomicU32) -> bool {
    runs.fetch_add(1, Ordering::Relaxed) == 0
}

impl Rig {
    fn new<F: Future<Output = Result<()>> + Send + 'static>(
        spec: Spec,
        run: fn(Arc<AtomicU32>) -> F,
    ) -> Self {
        let (supervisor, runs) =
            (Supervisor::new(60 * SECOND, &mut Registry::default()), Arc::default());
        supervisor.start(spec.runs(&runs, run));
        Self { supervisor, runs }
    }

    /// The messages of the faults and the number of runs, after so many more seconds.
    async fn after(&self, seconds: u32) -> (String, u32) {
        sleep(seconds * SECOND + SECOND / 100).await;
        let faults = self.supervisor.faults().into_iter().map(|it| it.message);
        (faults.collect(), self.runs.load(Ordering::Relaxed))
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_panics_is_restarted_and_shows_for_a_window() {
    let rig = Rig::new(Spec::every(SECOND, "a"), |runs| async move {
        assert!(!is_first(&runs), "a planted panic");
        Ok(())
    });
    assert!(matches!(rig.after(5).await, (fault, 2..) if fault.contains("panicked")));
    assert_eq!(rig.after(60).await.0, "");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_hangs_is_cancelled_and_restarted() {
    let rig = Rig::new(Spec::every(SECOND, "a").logs_failures(), |runs| async move {
        if is_first(&runs) { pending().await } else { Ok(()) }
    });
    assert_eq!(rig.after(19).await, (String::new(), 1));
    assert!(matches!(rig.after(5).await, (fault, 2..) if fault.contains("hung")));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_busy_does_not_hang_and_one_that_is_only_slow_finishes_in_the_end() {
    let busy = Rig::new(Spec::every(3_600 * SECOND, "busy"), |runs| async move {
        for _ in 0..3 {
            sleep(15 * SECOND).await;
            heartbeat();
        }
        let _step = long_step(100 * SECOND);
        sleep(100 * SECOND).await;
        is_first(&runs);
        Ok(())
    });
    let slow = Rig::new(Spec::every(3_600 * SECOND, "slow"), |runs| async move {
        sleep(50 * SECOND).await;
        is_first(&runs);
        Ok(())
    });
    assert_eq!(busy.after(146).await, (String::new(), 1));
    assert_eq!(slow.after(100).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_continuous_job_may_end_only_when_the_server_stops() {
    let rig = Rig::new(Spec::continuous("a"), |runs| async move {
        is_first(&runs);
        Ok(())
    });
    assert!(matches!(rig.after(3).await, (fault, 2) if fault.contains("it ended")));
    rig.supervisor.stopping.cancel();
    rig.supervisor.join("a").await;
    assert_eq!(rig.after(60).await.1, 3);
}

#[tokio::test(start_paused = true)]
async fn only_a_run_of_failures_is_a_fault_and_it_backs_off() {
    let rig = Rig::new(Spec::every(SECOND / 10, "closing"), |runs| async move {
        is_first(&runs);
        bail!("down")
    });
    assert_eq!(rig.after(9).await, (String::new(), 4));
    assert_eq!(
        rig.after(3).await,
        ("Weir fails at closing (down). No event is lost by that.".into(), 5)
    );
}

#[tokio::test(start_paused = true)]
async fn a_checker_that_stops_succeeding_is_named_as_one() {
    let rig = Rig::new(Spec::every(10 * SECOND, "audit").checker(), |runs| async move {
        if is_first(&runs) { Ok(()) } else { bail!("down") }
    });
    assert_eq!(rig.after(89).await.0, "");
    assert!(rig.after(1).await.0.contains("`audit` has not finished a round for 90 s (down)"));
    assert!(rig.supervisor.faults()[0].is_checker);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_job_is_restarted_even_during_a_shutdown_and_ends_with_its_handle() {
    let Rig { supervisor, .. } = Rig::new(Spec::every(SECOND, "idle"), |_| async { Ok(()) });
    let rig = Rig { supervisor, runs: Arc::default() };
    rig.supervisor.adopt_spawned_jobs();
    rig.supervisor.stopping.cancel();
    let handle = crate::spawn(Spec::continuous("a").runs(&rig.runs, |runs| async move {
        assert!(!is_first(&runs), "a planted panic");
        pending().await
    }));
    assert!(matches!(rig.after(5).await, (fault, 2) if fault.contains("panicked")));
    assert!(matches!(rig.after(25).await, (fault, 3) if fault.contains("hung")));
    drop(handle);
    assert_eq!(rig.after(600).await, (String::new(), 3));
    crate::spawn(Spec::continuous("b").runs(&rig.runs, |_| async { Ok(()) })).join().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_job_on_a_thread_is_restarted_after_a_panic_and_after_a_hang() {
    let Rig { supervisor, .. } = Rig::new(Spec::every(SECOND, "idle"), |_| async { Ok(()) });
    let rig = Rig { supervisor, runs: Arc::default() };
    let job = Spec::continuous("a").runs_on_thread("a".into(), &rig.runs, |runs| async move {
        assert!(!is_first(&runs), "a planted panic");
        pending().await
    });
    rig.supervisor.start(job);
    let mut faults = String::new();
    while rig.runs.load(Ordering::Relaxed) < 3 {
        // The thread runs in real time.
        std::thread::sleep(SECOND / 100);
        faults += &rig.after(1).await.0;
    }
    assert!(faults.contains("panicked") && faults.contains("hung"), "{faults}");
}
