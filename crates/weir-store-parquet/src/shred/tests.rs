use fastrand::Rng;

use super::layout::MAX_PATHS;
use super::shredder::Shredder;
use super::*;
use crate::check_shredding;

const KEYS: [&str; 9] = ["a", r"\u0061", "b", "$set", "", "é", r#"q\"\\"#, "a.b", r"x\/y"];
const SCALARS: [&str; 12] = [
    "0",
    "1",
    "1.0",
    "1e400",
    "-0",
    "null",
    "true",
    r#""""#,
    r#""\u00e9\n""#,
    r#""\"\":1""#,
    "[]",
    r#"[ {"a" : 1} ]"#,
];

fn object(random: &mut Rng, depth: u32) -> String {
    let space = |random: &mut Rng| *random.choice(&["", "", "", " ", "\n\t"]).unwrap();
    let members = (0..random.usize(..5)).map(|_| {
        let key = if random.u8(..6) == 0 {
            random.u16(..).to_string()
        } else {
            random.choice(KEYS).unwrap().into()
        };
        let is_object = depth < 6 && random.u8(..10) < if key == "$set" { 8 } else { 1 };
        let value = if is_object {
            object(random, depth + 1)
        } else {
            random.choice(SCALARS).unwrap().into()
        };
        let [a, b, c, d] = [(); 4].map(|()| space(random));
        format!(r#"{a}"{key}"{b}:{c}{value}{d}"#)
    });
    format!("{{{}{}}}", Vec::from_iter(members).join(","), space(random))
}

#[test]
fn any_object_reads_back_byte_for_byte_and_every_path_reads_as_from_the_text() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut texts = Vec::from_iter((0..random.usize(1..40)).map(|_| object(&mut random, 0)));
        // Rows that nearly fit the template of the row before.
        for (old, new) in [("1", "22"), (":", ": "), ("true", "{}"), ("}", "} ")] {
            let at = random.usize(..texts.len());
            let changed = texts[at].replacen(old, new, 1);
            if serde_json::from_str::<serde::de::IgnoredAny>(&changed).is_ok() {
                texts.insert(at, changed);
            }
        }
        texts.extend(["7", " {} ", "[{}]"].map(String::from).into_iter().filter(|_| seed % 4 == 0));
        check_shredding(&Vec::from_iter(texts.iter().map(String::as_str)));
    }
}

#[test]
fn rows_read_back_across_pages_and_the_frames_of_a_dictionary() {
    let text = |n: usize| match n % 3 {
        0 => format!(r#"{{"short":{}}}"#, n / 6),
        _ => format!(r#"{{"long":"a token of 16 bytes or more: {}"}}"#, n / 4),
    };
    let texts = Vec::from_iter((0..36_000).map(text));
    assert!(layout_of(&texts).columns.iter().all(|it| it.repeats));
    check_shredding(&Vec::from_iter(texts.iter().map(String::as_str)));
}

fn layout_of(texts: &[String]) -> Layout {
    let mut sample = Sample::new();
    texts.iter().for_each(|it| sample.add(it));
    sample.layout()
}

#[test]
fn frequent_paths_get_columns_and_made_up_keys_stay_in_the_rest() {
    let text =
        |n| format!(r#"{{"plan": "pro", "x{n}": [1], "$set": {{"seats": {n}, "y{n}": true}}}}"#);
    let texts = Vec::from_iter((0..5_000).map(text));
    let layout = layout_of(&texts);
    let columns = Vec::from_iter(layout.columns.iter().map(|it| (it.path.join("."), it.repeats)));
    assert_eq!(columns, [("$set.seats".into(), false), ("plan".into(), true)]);
    let mut shredder = Shredder::new(&layout);
    assert!(shredder.cut(&texts[7]));
    let tokens = shredder.tokens.iter().map(|it| &texts[7][it.1.clone()]);
    let row = Vec::from_iter([&*shredder.template, &shredder.rest].into_iter().chain(tokens));
    let template = r#"{"plan": 0, "":1, "$set": {"seats": 0, "":1}}"#;
    assert_eq!(row, [template, r#"{"x7": [1],"$set":{"y7": true}}"#, r#""pro""#, "7"]);
}

#[test]
fn the_number_of_columns_is_bounded() {
    let wide =
        format!("{{{}}}", Vec::from_iter((0..1_000).map(|n| format!(r#""k{n}":1"#))).join(","));
    assert_eq!(layout_of(&[wide.clone(), wide]).columns.len(), MAX_PATHS);
}
