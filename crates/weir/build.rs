fn main() {
    // The tests start the program thousands of times, and relocating a debug build is half of each start.
    let is_set = |name, value: &str| std::env::var(name).is_ok_and(|it| it == value);
    if is_set("PROFILE", "debug") && is_set("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
