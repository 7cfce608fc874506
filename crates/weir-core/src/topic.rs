//! Topic names: `PURPOSE` for a shared topic, or `PURPOSE.PROJECT` for a project's own topic.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many times a failed event is retried. Each retry has its own topic.
pub const RETRIES: usize = 5;

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Topic(Arc<str>);

/// What a topic is for. Each topic has its own consumer, so that none can delay another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Events,
    /// The events of senders that are over their limit.
    Overflow,
    /// Imports, migrations and replays.
    Historical,
    /// Events that have failed this many times (1 or more), which all wait the same retry delay.
    Retry(usize),
}

impl Purpose {
    /// The topics that capture appends to.
    pub const CAPTURED: [Self; 3] = [Self::Events, Self::Overflow, Self::Historical];

    fn all() -> impl Iterator<Item = Self> {
        Self::CAPTURED.into_iter().chain((1..=RETRIES).map(Self::Retry))
    }
}

impl Topic {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn of(purpose: Purpose, project: Option<&str>) -> Self {
        let name = match purpose {
            Purpose::Events => "events".into(),
            Purpose::Overflow => "overflow".into(),
            Purpose::Historical => "historical".into(),
            Purpose::Retry(failures) => format!("retry-{failures}"),
        };
        Self(project.map(|project| format!("{name}.{project}")).unwrap_or(name).into())
    }

    pub fn events() -> Self {
        Self::of(Purpose::Events, None)
    }

    pub fn historical() -> Self {
        Self::of(Purpose::Historical, None)
    }

    /// The topics shared by all projects without transform workers. They include no retry topics.
    pub fn shared() -> [Self; 3] {
        Purpose::CAPTURED.map(|purpose| Self::of(purpose, None))
    }

    /// The topics of a project that has transform workers, including its retry topics.
    pub fn own(project: &str) -> impl Iterator<Item = Self> {
        Purpose::all().map(move |purpose| Self::of(purpose, Some(project)))
    }

    pub fn project(&self) -> Option<&str> {
        Some(self.0.split_once('.')?.1)
    }

    pub fn purpose(&self) -> Purpose {
        match self.0.split('.').next().unwrap_or_default() {
            "overflow" => Purpose::Overflow,
            "historical" => Purpose::Historical,
            name => {
                let failures = name.strip_prefix("retry-").and_then(|it| it.parse().ok());
                failures.map_or(Purpose::Events, Purpose::Retry)
            }
        }
    }

    pub fn is_retry(&self) -> bool {
        matches!(self.purpose(), Purpose::Retry(_))
    }

    /// How many times each event in this topic has failed: 0 unless it is a retry topic.
    pub fn failures(&self) -> usize {
        if let Purpose::Retry(failures) = self.purpose() { failures } else { 0 }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_back_its_purpose_and_its_project() {
        for (topic, purpose) in Topic::own("retry-1.eu").zip(Purpose::all()) {
            assert_eq!((topic.purpose(), topic.project()), (purpose, Some("retry-1.eu")));
        }
        assert_eq!(Topic::shared().map(|it| it.to_string()), ["events", "overflow", "historical"]);
    }
}
