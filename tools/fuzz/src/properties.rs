//! Each line of the input that is valid JSON is one event's properties, which are shredded.

use weir_core::json::{Cursor, Flaws};

pub fn run(input: &[u8]) -> usize {
    let is_valid = |text: &&str| {
        let mut cursor = Cursor::new(text.as_bytes());
        cursor.item(Cursor::value).is_ok_and(|(_, flaws)| flaws == Flaws::default())
            && cursor.end().is_ok()
    };
    let lines = input.split(|byte| *byte == b'\n').filter_map(|it| str::from_utf8(it).ok());
    let texts = Vec::from_iter(lines.filter(is_valid));
    if !texts.is_empty() {
        weir_store_parquet::check_shredding(&texts);
    }
    texts.len()
}
