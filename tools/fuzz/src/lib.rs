//! Fuzz targets. Each takes any bytes, and panics if an invariant is broken. `inputs/` holds the
//! seed corpus and the fuzzer's past finds. Internal to Weir, with no stable API.

mod harness;
mod import;
mod properties;
mod request;
mod segment;

/// A fuzz target. It returns how many records the input produced.
pub type Target = fn(&[u8]) -> usize;

pub const TARGETS: [(&str, Target); 4] = [
    ("request", request::run),
    ("segment", segment::run),
    ("import", import::run),
    ("properties", properties::run),
];

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_kept_input_passes_and_so_do_seeded_changes_of_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for (name, target) in super::TARGETS {
            let dir = Path::new("inputs").join(name);
            for file in weir_fs::Fs::list(&weir_fs::OsFs, &dir).unwrap() {
                println!("{name}/{file}");
                let input = fs::read(dir.join(&file)).unwrap();
                assert!(target(&input) > 0 || file.starts_with("found-"), "it gets nowhere");
                for _ in 0..50 {
                    let mut changed = input.clone();
                    changed[random.usize(..input.len())] = random.u8(..);
                    target(&changed);
                }
            }
        }
    }
}
