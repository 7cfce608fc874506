//! A set of 16-byte ids for each group of an aggregation. It is in this crate to be fully optimised.

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::buffer::OffsetBuffer;

type Set = foldhash::HashSet<[u8; 16]>;

#[derive(Debug, Default)]
pub struct IdSets {
    sets: Vec<Set>,
    /// The sum of the sets' capacities.
    capacity: usize,
}

impl IdSets {
    /// Adds the ids of each row, which has any number of them, to the row's group.
    pub fn add(&mut self, ids: &ArrayRef, groups: &[usize], group_count: usize) {
        self.sets.resize_with(group_count, Set::default);
        for (ids, group) in ids.as_binary::<i32>().iter().zip(groups) {
            let set = &mut self.sets[*group];
            let before = set.capacity();
            ids.unwrap_or_default().as_chunks().0.iter().for_each(|id| _ = set.insert(*id));
            self.capacity += set.capacity() - before;
        }
    }

    /// Splits off up to `count` groups from the start.
    pub fn take_first(&mut self, count: usize) -> Self {
        let sets = Vec::from_iter(self.sets.drain(..count.min(self.sets.len())));
        let capacity = sets.iter().map(Set::capacity).sum();
        self.capacity -= capacity;
        Self { sets, capacity }
    }

    /// For each group, its ids one after the other.
    pub fn into_ids(self) -> BinaryArray {
        let offsets = OffsetBuffer::<i32>::from_lengths(self.sets.iter().map(|it| 16 * it.len()));
        let mut ids = Vec::with_capacity(offsets[offsets.len() - 1] as usize / 16);
        self.sets.into_iter().for_each(|it| ids.extend(it));
        BinaryArray::new(offsets, ids.into_flattened().into(), None)
    }

    pub fn counts(&self) -> Int64Array {
        self.sets.iter().map(|it| it.len() as i64).collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.sets.capacity() * size_of::<Set>() + self.capacity * 20
    }
}
