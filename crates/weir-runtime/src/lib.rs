//! Background work: [`Job`]s, and the [`Supervisor`] that runs them. Internal to Weir, with no
//! stable API.
//!
//! Invariants:
//! - No job ends unseen. One that panics, hangs or ends unasked is restarted, and is a [`Fault`].
//! - Two runs of one job never overlap in a process.
//! - A job that needs the lease runs only while this node holds it, and is cancelled otherwise.

mod health;
mod heartbeat;
mod job;
mod leader;
mod memory;
mod supervisor;
#[cfg(test)]
mod tests;
mod thread;

pub use self::health::Fault;
pub use self::heartbeat::{HANG_AFTER, LongStep, heartbeat, long_step};
pub use self::job::{Job, Spec};
pub use self::memory::return_free_memory;
pub use self::supervisor::{JobHandle, Supervisor, spawn};
