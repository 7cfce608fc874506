//! Event ids for imported rows that have none.
//!
//! A row's id is a hash of its values and of how many identical rows precede it in its file. So
//! identical rows in one file are separate events, and a row that is in two files is one event.

use anyhow::Result;
use uuid::Uuid;
use weir_core::uuid_from_parts;
use xxhash_rust::xxh3::xxh3_128;

use super::counts::Counts;

#[derive(Default)]
pub struct RowIds {
    in_file: Counts,
    /// The number of rows in all files so far.
    rows: u64,
    /// The ids of the events that Weir 0.1 has imported.
    inexact: Counts,
}

impl RowIds {
    pub fn begin_file(&mut self) {
        self.in_file = Counts::default();
    }

    /// Records an id that Weir 0.1 stored, so that importing its row again makes no duplicate. That
    /// version could give a row another id: it counted identical rows with a Bloom filter, across
    /// all files of a command, and past 900,000 repeated rows it numbered them by position.
    pub fn note_inexact(&mut self, stored: Uuid) -> Result<()> {
        self.inexact.add(xxh3_128(stored.as_bytes())).map(drop)
    }

    pub fn of(&mut self, values: &[u8]) -> Result<Uuid> {
        self.rows += 1;
        let copies = self.in_file.add(xxh3_128(values))?;
        if !self.inexact.is_empty() {
            for id in [copies, copies + 1, self.rows].map(|number| id_of(values, number)) {
                if self.inexact.get(xxh3_128(id.as_bytes()))? > 0 {
                    return Ok(id);
                }
            }
        }
        Ok(id_of(values, copies))
    }
}

fn id_of(values: &[u8], number: u64) -> Uuid {
    uuid_from_parts(&[b"row", values, &number.to_le_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_file(ids: &mut RowIds, rows: &str) -> Vec<Uuid> {
        ids.begin_file();
        rows.bytes().map(|row| ids.of(&[row]).unwrap()).collect()
    }

    #[test]
    fn the_ids_of_rows_never_change_and_depend_neither_on_other_rows_nor_on_other_files() {
        let mut ids = RowIds::default();
        let (alone, mixed) = (of_file(&mut ids, "aa"), of_file(&mut ids, "baca"));
        assert_eq!(alone, [mixed[1], mixed[3]]);
        assert_eq!(
            Vec::from_iter(alone.iter().map(Uuid::to_string)),
            ["0c009b47-61ef-8c95-ab2f-75ac6c7e587e", "1523e06d-0294-899c-ad3f-de50eb7b2895"]
        );
    }

    #[test]
    fn a_row_that_was_miscounted_when_it_was_stored_gets_the_id_that_it_has() {
        let stored = [id_of(b"a", 0), id_of(b"b", 1), id_of(b"c", 0), id_of(b"a", 4)];
        let mut ids = RowIds::default();
        stored.iter().for_each(|id| ids.note_inexact(*id).unwrap());
        assert_eq!(
            of_file(&mut ids, "abcacd"),
            [&stored[..], &[id_of(b"c", 1), id_of(b"d", 0)]].concat()
        );
    }
}
