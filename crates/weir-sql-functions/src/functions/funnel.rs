//! `window_funnel`: how many steps a group's rows reach, in order and within a time.
//!
//! A group's state is the window, and then the time and the steps of each row that is any step. One row
//! counts as one step at most, and rows with the same time may count in any order.

use std::borrow::Cow;

use crate::columns::Reader;
use crate::definition::Definition;
use crate::{Body, Error, Fold, Result, Value};

pub const FUNNEL: &str = "window_funnel";
/// The same aggregate, over rows that ClickHouse has packed as the state has them.
pub const PACKED_FUNNEL: &str = "window_funnel_packed";
pub const MAX_FUNNEL_STEPS: usize = u32::BITS as usize;

const WINDOW_BYTES: usize = 8;
/// Microseconds, and a bit for each step. Both are little-endian.
const ROW_BYTES: usize = 12;

const FOLD: Fold = Fold {
    add: |_, state, row| pack(row)?.map_or(Ok(()), |it| append(state, window(&row[0])?, &it)),
    merge: |_, state, other| {
        let (window, rows) = other.bytes().split_first_chunk().expect("a state has a window");
        append(state, *window, rows)
    },
    finish: |_, state| Ok(Funnels::steps_reached(state.bytes()).into()),
};

pub(super) const ALL: &[Definition] = &[
    Definition("window_funnel(float8, timestamptz, bool...) int4, lax, own", Body::Aggregate(FOLD)),
    Definition(
        "window_funnel_packed(float8, bytea) int4, lax, own",
        Body::Aggregate(Fold {
            add: |_, state, row| match &row[1] {
                Value::Null => Ok(()),
                rows if rows.bytes().is_empty() => Ok(()),
                rows if rows.bytes().len() % ROW_BYTES == 0 => {
                    append(state, window(&row[0])?, rows.bytes())
                }
                _ => Err(Error::invalid("these are not the packed rows of a funnel")),
            },
            ..FOLD
        }),
    ),
];

fn window(seconds: &Value) -> Result<[u8; WINDOW_BYTES]> {
    match seconds {
        Value::Float(it) if *it >= 0.0 => Ok(((it * 1e6).round() as i64).to_le_bytes()),
        _ => Err(Error::invalid("the window of window_funnel must be 0 seconds or more")),
    }
}

/// `None` for a row that is no step.
#[inline]
fn pack(row: &[Value]) -> Result<Option<[u8; ROW_BYTES]>> {
    let conditions = &row[2..];
    if conditions.len() > MAX_FUNNEL_STEPS {
        bail!("54023", "window_funnel takes at most {MAX_FUNNEL_STEPS} steps");
    }
    let steps = conditions.iter().rev().fold(0, |all, it| all << 1 | u32::from(it.is_true()));
    if steps == 0 || row[1].is_null() {
        return Ok(None);
    }
    let mut packed = [0; ROW_BYTES];
    packed[..8].copy_from_slice(&row[1].int().to_le_bytes());
    packed[8..].copy_from_slice(&steps.to_le_bytes());
    Ok(Some(packed))
}

fn windows_differ() -> Error {
    Error::invalid("the window of window_funnel differs within a group")
}

/// The states of many groups. Rows stay in their order of arrival until the states are taken, since
/// appending each to its own group's would miss the cache every time.
#[derive(Debug, Default)]
pub struct Funnels {
    /// Each group's window, and its number of rows.
    groups: Vec<([u8; WINDOW_BYTES], usize)>,
    rows: Vec<(u32, [u8; ROW_BYTES])>,
}

impl Funnels {
    pub fn resize(&mut self, groups: usize) {
        self.groups.resize(groups, Default::default());
    }

