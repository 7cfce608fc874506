//! Opens input files: walks directories, unpacks archives, decompresses, and decodes text.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use walkdir::{DirEntry, WalkDir};
use zip::ZipArchive;

use super::{Content, JsonRows};
use crate::import::is_segments_tracks;

const HEAD_BYTES: u64 = 256 << 10;
/// The most layers of archives and compression. Amplitude's exports have two.
const MAX_LAYERS: usize = 4;
const PARQUET: &[u8] = b"PAR1";
const WORKBOOK: &str = "it is a workbook. Save the sheet as CSV";
const ZIP: &[u8] = b"PK\x03\x04";

type Visit<'v> = dyn FnMut(&str, Content) -> Result<()> + 'v;

pub struct Opening {
    /// The encoding of text files, unless a byte-order mark names another.
    pub encoding: Option<&'static Encoding>,
    /// The progress bar, which counts the file's bytes on disk, before decompression.
    pub progress: ProgressBar,
}

/// Replaces each directory by the files under it, in the order of their names.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        let is_data =
            |it: &DirEntry| it.depth() == 0 || has_rows(&it.file_name().to_string_lossy());
        for entry in walk.filter_entry(is_data) {
            let entry = entry?;
            files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
        ensure!(files.len() > before, "{} has no files", path.display());
    }
    Ok(files)
}

/// False for the metadata files that exporters and desktops put beside the data.
fn has_rows(name: &str) -> bool {
    !name.starts_with('.')
        && !name.ends_with("manifest.json")
        && !["_SUCCESS", "__MACOSX"].contains(&name)
}

impl Opening {
    /// Calls `visit` with the name and content of the file or, for an archive, of each file in it.
    pub fn open(&self, path: &Path, visit: &mut Visit) -> Result<()> {
        let name = path.display().to_string();
        let mut open = || {
            if path == "-" {
                return self.stream(&name, &mut self.progress.wrap_read(io::stdin()), 0, visit);
            }
            let (mut file, mut magic) = (File::open(path)?, Vec::new());
            if file.metadata()?.is_file() {
                (&file).take(4).read_to_end(&mut magic).and_then(|_| file.rewind())?;
            }
            match &magic[..] {
                PARQUET | ZIP => self.seekable(&name, file, &magic, 0, visit),
                _ => self.stream(&name, &mut self.progress.wrap_read(file), 0, visit),
            }
        };
        open().context(name.clone())
    }

    fn stream(
        &self,
        name: &str,
        bytes: &mut dyn Read,
        layers: usize,
        visit: &mut Visit,
    ) -> Result<()> {
        ensure!(layers <= MAX_LAYERS, "it is compressed over {MAX_LAYERS} times");
        let mut magic = Vec::new();
        bytes.take(6).read_to_end(&mut magic)?;
        let mut bytes = BufReader::with_capacity(1 << 16, magic.chain(bytes));
        let mut inner: Box<dyn Read> = match &magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(bytes)?),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
                Box::new(bzip2::bufread::MultiBzDecoder::new(bytes))
            }
            b"\xfd7zXZ\0" => Box::new(lzma_rust2::XzReader::new(bytes, true)),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => bail!(WORKBOOK),
            _ if magic.starts_with(PARQUET) || magic.starts_with(ZIP) => {
                let mut file = tempfile::tempfile()?;
                io::copy(&mut bytes, &mut file)
                    .context("it cannot be copied to a temporary file")?;
                return self.seekable(name, file, &magic[..4], layers + 1, visit);
            }
            // Brotli has no signature.
            _ if let Some(name) = name.strip_suffix(".br").or(name.strip_suffix(".BR")) => {
                let mut inner = brotli::Decompressor::new(bytes, 1 << 16);
                return self.stream(name, &mut inner, layers + 1, visit).context("as Brotli");
            }
            _ => return self.text(name, bytes, visit),
        };
        self.stream(name, &mut inner, layers + 1, visit)
    }

    fn seekable(
        &self,
        name: &str,
        file: File,
        magic: &[u8],
        layers: usize,
        visit: &mut Visit,
    ) -> Result<()> {
        // A nested archive's bytes were counted while it was copied to a temporary file.
        let progress = if layers == 0 { self.progress.clone() } else { ProgressBar::hidden() };
        if magic == PARQUET {
            self.warn_of_unused_encoding(name, "Parquet is always in UTF-8");
            return visit(name, Content::Json(JsonRows::of_parquet(file, progress)?));
        }
        let mut archive =
            ZipArchive::new(progress.wrap_read(file)).context("it is no whole zip file")?;
        ensure!(archive.index_for_name("[Content_Types].xml").is_none(), WORKBOOK);
        let mut indexes = Vec::from_iter(0..archive.len());
        indexes.sort_by_key(|index| archive.name_for_index(*index).is_some_and(is_segments_tracks));
        for index in indexes {
            let mut entry = archive.by_index(index)?;
            let path = entry.name().to_owned();
            if entry.is_file() && path.split('/').all(|it| it == "." || has_rows(it)) {
                self.stream(&format!("{name}/{path}"), &mut entry, layers + 1, visit)
                    .context(path)?;
            }
        }
        Ok(())
    }

    /// Decodes uncompressed bytes, and gives them to `visit` as JSON or as CSV.
    pub fn text(&self, name: &str, mut bytes: impl Read, visit: &mut Visit) -> Result<()> {
        let mut start = Vec::new();
        (&mut bytes).take(3).read_to_end(&mut start)?;
        if let Some((marked, _)) =
            Encoding::for_bom(&start).filter(|it| Some(it.0) != self.encoding)
        {
            let reason = format!("its byte-order mark says that it is in {}", marked.name());
            self.warn_of_unused_encoding(name, &reason);
        }
        let mut decoding = DecodeReaderBytesBuilder::new();
        let mut text = decoding
            .encoding(self.encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(start.chain(bytes));
        let mut head = Vec::new();
        (&mut text).take(HEAD_BYTES).read_to_end(&mut head)?;
        ensure!(
            head.get(257..262) != Some(b"ustar"),
            "it is a tar archive. Unpack it, and name the directory"
        );
        let text = BufReader::with_capacity(1 << 16, Box::new(head.chain(text)) as Box<dyn Read>);
        match JsonRows::of_text(text, &head) {
            Ok(rows) => visit(name, Content::Json(rows)),
            Err(text) => visit(name, Content::Delimited(text, &head)),
        }
    }

    fn warn_of_unused_encoding(&self, name: &str, reason: &str) {
        if self.encoding.is_some() {
            let name = name.escape_debug();
            self.progress
                .suspend(|| eprintln!("warning: {name}: --encoding has no effect: {reason}"));
        }
    }
}
