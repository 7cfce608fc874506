//! Columns that are computed from stored ones at query time. The code is in this crate, not the
//! query crate, so that it is compiled with full optimisation.

use std::io;

use arrow::array::{Array, ArrayRef, BinaryArray, StringArray, StringBuilder};
use arrow::buffer::{Buffer, OffsetBuffer};
use uuid::Uuid;
use uuid::fmt::Hyphenated;
use weir_core::DerivedPersonIds;

use crate::texts::{PerValue, Texts};

type UuidText = [u8; Hyphenated::LENGTH];

pub fn uuids(stored: &BinaryArray) -> StringArray {
    let mut texts =
        StringBuilder::with_capacity(stored.iter().len(), stored.iter().len() * Hyphenated::LENGTH);
    let buffer = &mut Uuid::encode_buffer();
    for bytes in stored {
        let uuid = bytes.and_then(|it| Uuid::from_slice(it).ok());
        texts.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(buffer)));
    }
    texts.finish()
}

/// For each row, the person id that its distinct id has if it is linked to no other.
fn derived_ids(projects: &ArrayRef, distinct_ids: &ArrayRef) -> Vec<Uuid> {
    let (rows, projects, distinct_ids) =
        (distinct_ids.len(), Texts::new(projects), Texts::new(distinct_ids));
    let (constant, mut last) = (projects.constant(), None);
    let derive = |row| {
        let project = constant.or_else(|| projects.get(row)).unwrap_or_default();
        last.take_if(|(name, _)| constant.is_none() && *name != project);
        let (_, derived) =
            last.get_or_insert_with(|| (project, DerivedPersonIds::in_project(project)));
        derived.of(distinct_ids.get(row).unwrap_or_default())
    };
    (0..rows).map(derive).collect()
}

/// Computes `person_id` for the batches of one row group, as text or as 16 bytes.
#[derive(Default)]
pub struct PersonIds(PerValue<UuidText>, PerValue<[u8; 16]>);

/// Replaces the person id that an id has if it is linked to no other by the id of the person that it belongs to now.
pub type Resolve<'a> = &'a dyn Fn(&mut [Uuid]) -> io::Result<()>;

impl PersonIds {
    pub fn as_text(&mut self, inputs: &[ArrayRef], resolve: Resolve) -> io::Result<StringArray> {
        let (offsets, bytes) = encode(&mut self.0, inputs, resolve, text_of)?;
        Ok(StringArray::new(offsets, bytes, None))
    }

    pub fn as_bytes(&mut self, inputs: &[ArrayRef], resolve: Resolve) -> io::Result<BinaryArray> {
        let (offsets, bytes) = encode(&mut self.1, inputs, resolve, Uuid::into_bytes)?;
        Ok(BinaryArray::new(offsets, bytes, None))
    }
}

/// `inputs` are the projects and the distinct ids.
fn encode<const N: usize>(
    known: &mut PerValue<[u8; N]>,
    inputs: &[ArrayRef],
    resolve: Resolve,
    form: fn(Uuid) -> [u8; N],
) -> io::Result<(OffsetBuffer<i32>, Buffer)> {
    let compute = |distinct_ids: ArrayRef| {
        let mut ids = derived_ids(&inputs[0], &distinct_ids);
        resolve(&mut ids).map(|()| Vec::from_iter(ids.into_iter().map(form)))
    };
    let ids = match Texts::new(&inputs[0]).constant() {
        Some(_) => known.map(&inputs[1], [0; N], compute)?,
        None => compute(inputs[1].clone())?,
    };
    Ok((OffsetBuffer::from_repeated_length(N, ids.len()), ids.into_flattened().into()))
}

fn text_of(id: Uuid) -> UuidText {
    let mut text = [0; Hyphenated::LENGTH];
    id.hyphenated().encode_lower(&mut text);
    text
}