    /// Adds the rows at these positions of the arguments, each to its group.
    pub fn add(
        &mut self,
        arguments: &[Reader],
        rows: impl Iterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let (mut row, mut added) = (Vec::new(), Vec::new());
        for (at, group) in rows {
            row.clear();
            row.extend(arguments.iter().map(|it| it.get(at)));
            if let Some(packed) = pack(&row)? {
                added.push((group, window(&row[0])?));
                self.rows.push((group as u32, packed));
            }
        }
        // In a loop of their own, the cache misses overlap.
        added.into_iter().try_for_each(|(group, window)| self.count(group, window, 1))
    }

    pub fn merge(&mut self, group: usize, state: &[u8]) -> Result<()> {
        let Some((window, rows)) = state.split_first_chunk() else { return Ok(()) };
        self.rows.extend(rows.as_chunks().0.iter().map(|row| (group as u32, *row)));
        self.count(group, *window, rows.len() / ROW_BYTES)
    }

    #[inline]
    fn count(&mut self, group: usize, window: [u8; WINDOW_BYTES], rows: usize) -> Result<()> {
        let (held, count) = &mut self.groups[group];
        if *count > 0 && *held != window {
            return Err(windows_differ());
        }
        (*held, *count) = (window, *count + rows);
        Ok(())
    }

    /// Removes the first groups. Returns their states one after the other, and where each ends. A group
    /// without rows has an empty one.
    pub fn take_first(&mut self, count: usize) -> (Vec<u8>, Vec<usize>) {
        let count = count.min(self.groups.len());
        let size = |rows: usize| if rows > 0 { WINDOW_BYTES + rows * ROW_BYTES } else { 0 };
        let mut states = vec![0; self.groups[..count].iter().map(|it| size(it.1)).sum()];
        let (mut ends, mut start) = (Vec::with_capacity(count), 0);
        for (window, rows) in self.groups.drain(..count) {
            let head = size(rows).min(WINDOW_BYTES);
            states[start..][..head].copy_from_slice(&window[..head]);
            ends.push(start + head);
            start += size(rows);
        }
        self.rows.retain_mut(|(group, row)| {
            let Some(end) = ends.get_mut(*group as usize) else {
                *group -= count as u32;
                return true;
            };
            states[*end..][..ROW_BYTES].copy_from_slice(row);
            *end += ROW_BYTES;
            false
        });
        self.rows.shrink_to_fit();
        (states, ends)
    }

    pub fn steps_reached(state: &[u8]) -> usize {
        let reached = |(window, rows): (&_, _)| steps_reached(i64::from_le_bytes(*window), rows);
        state.split_first_chunk().map_or(0, reached)
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.groups[..]) + size_of_val(&self.rows[..])
    }
}

fn append(state: &mut Value<'static>, window: [u8; WINDOW_BYTES], rows: &[u8]) -> Result<()> {
    match state {
        Value::Bytes(held) if held.starts_with(&window) => held.to_mut().extend_from_slice(rows),
        Value::Null => *state = Value::Bytes(Cow::Owned([&window, rows].concat())),
        _ => return Err(windows_differ()),
    }
    Ok(())
}

fn steps_reached(window: i64, packed: &[u8]) -> usize {
    let unpack = |row: &[u8; ROW_BYTES]| {
        let [time @ .., a, b, c, d] = *row;
        (i64::from_le_bytes(time), u32::from_le_bytes([a, b, c, d]))
    };
    let mut rows = Vec::from_iter(packed.as_chunks().0.iter().map(unpack));
    rows.sort_unstable_by_key(|row| row.0);
    // For each step, the latest start of the sequences that have reached it.
    let mut starts: Vec<i64> = Vec::new();
    for ties in rows.chunk_by(|a, b| a.0 == b.0) {
        let now = ties[0].0;
        // From the last step back, so that none builds on what these rows have added.
        for done in (0..=starts.len()).rev() {
            let start = if done == 0 { now } else { starts[done - 1] };
            if now.saturating_sub(start) <= window {
                for step in done..done + steps_taken(ties, done) {
                    match starts.get_mut(step) {
                        Some(latest) => *latest = start.max(*latest),
                        None => starts.push(start),
                    }
                }
            }
        }
    }
    starts.len()
}

