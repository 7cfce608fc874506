//! Fuzzes import: the input is an uncompressed file, which is parsed and then sent to capture.

use indicatif::ProgressBar;
use serde::de::IgnoredAny;
use weir_capture::{ImportRow, Piece};
use weir_import::import::{Reading, Row, Rows};
use weir_import::{Content, Opening};

use crate::harness::{HARNESS, PROJECT};

pub fn run(input: &[u8]) -> usize {
    let (opening, mut count) = (Opening { encoding: None, progress: ProgressBar::hidden() }, 0);
    let result = opening.text("file", input, &mut |name, content| {
        let is_delimited = matches!(content, Content::Delimited(..));
        let Some((mut rows, layout)) = Rows::open(name, content, &Reading::default())? else {
            return Ok(());
        };
        let (run, file, columns) = ("import".into(), "file".into(), layout.columns);
        let piece = Piece { run, file, columns, is_dry_run: false };
        while let Some(row) = rows.read()? {
            if is_delimited && row.flaw.is_none() {
                serde_json::from_slice::<IgnoredAny>(&row.text).expect("Weir has written it");
            }
            send(&piece, &row);
            count += 1;
        }
        Ok(())
    });
    assert!(result.err().is_none_or(|it| !it.to_string().is_empty()), "a refusal names its cause");
    count
}

fn send(piece: &Piece, Row { line, text, flaw, .. }: &Row) {
    let (uuid, flaw, mut body) = (uuid::Uuid::max(), flaw.as_deref().unwrap_or(""), Vec::new());
    ImportRow { uuid, line: *line, is_quarantined: false, flaw, text }.write(&mut body);
    let result = HARNESS.runtime.block_on(HARNESS.capture.import(PROJECT, piece, body.into()));
    assert!(result.is_ok(), "one row has stopped the import");
    assert_eq!(HARNESS.take_count_of_records(), 1, "a row is stored or quarantined");
}
