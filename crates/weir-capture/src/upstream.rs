//! The old system that a project runs beside.

use std::fmt;

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Timestamp, Topic};

use crate::ProjectError;

const MAX_URL_LEN: usize = 1_000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    PostHog,
    Segment,
}

/// Never removed from its project, since its outbox may hold events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upstream {
    /// With no final slash. `None` switches it off.
    pub url: Option<String>,
    /// Where scripts and settings are, if that is another host.
    pub assets_url: Option<String>,
    pub forwards: bool,
    /// Whether it has an outbox. Weir sets this, and the next.
    #[serde(default)]
    pub has_forwarded: bool,
    /// When it was last removed. What was received by then is not sent.
    pub removed_at: Option<Timestamp>,
}

impl Protocol {
    /// The topic in which a project's events wait for its upstream.
    pub fn outbox_of(self, project: &str) -> Topic {
        Topic::new(&format!("forward-{self}.{project}"))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PostHog => "posthog",
            Self::Segment => "segment",
        })
    }
}

impl Upstream {
    pub fn checked(self) -> Result<Self, ProjectError> {
        let check = |text: Option<String>| {
            let base = |text: String| {
                let url = Url::parse(text.trim()).ok().filter(|url| {
                    ["http", "https"].contains(&url.scheme())
                        && (url.username(), url.password()) == ("", None)
                        && (url.query(), url.fragment()) == (None, None)
                        && text.len() <= MAX_URL_LEN
                });
                Some(url?.as_str().trim_end_matches('/').to_owned())
            };
            text.map(|text| base(text).ok_or(ProjectError::BadUpstream)).transpose()
        };
        Ok(Self { url: check(self.url)?, assets_url: check(self.assets_url)?, ..self })
    }
}

/// Follows no redirect, so that it calls no host but the ones that it is given.
pub fn upstream_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(std::time::Duration::from_secs(5))
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// The root cause, without the URL, whose query may hold a key.
pub fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
