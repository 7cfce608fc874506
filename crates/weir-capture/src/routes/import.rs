//! Imports one piece (a batch of rows) of a file. It comes by the admin listener, with no key.

use std::io::Write;
use std::net::Ipv4Addr;

use axum::body::Body;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::admission::Admission;
use crate::dialects::Sender;
use crate::dialects::import::{Import, SegmentExport, SignIns};
use crate::dialects::segment::Segment;
use crate::directory::Grant;
use crate::draft::Fault;
use crate::item::MAX_ITEMS;
use crate::request::Request;
use crate::{Admitted, Capture, Columns, Reason, Refusal, Settings, Source};

/// The most that one request of an import may hold.
pub const MAX_PIECE_BYTES: usize = 64 << 20;
/// The embedded store's index bytes for each event, used in a dry run's size estimate.
const INDEX_BYTES: u64 = 36;

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    /// The import's name, shared by all its pieces. Its events have this name as their `key_name`.
    pub run: String,
    pub file: String,
    pub columns: Columns,
    pub is_dry_run: bool,
}

/// One line of a piece's body.
pub struct ImportRow<'a> {
    /// The event's id, unless the row has its own.
    pub uuid: Uuid,
    pub line: u64,
    /// Whether an earlier import already quarantined the row, so that it is not quarantined twice.
    pub is_quarantined: bool,
    /// Why the file's reader rejects the row, or empty. It must contain no tab.
    pub flaw: &'a str,
    pub text: &'a [u8],
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ImportReport {
    /// A message for each rejected row, which begins with the file and the line.
    pub rejections: Vec<String>,
    /// Estimated bytes in the log. Like `store_bytes`, it is set only in a dry run.
    pub log_bytes: u64,
    pub store_bytes: u64,
}

impl<'a> ImportRow<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { uuid, line, is_quarantined, flaw, text } = self;
        write!(out, "{}\t{line}\t{}\t{flaw}\t", uuid.simple(), u8::from(*is_quarantined))
            .expect("a Vec accepts every write");
        out.extend_from_slice(text);
        out.push(b'\n');
    }

    fn read(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(5, |byte| *byte == b'\t');
        let mut next = || str::from_utf8(fields.next()?).ok();
        Some(Self {
            uuid: next()?.parse().ok()?,
            line: next()?.parse().ok()?,
            is_quarantined: next()? == "1",
            flaw: next()?,
            text: fields.next()?,
        })
    }
}

impl Capture {
    /// Imports one piece. The caller must merge each returned pair of distinct ids into one person.
    pub async fn import(
        &self,
        project: &str,
        piece: &Piece,
        body: Body,
    ) -> Result<(ImportReport, SignIns), Refusal> {
        // Double the limit for Weir's own exports: a stored event is larger than what was sent.
        let max_event_bytes =
            self.settings.max_event_bytes << u8::from(piece.columns.source == Source::Weir);
        let settings =
            Settings { max_body_bytes: MAX_PIECE_BYTES, max_event_bytes, ..self.settings.clone() };
        let body = self.budget.read(body, &settings).await?;
        let grant = self.directory.load().grant_to(project, &piece.run);
        // Parse outside the async runtime, or live requests would wait behind this import.
        let (admitted, mut report, sign_ins) = tokio::task::block_in_place(|| {
            self.admit_rows(&settings, &grant, piece, body.bytes())
        })?;
        drop(body);
        if !piece.is_dry_run {
            return self.append(admitted).await.map(|()| (report, sign_ins));
        }
        let (log_bytes, bytes) = admitted.records.compressed_size_and_bytes();
        let compressed = zstd::bulk::compress(bytes, 1)
            .map_err(|it| Reason::Malformed.because(it.to_string()))?;
        report.log_bytes = log_bytes as u64;
        report.store_bytes = compressed.len() as u64 + INDEX_BYTES * admitted.records.count();
        Ok((report, SignIns::new()))
    }

    fn admit_rows(
        &self,
        settings: &Settings,
        grant: &Grant,
        piece: &Piece,
        lines: &[u8],
    ) -> Result<(Admitted, ImportReport, SignIns), Refusal> {
        let now = self.clock.now();
        let mut admission = Admission::new(settings, grant, "import", now, lines.len(), true);
        let (import, mut report) =
            (Import::new(&piece.columns, Uuid::nil()), ImportReport::default());
        let sender = Sender::new(now, Ipv4Addr::UNSPECIFIED.into(), false);

        for (index, line) in
            lines.split(|byte| *byte == b'\n').filter(|it| !it.is_empty()).enumerate()
        {
            if index >= MAX_ITEMS {
                return Err(Reason::TooLarge.because(format!("a piece has over {MAX_ITEMS} rows")));
            }
            let row = ImportRow::read(line)
                .ok_or_else(|| Reason::Malformed.because("a line is no row of an import"))?;
            import.uuid.set(row.uuid);
            let outcome = match row.flaw {
                "" => admit_row(&mut admission, &import, &sender, row.text),
                flaw => Err(Fault::new("malformed_row", flaw)),
            };
            if let Err(mut fault) = outcome {
                fault.detail = format!("{}:{}: {}", piece.file, row.line, fault.detail);
                if !row.is_quarantined {
                    let import = Some((piece.columns.clone(), row.uuid));
                    let request = Request { import, ..Request::default() };
                    admission.reject(row.text, &[], request, &fault);
                }
                report.rejections.push(fault.detail);
            }
        }
        Ok((admission.admitted, report, import.sign_ins.take()))
    }
}

pub(crate) fn admit_row(
    admission: &mut Admission,
    import: &Import,
    sender: &Sender,
    row: &[u8],
) -> Result<(), Fault> {
    // Reject invalid UTF-8: repairing it would store mangled text, and the file can be re-imported.
    if simdutf8::basic::from_utf8(row).is_err() {
        let detail = "it is not UTF-8. Name the file's encoding with --encoding";
        return Err(Fault::new("invalid_utf8", detail));
    }
    match import.columns.source {
        Source::Segment => {
            admission.try_admit_text(&SegmentExport { calls: Segment::plain(sender), import }, row)
        }
        _ => admission.try_admit_text(import, row),
    }
}
