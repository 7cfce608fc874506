//! Chooses the paths that get a column, from a sample of the rows.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use weir_core::json::{Cursor, Kind, Value};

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
        let mut frequent = Vec::new();
        self.gather(&self.0[0], &[], &mut frequent);
        frequent.sort_by(|a, b| (Reverse(a.1.values), &a.0).cmp(&(Reverse(b.1.values), &b.0)));
        frequent.truncate(MAX_PATHS);
        frequent.sort_by(|a, b| a.0.cmp(&b.0));

        let mut layout = Layout { nodes: vec![Node::default()], columns: Vec::new() };
        for (path, counts) in frequent {
            let mut node = 0;
            for key in &path {
                let (parent, next) = (Some(node), layout.nodes.len());
                node = *layout.nodes[node].children.entry(key.as_bytes().into()).or_insert(next);
                layout.nodes.extend((node == next).then(|| Node {
                    parent,
                    key: key.as_bytes().into(),
                    ..Node::default()
                }));
            }
            layout.nodes[node].column = Some(layout.columns.len());
            // Even a few repeats in a sample mean many in a row group, which is 50 times as large.
            let repeats = counts.distinct.len() * 100 < counts.values as usize * 99;
            layout.columns.push(PathColumn { path, repeats });
        }
        layout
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
