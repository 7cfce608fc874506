//! Chooses the paths that get a column, from a sample of the rows.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use weir_core::json::{Cursor, Kind, Value};

use super::column_of;

/// Roughly how much text decides which paths get a column.
pub(crate) const SAMPLE_BYTES: u64 = 4 << 20;
const SAMPLE_RUN_ROWS: usize = 16;
/// A layout no longer fits once it lacks a path that one row in this many has.
const COMMON: u32 = 32;
/// The most paths with a column in one row group. The more frequent ones win.
pub(crate) const MAX_PATHS: usize = 256;
/// A path gets a column if one row in this many has it.
const RAREST: u32 = 256;
const MAX_DEPTH: usize = 4;
const MAX_KEY_BYTES: usize = 200;
/// The most paths that a sample counts. It bounds the memory that made-up keys can take.
const MAX_COUNTED: usize = 1 << 17;

/// A tree of keys, with the root at index 0. Each leaf has a column.
pub(crate) struct Layout {
    pub(super) nodes: Vec<Node>,
    pub columns: Vec<PathColumn>,
}

#[derive(Default)]
pub(super) struct Node {
    pub parent: Option<usize>,
    pub key: Box<[u8]>,
    pub children: HashMap<Box<[u8]>, usize>,
    pub column: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct PathColumn {
    pub path: Vec<String>,
    /// Whether its tokens repeat, so that a dictionary pays.
    pub repeats: bool,
}

/// How often each path occurs in the rows that were added. The root is at index 0.
pub(crate) struct Sample(Vec<Counts>);

#[derive(Default)]
struct Counts {
    children: HashMap<Box<[u8]>, usize>,
    values: u32,
    objects: u32,
    distinct: HashSet<u64>,
}

/// Whether each row is in a sample of one row in `one_in`. Rows are taken in short runs, so that few
/// pages are read. The runs are chosen at random, since a sender's events may come in a cycle.
pub(crate) fn sampled_runs(one_in: u64) -> impl Iterator<Item = bool> {
    let mut random = fastrand::Rng::with_seed(0);
    // With the first run, so that a sample of a few large rows is never empty.
    (0_u64..).flat_map(move |run| [run == 0 || random.u64(..one_in) == 0; SAMPLE_RUN_ROWS])
}

impl Layout {
    /// No path of `columns` may be the start of another.
    fn new(columns: Vec<PathColumn>) -> Self {
        let mut nodes = vec![Node::default()];
        for (column, PathColumn { path, .. }) in columns.iter().enumerate() {
            let mut node = 0;
            for key in path {
                let (parent, next) = (Some(node), nodes.len());
                node = *nodes[node].children.entry(key.as_bytes().into()).or_insert(next);
                nodes.extend((node == next).then(|| Node {
                    parent,
                    key: key.as_bytes().into(),
                    ..Node::default()
                }));
            }
            nodes[node].column = Some(column);
        }
        Self { nodes, columns }
    }

    pub fn column_names(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|it| column_of(&it.path))
    }

    /// The names of the columns that get a dictionary.
    pub fn repeating_columns(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter(|it| it.repeats).map(|it| column_of(&it.path))
    }

    /// Whether each of the sample's common paths has a column, or has one below it. The bar is well
    /// above that for getting a column, so that chance does not change the layout.
    pub fn fits(&self, sample: &Sample) -> bool {
        let frequent = sample.frequent();
        let first_without = frequent.get(MAX_PATHS).map_or(0, |it| it.1.values);
        let least = (sample.0[0].values / COMMON).max(2 * first_without).max(2);
        let mut common = frequent.iter().filter(|it| it.1.values >= least);
        common.all(|(path, _)| self.columns.iter().any(|it| it.path.starts_with(path)))
    }

    /// Adds the columns of an earlier layout while there is room, since its senders may come back.
    pub fn extended_by(mut self, earlier: &Self) -> Self {
        let overlaps = |a: &[String], b: &[String]| a.starts_with(b) || b.starts_with(a);
        let is_new =
            |old: &&PathColumn| !self.columns.iter().any(|it| overlaps(&it.path, &old.path));
        let added = Vec::from_iter(earlier.columns.iter().filter(is_new).cloned());
        self.columns.extend(added);
        self.columns.truncate(MAX_PATHS);
        Self::new(self.columns)
    }
}

impl Sample {
    pub fn new() -> Self {
        Self(vec![Counts::default()])
    }

    pub fn add(&mut self, text: &str) {
        if let Ok(value) = Cursor::new(text.as_bytes()).value() {
            self.count(0, value, 0);
        }
    }

    fn count(&mut self, node: usize, value: Value, depth: usize) {
        let counts = &mut self.0[node];
        counts.values += 1;
        counts.distinct.insert(FixedState::default().hash_one(value.raw()));
        if value.kind() != Kind::Object || depth == MAX_DEPTH {
            return;
        }
        counts.objects += 1;
        value.for_each_member(|key, value| {
            let (name, next) = (key.name(), self.0.len());
            let child = match self.0[node].children.get(&*name) {
                Some(child) => *child,
                None if name.len() > MAX_KEY_BYTES || next == MAX_COUNTED => return,
                None => {
                    self.0[node].children.insert(name.into(), next);
                    self.0.push(Counts::default());
                    next
                }
            };
            self.count(child, value, depth + 1);
        });
    }

    pub fn layout(&self) -> Layout {
        let mut frequent = self.frequent();
        frequent.truncate(MAX_PATHS);
        frequent.sort_by(|a, b| a.0.cmp(&b.0));
        // Even a few repeats in a sample mean many in a row group, which is 50 times as large.
        let repeats = |it: &Counts| it.distinct.len() * 100 < it.values as usize * 99;
        Layout::new(Vec::from_iter(
            frequent
                .into_iter()
                .map(|(path, counts)| PathColumn { path, repeats: repeats(counts) }),
        ))
    }

    /// The paths that could have a column, from the most frequent one down.
    fn frequent(&self) -> Vec<(Vec<String>, &Counts)> {
        let mut frequent = Vec::new();
        self.gather(&self.0[0], &[], &mut frequent);
        frequent.sort_by(|a, b| (Reverse(a.1.values), &a.0).cmp(&(Reverse(b.1.values), &b.0)));
        frequent
    }

    /// Lists the frequent paths below `node`. An object with no frequent member is one path.
    fn gather<'a>(
        &'a self,
        node: &Counts,
        path: &[String],
        all: &mut Vec<(Vec<String>, &'a Counts)>,
    ) {
        let least = (self.0[0].values / RAREST).max(2);
        for (key, child) in &node.children {
            let (child, before) = (&self.0[*child], all.len());
            if child.values >= least {
                let path = [path, &[String::from_utf8_lossy(key).into()]].concat();
                if child.objects * 2 > child.values {
                    self.gather(child, &path, all);
                }
                all.extend((all.len() == before).then_some((path, child)));
            }
        }
    }
}
