//! Reads files of ids to erase. A misread id would not be erased, so any ambiguity is an error.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use weir_api_types::MAX_ERASED_AT_ONCE;
use weir_core::erasure::Order;
use weir_core::json::{Cursor, Kind};
use weir_import::{Content, Header, NOT_UTF8, Opening, Record, Records, plain_name};

const HEADERS: [&str; 12] = [
    "id",
    "ids",
    "user",
    "users",
    "userid",
    "userids",
    "distinctids",
    "anonymousid",
    "customerid",
    "email",
    "emails",
    "emailaddress",
];

pub fn read(
    path: &Path,
    column: Option<&str>,
    encoding: Option<&'static Encoding>,
) -> Result<Vec<String>> {
    let (name, mut ids) = (column.unwrap_or("distinct_id"), Vec::new());
    let mut add = |line: u64, id: &[u8], is_cell: bool| {
        let id = str::from_utf8(id).ok().with_context(|| format!("line {line}: {NOT_UTF8}"))?;
        // Trim table cells only. Whitespace in a JSON string is part of the id, as at capture.
        let id = if is_cell { id.trim() } else { id };
        ids.extend((!id.trim().is_empty()).then(|| id.to_owned()));
        ensure!(
            ids.len() <= MAX_ERASED_AT_ONCE,
            "one command takes at most {MAX_ERASED_AT_ONCE} ids"
        );
        Ok(())
    };
    Opening { encoding, progress: ProgressBar::hidden() }.open(path, &mut |_, content| match content {
        Content::Json(mut rows) => {
            while let Some((line, row)) = rows.read()? {
                let mut id = None;
                Cursor::new(&row).value().with_context(|| format!("line {line}"))?.for_each_member(|key, value| {
                    let is_id = plain_name(&String::from_utf8_lossy(&key.name())) == plain_name(name);
                    id = id.or(Some(value).filter(|it| is_id && matches!(it.kind(), Kind::String | Kind::Number)));
                });
                let id = id.with_context(|| format!("line {line} has no `{name}` (--column)"))?;
                // A numeric id like `7.0` is ambiguous: capture stores "7.0", a table import "7".
                let (text, whole) = (id.text(), id.as_key());
                ensure!(text == whole, "line {line}: the id {text} may be {whole:?} or {text:?}. Write it as a string");
                add(line, text.as_bytes(), false)?;
            }
            Ok(())
        }
        Content::Delimited(text, head) => {
            let Some(header) = Header::find(head, &[name])? else { return Ok(()) };
            if header.key_at.is_none() && (column.is_some() || header.width() > 1 || header.names[0].starts_with('[')) {
                bail!(
                    "it has no column `{name}`, nor one bare id on each line. Name the column with --column; line {} has: {:.300}",
                    header.line,
                    header.names.join(", ")
                );
            }
            let first = &header.names[0];
            ensure!(
                header.key_at.is_some() || !HEADERS.contains(&&*plain_name(first)),
                "line {}: {first:?} may be a header or an id. If it is a header, add --column {first:?}",
                header.line
            );
            let (at, after) = header.key_at.map_or((0, 0), |at| (at, header.line));
            let mut records = Records::new(text, header.delimiter);
            while let Some(Record { line, cells, flaw }) = records.read()? {
                let is_wider = cells.iter().skip(header.names.len()).any(|it| !it.trim_ascii().is_empty());
                match flaw.or(is_wider.then_some("it has more cells than the first. Put an id with commas in quotes")) {
                    _ if line <= after => {}
                    Some(flaw) => bail!("line {line}: {flaw}"),
                    None => add(line, cells.get(at).map_or(&[], Vec::as_slice), true)?,
                }
            }
            Ok(())
        }
    })?;
    ensure!(!ids.is_empty(), "{} has no ids", path.display());
    Ok(ids)
}

pub fn read_list(path: &Path) -> Result<Vec<Order>> {
    const NO_LIST: &str =
        "it is not what `weir person erasures` prints. For a file of ids, use --file";
    let mut orders = Vec::new();
    Opening { encoding: None, progress: ProgressBar::hidden() }.open(path, &mut |_, content| {
        match content {
            Content::Json(mut rows) => {
                while let Some((line, row)) = rows.read()? {
                    let order = serde_json::from_slice(&row);
                    orders.push(order.with_context(|| format!("line {line}: {NO_LIST}"))?);
                }
                Ok(())
            }
            Content::Delimited(_, head) if head.trim_ascii().is_empty() => Ok(()),
            Content::Delimited(..) => bail!(NO_LIST),
        }
    })?;
    Ok(orders)
}
