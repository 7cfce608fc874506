//! SQL gives PostgreSQL's answer, or an error.

mod comparison;
mod differential;
mod queries;
mod samples;
mod sessions;
mod signatures;
mod ways_in;

use crate::harness::Weir;
use crate::readers::listening;

fn with_awkward_events() -> Weir {
    let (weir, events) = (
        listening().without_canaries().started(),
        Vec::from_iter(include_str!("events.ndjson").lines()),
    );
    weir.send(&events);
    assert_eq!(weir.accounts(), [events.len() as i64, 0, 0, 0]);
    weir
}
