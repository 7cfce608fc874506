//! Files of rows, in whatever form people have them. Import, reference data and erasure read these.
//! Also the files that commands write.
//! Internal to Weir, with no stable API.

mod arrow_json;
mod formulas;
mod header;
pub mod import;
mod json;
mod output;
mod records;
mod unpack;

use std::io::{BufReader, Read};

pub use self::formulas::no_formula;
pub use self::header::{Header, NOT_UTF8, plain_name};
pub use self::json::JsonRows;
pub use self::output::{local_path, replace_file};
pub use self::records::{Record, Records};
pub use self::unpack::{Opening, encoding, expand};

/// So that a file with no line breaks is refused before it fills the memory.
pub const MAX_ROW_BYTES: usize = 32 << 20;

/// In UTF-8, if the file is.
pub type Text<'a> = BufReader<Box<dyn Read + 'a>>;

pub enum Content<'a> {
    Json(JsonRows<'a>),
    /// With its first bytes, which it will give again.
    Delimited(Text<'a>, &'a [u8]),
}
