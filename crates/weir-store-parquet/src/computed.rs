//! Columns that are computed from stored ones at query time. The code is in this crate, not the
//! query crate, so that it is compiled with full optimisation.

use arrow::array::{BinaryArray, StringArray, StringBuilder};
use uuid::Uuid;
use uuid::fmt::Hyphenated;
use weir_core::DerivedPersonIds;

/// Maps a person id to the id that replaces it.
pub type Links = foldhash::HashMap<Uuid, Uuid>;

pub fn uuids(stored: &BinaryArray) -> StringArray {
    as_text(stored.iter().map(|bytes| Uuid::from_slice(bytes?).ok()))
}

/// Computes the `person_id` column. `links` maps a merged person id to the surviving id, and
/// `successors` maps an erased person id to the id that replaces it.
pub fn person_ids(
    projects: &StringArray,
    distinct_ids: &StringArray,
    [links, successors]: &[Links; 2],
) -> StringArray {
    let mut last = None;
    as_text(projects.iter().zip(distinct_ids).map(|(project, id)| {
        let project = project?;
        last.take_if(|(name, _)| *name != project);
        let (_, derived) =
            last.get_or_insert_with(|| (project, DerivedPersonIds::in_project(project)));
        let alone = derived.of(id?);
        let root = links.get(&alone).unwrap_or(&alone);
        Some(*successors.get(root).unwrap_or(root))
    }))
}

fn as_text(uuids: impl ExactSizeIterator<Item = Option<Uuid>>) -> StringArray {
    let mut texts = StringBuilder::with_capacity(uuids.len(), uuids.len() * Hyphenated::LENGTH);
    let buffer = &mut Uuid::encode_buffer();
    for uuid in uuids {
        texts.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(buffer)));
    }
    texts.finish()
}
