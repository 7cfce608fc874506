//! Asks Linux for long time slices for queries. From Linux 6.12, a waking thread with a shorter
//! slice, such as the server's, tends to preempt a query at once. CPU shares do not change.

use std::io;

use rustix::process::getpriority_process;

/// The longest time slice that the kernel allows.
const SLICE_NANOS: u64 = 100_000_000;

/// Lengthens the time slice of this thread, and of the threads that it starts.
pub fn lengthen() -> io::Result<()> {
    use libc::{EACCES, EINVAL, ENOSYS, EPERM};
    match ask() {
        // Sandboxes, old kernels and real-time policies refuse the call. Queries work without it.
        Err(error) if matches!(error.raw_os_error(), Some(EACCES | EINVAL | ENOSYS | EPERM)) => {
            Ok(())
        }
        asked => asked,
    }
}

fn ask() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        // Keep the inherited scheduling policy, or a query could get a better one than the server.
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads `size` bytes of `attributes`, which outlives the call.
    #[expect(unsafe_code)]
    let result = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[expect(unsafe_code)]
    fn attributes() -> libc::sched_attr {
        let size = size_of::<libc::sched_attr>();
        // SAFETY: `sched_attr` is all integers, and the kernel writes `size` bytes at most.
        unsafe {
            let mut attributes = std::mem::zeroed();
            assert_eq!(libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0), 0);
            attributes
        }
    }

    #[test]
    fn the_slice_grows_where_the_kernel_has_one_and_a_lowered_priority_stays() {
        let lowered = rustix::process::nice(10).unwrap();
        let slice = if attributes().sched_runtime == 0 { 0 } else { SLICE_NANOS };
        ask().unwrap();
        assert_eq!((attributes().sched_nice, attributes().sched_runtime), (lowered, slice));
    }
}
