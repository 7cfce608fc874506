//! Asking Linux for long time slices. From 6.12 on, a thread with a shorter one then tends to get
//! the CPU when it wakes, and not at the next tick. Nobody's share of the CPU changes.

use std::io;

use rustix::process::getpriority_process;

/// The most that the kernel gives.
const SLICE_NANOS: u64 = 100_000_000;

/// For this thread, and those that it starts.
pub fn lengthen() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads `size` bytes of `attributes`, which outlives the call.
    #[expect(unsafe_code)]
    let result = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    let error = io::Error::last_os_error();
    // A sandbox may lack or forbid the call, and a query can do without.
    let is_withheld = matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM));
    if result == 0 || is_withheld { Ok(()) } else { Err(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_priority_stays() {
        let lowered = rustix::process::nice(10).unwrap();
        lengthen().unwrap();
        assert_eq!(getpriority_process(None).unwrap(), lowered);
    }
}
