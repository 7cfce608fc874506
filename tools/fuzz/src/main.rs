//! libFuzzer on the target that `WEIR_FUZZ` names. `scripts/prove fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<weir_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("WEIR_FUZZ").unwrap_or_default();
    let found = weir_fuzz::TARGETS.into_iter().find(|it| it.0 == name);
    found.expect("WEIR_FUZZ names a directory in tools/fuzz/inputs").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
