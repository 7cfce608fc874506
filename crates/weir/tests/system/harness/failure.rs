//! Repeats why a test has failed after its servers' logs, since a CI may show only the last lines.

use std::cell::RefCell;
use std::panic;
use std::sync::Once;

thread_local! {
    static LATEST: RefCell<String> = RefCell::default();
}

pub(super) fn remember() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |cause| {
            LATEST.set(cause.to_string());
            print(cause);
        }));
    });
}

pub(super) fn repeat() {
    LATEST.with_borrow(|cause| eprintln!("The test {cause:.2000}"));
}