/// How many steps from `first` on can each have a row of its own. This is a bipartite matching.
fn steps_taken(rows: &[(i64, u32)], first: usize) -> usize {
    if let [(_, steps)] = rows {
        return (u64::from(*steps) >> first & 1) as usize;
    }
    let mut matched = Vec::new();
    (first..MAX_FUNNEL_STEPS).take_while(|step| assign(rows, *step, &mut matched, &mut 0)).count()
}

/// Gives `step` a row, and moves other steps to other rows if need be. `matched` has rows with their steps.
fn assign(
    rows: &[(i64, u32)],
    step: usize,
    matched: &mut Vec<(usize, usize)>,
    moved: &mut u32,
) -> bool {
    *moved |= 1 << step;
    (0..rows.len()).filter(|row| rows[*row].1 >> step & 1 == 1).any(|row| {
        let Some(at) = matched.iter().position(|it| it.0 == row) else {
            matched.push((row, step));
            return true;
        };
        let other = matched[at].1;
        let is_free = *moved >> other & 1 == 0 && assign(rows, other, matched, moved);
        if is_free {
            matched[at].1 = step;
        }
        is_free
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries every sequence of rows.
    fn longest(rows: &[(i64, u32)], window: i64, taken: &mut Vec<usize>) -> usize {
        let mut most = taken.len();
        for (at, &(time, steps)) in rows.iter().enumerate() {
            let is_in_time = taken.first().is_none_or(|first| time - rows[*first].0 <= window)
                && taken.last().is_none_or(|last| time >= rows[*last].0);
            if is_in_time && !taken.contains(&at) && steps >> taken.len() & 1 == 1 {
                taken.push(at);
                most = most.max(longest(rows, window, taken));
                taken.pop();
            }
        }
        most
    }

    fn packed(rows: &[(i64, u32)]) -> Vec<u8> {
        rows.iter().flat_map(|it| [&it.0.to_le_bytes()[..], &it.1.to_le_bytes()].concat()).collect()
    }

    #[test]
    fn it_finds_the_longest_sequence_among_ties_and_rows_that_are_several_steps() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let row = |_| (random.i64(-2..4), random.u32(..32) & random.u32(..32));
            let rows = Vec::from_iter((0..7).map(row));
            let window = random.i64(0..5);
            let expected = longest(&rows, window, &mut Vec::new());
            assert_eq!(steps_reached(window, &packed(&rows)), expected, "{window} {rows:?}");
        }
    }

    #[test]
    fn groups_that_are_taken_in_turn_keep_their_own_rows() {
        let (mut random, mut all) = (fastrand::Rng::with_seed(1), Funnels::default());
        let mut expected = vec![Vec::new(); 40];
        for _ in 0..10 {
            all.resize(expected.len());
            for _ in 0..20 {
                let (group, row) = (random.usize(..expected.len()), packed(&[(random.i64(..), 1)]));
                all.merge(group, &[&[7; WINDOW_BYTES][..], &row].concat()).unwrap();
                if expected[group].is_empty() {
                    expected[group].extend([7; WINDOW_BYTES]);
                }
                expected[group].extend(row);
            }
            let (states, ends) = all.take_first(4);
            let taken = Vec::from_iter(expected.drain(..4));
            assert_eq!(states, taken.concat());
            assert_eq!(ends, Vec::from_iter((1..=4).map(|it| taken[..it].concat().len())));
        }
        all.resize(1);
        all.merge(0, &[1; WINDOW_BYTES + ROW_BYTES]).unwrap();
        assert!(all.merge(0, &[2; WINDOW_BYTES + ROW_BYTES]).is_err());
    }

    #[test]
    fn the_last_possible_step_is_reached_in_turn_and_at_once() {
        for interval in [0, 1] {
            let rows = Vec::from_iter((0..40).map(|it| (it * interval, u32::MAX)));
            assert_eq!(steps_reached(i64::MAX, &packed(&rows)), MAX_FUNNEL_STEPS);
        }
    }
}
