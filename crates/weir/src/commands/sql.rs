use std::io;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytes;

use super::client::Client;
use super::rows::printer;
use crate::cli::Sql;

pub fn run(Sql { mut query, format, target }: Sql) -> Result<()> {
    if query == "-" {
        query = io::read_to_string(DecodeReaderBytes::new(io::stdin()))?;
    }
    let query = query.trim_start_matches('\u{feff}').into();
    Client::find(&target.server)?.query(query, target.project, &mut *printer(format))
}
