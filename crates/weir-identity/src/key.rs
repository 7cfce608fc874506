//! The keys of entities. A project's name has no colon, so keys cannot collide.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::partition_of;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntityKey(Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    DistinctId(&'a str),
    Group {
        kind: &'a str,
        key: &'a str,
    },
    /// The entity that holds the project's pending forced merge or split.
    Operations,
}

impl EntityKey {
    pub fn new(project: &str, subject: Subject) -> Self {
        let text = match subject {
            Subject::DistinctId(id) => [project, ":i:", id].concat(),
            Subject::Group { kind, key } => format!("{project}:g:{}:{kind}{key}", kind.len()),
            Subject::Operations => format!("{project}:j:"),
        };
        Self(text.into())
    }

    pub fn of_id(project: &str, id: &str) -> Self {
        Self::new(project, Subject::DistinctId(id))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let key = Self(str::from_utf8(bytes).ok()?.into());
        key.parts().is_some().then_some(key)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parts(&self) -> Option<(&str, Subject<'_>)> {
        parts_of(&self.0)
    }

    pub fn partition(&self, partitions: u32) -> u32 {
        partition_of(self.as_bytes(), partitions)
    }
}

impl AsRef<[u8]> for EntityKey {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

pub(crate) fn parts_of(key: &str) -> Option<(&str, Subject<'_>)> {
    let (project, rest) = key.split_once(':')?;
    let subject = match rest.split_once(':')? {
        ("i", id) => Subject::DistinctId(id),
        ("g", rest) => {
            let (length, rest) = rest.split_once(':')?;
            let (kind, key) = rest.split_at_checked(length.parse().ok()?)?;
            Subject::Group { kind, key }
        }
        ("j", "") => Subject::Operations,
        _ => return None,
    };
    Some((project, subject))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_back_its_parts_whatever_they_hold() {
        let group = |kind, key| Subject::Group { kind, key };
        let subjects = [
            Subject::DistinctId("a:j:\0"),
            group("a:", "b"),
            group("a", ":b"),
            Subject::Operations,
        ];
        for subject in subjects {
            let key = EntityKey::from_bytes(EntityKey::new("shop", subject).as_bytes()).unwrap();
            assert_eq!(key.parts(), Some(("shop", subject)));
        }
        assert_eq!(EntityKey::from_bytes(b"shop:g:9:ab"), None);
    }
}
