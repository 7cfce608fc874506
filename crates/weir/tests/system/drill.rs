use std::fs;

use crate::harness::*;

#[test]
fn the_drill_passes_ignores_the_environment_and_leaves_nothing_behind() {
    let weir = Weir::new();
    let mut drill = weir.command(&["drill"]);
    let output = drill.env("TMPDIR", weir.home.path()).env("WEIR_ROLE", "none").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("5 of 5"), "{text}");
    assert_eq!(fs::read_dir(weir.home.path()).unwrap().count(), 0);
}
