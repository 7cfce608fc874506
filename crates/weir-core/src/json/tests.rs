use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::value::RawValue;

use super::*;
use crate::Warnings;

fn scan(bytes: &[u8]) -> Result<(Value<'_>, Flaws), SyntaxError> {
    let mut cursor = Cursor::new(bytes);
    let item = cursor.item(Cursor::value)?;
    cursor.end().map(|()| item)
}

#[test]
fn only_what_no_store_can_hold_is_repaired() {
    let cases: [(&[u8], &str, Warnings); 5] = [
        (
            br#"{"tap \ud83e":"\udd14\ud83e\udd14"}"#,
            "{\"tap \u{fffd}\":\"\u{fffd}\\ud83e\\udd14\"}",
            Warnings::LONE_SURROGATE,
        ),
        (
            br#"["\\ud83e", "\"NaN", NaN,-Infinity]"#,
            r#"["\\ud83e", "\"NaN", null,null]"#,
            Warnings::NON_FINITE_NUMBER,
        ),
        (b"\"caf\xe9\"", "\"caf\u{fffd}\"", Warnings::INVALID_UTF8),
        (br#"{"k":1e400, "k":-0.10}"#, r#"{"k":1e400, "k":-0.10}"#, Warnings::NONE),
        (br#""\u0000""#, r#""\u0000""#, Warnings::NONE),
    ];
    for (sent, stored, warnings) in cases {
        let (value, flaws) = scan(sent).unwrap();
        assert_eq!(flaws.repairable, warnings, "{stored}");
        assert_eq!(str::from_utf8(&repair(value)), Ok(stored));
    }
}

#[test]
fn nesting_past_the_limit_is_flagged_and_takes_no_stack() {
    let is_too_deep = |depth: usize| {
        let text = format!("{}\"]\"{}", "[".repeat(depth), "]".repeat(depth));
        scan(text.as_bytes()).unwrap().1.is_too_deep
    };
    assert!(!is_too_deep(MAX_DEPTH as usize));
    assert!(is_too_deep(MAX_DEPTH as usize + 1));
    assert!(is_too_deep(1_000_000));
}

#[test]
fn a_name_is_the_same_however_it_is_escaped() {
    let mut names = Vec::new();
    let (object, _) = scan(br#"{"\u0024set": 1, "$set": null}"#).unwrap();
    object.for_each_member(|key, _| names.push(key.name().to_vec()));
    assert_eq!(names, [b"$set"; 2]);
}

/// Texts made of JSON's own pieces, so that many are valid and the rest are nearly so.
fn nearly_json() -> impl Strategy<Value = String> {
    let pieces = prop::sample::select(vec![
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\"",
        "\"a\"",
        "\"k\":",
        "\"é long enough text\"",
        "\\",
        "\\n",
        "\\u00e9",
        "\\ud83e",
        "\\udd14",
        "\\u12",
        " ",
        "\n",
        "\0",
        "0",
        "12",
        "-",
        ".",
        "e",
        "+",
        "true",
        "null",
        "fals",
        "NaN",
        "Infinity",
    ]);
    prop::collection::vec(pieces, 0..7).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_scanner_agrees_with_serde_json(text in nearly_json(), wrap in 0..3_usize) {
        let text = [format!("[{text}]"), format!("{{\"k\":\"{text}\"}}"), text][wrap].clone();
        let is_json = |bytes: &[u8]| serde_json::from_slice::<&RawValue>(bytes).is_ok();
        match scan(text.as_bytes()) {
            Err(_) => prop_assert!(!is_json(text.as_bytes())),
            Ok((value, flaws)) => {
                let repaired = repair(value);
                prop_assert!(is_json(&repaired));
                prop_assert_eq!(flaws.repairable.is_empty(), repaired == value.raw());
                prop_assert_eq!(scan(&repaired).unwrap().1, Flaws::default());
            }
        }
    }

    #[test]
    fn a_string_reads_back_as_it_was_written(chars in prop::collection::vec(any::<char>(), 0..24)) {
        let text = String::from_iter(chars);
        let mut written = Vec::new();
        write_string(&mut written, &text);
        prop_assert_eq!(scan(&written).unwrap().0.text(), text);
    }
}
