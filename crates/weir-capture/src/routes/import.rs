//! A piece of an imported file. It comes through the admin listener, so it needs no key.

use std::cell::Cell;

use axum::body::Body;

use crate::admission::{Admission, Fault};
use crate::dialects::import::{AnyRow, Columns, Import, ImportReport, QuarantinedRow};
use crate::item::{Item, MAX_ITEMS};
use crate::projects::Grant;
use crate::{Admitted, Capture, MAX_PIECE_BYTES, Reason, Refusal, Settings};

impl Capture {
    /// Each line of the body is a number that tells identical rows apart, a space, and a row.
    pub async fn import(
        &self,
        project: &str,
        key_name: &str,
        columns: &Columns,
        body: Body,
    ) -> Result<ImportReport, Refusal> {
        let settings = Settings { max_body_bytes: MAX_PIECE_BYTES, ..self.settings.clone() };
        let body = self.budget.read(body, &settings).await?;
        let grant = self.directory.load().grant_to(project, key_name);
        let (admitted, report) = self.admit_rows(&grant, columns, body.bytes())?;
        drop(body);
        self.append(admitted).await.map(|()| report)
    }

    fn admit_rows(
        &self,
        grant: &Grant,
        columns: &Columns,
        lines: &[u8],
    ) -> Result<(Admitted, ImportReport), Refusal> {
        let now = self.clock.now();
        let mut admission =
            Admission::new(&self.settings, grant, "import", now, lines.len()).historical(true);
        let (dialect, mut report) =
            (Import { columns, copy: Cell::new(0) }, ImportReport::default());
        for (index, line) in lines.trim_ascii_end().split(|byte| *byte == b'\n').enumerate() {
            if index >= MAX_ITEMS {
                return Err(Reason::TooLarge.because(format!("a piece has over {MAX_ITEMS} rows")));
            }
            let (copy, row) = split_line(line)
                .ok_or_else(|| Reason::Malformed.because("a line does not begin with a number"))?;
            dialect.copy.set(copy);
            let outcome = parse_row(row)
                .inspect_err(|fault| admission.reject(row, fault))
                .and_then(|item| admission.admit(&dialect, &item));
            if let Err(Fault { detail, .. }) = outcome {
                report.quarantined.push(QuarantinedRow { index, detail });
            }
        }
        Ok((admission.finish(), report))
    }
}

/// Repair would store mangled text for good. A file can be converted and imported again.
pub(crate) fn parse_row(row: &[u8]) -> Result<Item<'_, AnyRow>, Fault> {
    if simdutf8::basic::from_utf8(row).is_err() {
        let detail = "it is not UTF-8; convert the file and import it again".into();
        return Err(Fault { reason: "invalid_utf8", detail });
    }
    Item::parse(row).map_err(Fault::invalid_json)
}

fn split_line(line: &[u8]) -> Option<(u64, &[u8])> {
    let (number, rest) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    Some((str::from_utf8(number).ok()?.parse().ok()?, &rest[1..]))
}
