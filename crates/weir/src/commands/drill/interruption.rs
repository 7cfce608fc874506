//! Turns Ctrl-C and SIGTERM into errors, so that an interrupted drill still cleans up.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

static HAS_COME: AtomicBool = AtomicBool::new(false);

pub fn listen() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen_for = |kind| runtime.block_on(async { signal(kind) });
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut terminate = listen_for(SignalKind::terminate())?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} }
        });
        HAS_COME.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!HAS_COME.load(Ordering::Relaxed), "the drill was interrupted");
    Ok(())
}
