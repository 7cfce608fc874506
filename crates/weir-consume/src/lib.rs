//! The bookkeeping that a consumer of a partitioned log must get right.
//!
//! A commit is one number per partition that claims "everything below this is done".
//! [`Ledgers`] keeps that claim true while records finish in any order. The rest is optional:
//!
//! | Type | Job |
//! | --- | --- |
//! | [`Batcher`] | Bounds what is held by count, bytes and time |
//! | [`Dispatcher`] | Spreads work over workers, in order within each key |
//! | [`Breaker`] | Pauses work on a dependency that is down |
//! | [`Scaler`] | Turns lasting pressure into a number of workers |
//!
//! All are plain state machines: they do no I/O and read no clock. `examples/kafka.rs` is a
//! whole consumer on `rdkafka`.
//!
//! ```
//! use weir_consume::{Ledgers, Poll, Positioned};
//!
//! struct Message(u64);
//!
//! impl Positioned for Message {
//!     fn partition(&self) -> u32 { 0 }
//!     fn offset(&self) -> u64 { self.0 }
//! }
//!
//! let mut ledgers = Ledgers::default();
//! ledgers.assign(0);
//! let mut polled = ledgers.charge(Poll::new(vec![Message(7), Message(8)]))?;
//!
//! let (_, second) = polled.pop().unwrap();
//! ledgers.settle(second);
//! assert!(ledgers.take_commit()?.is_empty(), "offset 7 is still in flight");
//!
//! let (_, first) = polled.pop().unwrap();
//! ledgers.settle(first);
//! assert_eq!(ledgers.take_commit()?[&0], 9);
//! # Ok::<(), weir_consume::LedgerError>(())
//! ```

#![warn(missing_docs)]

mod batcher;
mod breaker;
mod dispatcher;
mod ledgers;
mod ring;
mod scaler;
#[cfg(test)]
mod tests;
mod window;

pub use batcher::{BatchLimits, Batcher, Bound, Utilisation};
pub use breaker::Breaker;
pub use dispatcher::{DispatchLimits, Dispatcher, NoProgress, SubBatch};
pub use ledgers::{Charge, LedgerError, Ledgers, Poll, Positioned};
pub use scaler::Scaler;
