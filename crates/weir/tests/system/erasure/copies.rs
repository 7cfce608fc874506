//! Looking for text in everything that Weir keeps, decoded by `docs/formats.md` and not by Weir.

use std::collections::BTreeSet;
use std::fs;

use arrow::array::Array;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use walkdir::WalkDir;

use crate::harness::Weir;
use crate::services::wait_for;

/// The directories of the data directory, and the tables of ClickHouse and PostgreSQL, that have it.
pub fn places_with(weir: &Weir, text: &str) -> BTreeSet<String> {
    let has = |bytes: &[u8]| bytes.windows(text.len()).any(|it| it == text.as_bytes());
    let mut places = BTreeSet::new();
    // A file may be deleted at any moment, and its successor be passed by. So twice.
    for entry in [(); 2].into_iter().flat_map(|()| WalkDir::new(weir.data(""))).flatten() {
        let Ok(bytes) = fs::read(entry.path()) else { continue };
        let decoded = match entry.path().extension().and_then(|it| it.to_str()) {
            Some("log") => segment(&bytes),
            Some("parquet") => part(bytes.clone()),
            _ => Vec::new(),
        };
        if has(&bytes) || has(&decoded) {
            places.insert(
                entry
                    .path()
                    .parent()
                    .unwrap()
                    .strip_prefix(weir.data(""))
                    .unwrap()
                    .display()
                    .to_string(),
            );
        }
    }
    if weir.is_embedded() {
        return places;
    }
    let services = weir.services();
    let tables = format!(
        "SELECT name FROM system.tables WHERE database = '{}' AND engine LIKE '%MergeTree'",
        services.name
    );
    for table in services.clickhouse(&tables).lines() {
        let sql =
            format!("SELECT countIf(position(formatRow('TSV', *), '{text}') > 0) FROM db.{table}");
        places.extend((services.clickhouse(&sql) != "0").then(|| table.to_owned()));
    }
    wait_for(async {
        let (client, connection) =
            tokio_postgres::connect(&services.postgres_url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        for (table, bytes) in [
            ("weir_entities", "key || value"),
            ("weir_snapshots", "bytes"),
            ("weir_documents", "textsend(content)"),
        ] {
            let rows = client.query(&format!("SELECT {bytes} FROM {table}"), &[]).await.unwrap();
            places.extend(rows.iter().any(|row| has(row.get(0))).then(|| table.to_owned()));
        }
    });
    places
}

fn segment(mut bytes: &[u8]) -> Vec<u8> {
    let word = |bytes: &[u8], at: usize| {
        u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
    };
    let mut plain = Vec::new();
    while bytes.len() > 24 {
        let start = 28 + 12 * (word(bytes, 4) >> 16);
        // The last frame may be half written.
        let Some(mut payload) = bytes.get(start..start + word(bytes, 16)) else { break };
        bytes = &bytes[start + payload.len()..];
        while !payload.is_empty() {
            let end = 8 + word(payload, 0);
            plain.extend(lz4_flex::decompress(&payload[8..end], word(payload, 4)).unwrap());
            payload = &payload[end..];
        }
    }
    plain
}

fn part(bytes: Vec<u8>) -> Vec<u8> {
    // One that is being written has no footer yet.
    let Ok(reader) = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes)) else {
        return Vec::new();
    };
    let columns = reader.build().unwrap().flat_map(|rows| rows.unwrap().columns().to_vec());
    columns
        .flat_map(|it| it.to_data().buffers().to_vec())
        .flat_map(|buffer| buffer.to_vec())
        .collect()
}
