//! Upstreams: the PostHog or Segment service to which a project proxies and forwards requests.

use std::fmt;

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Timestamp, Topic};

use super::{ProjectError, Result};

const MAX_URL_LEN: usize = 1_000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    PostHog,
    Segment,
}

/// A service that a project proxies and forwards to. It stays listed when switched off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upstream {
    /// The base URL, with no trailing slash. Null switches the upstream off.
    pub url: Option<String>,
    /// The base URL of scripts and settings, if they are on another host.
    pub assets_url: Option<String>,
    pub forwards: bool,
    /// Whether events were ever forwarded, so that its outbox may hold some. Set by Weir.
    #[serde(default)]
    pub has_forwarded: bool,
    /// When it was last removed. Events received before then are not sent. Set by Weir.
    pub removed_at: Option<Timestamp>,
}

impl Protocol {
    /// The topic in which a project's events wait to be forwarded to this protocol's upstream.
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
    pub fn checked(self) -> Result<Self> {
        let check = |url: Option<String>| url.as_deref().map(base_url).transpose();
        Ok(Self { url: check(self.url)?, assets_url: check(self.assets_url)?, ..self })
    }
}

fn base_url(text: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && (url.username(), url.password()) == ("", None)
            && (url.query(), url.fragment()) == (None, None)
            && text.len() <= MAX_URL_LEN
    };
    let url = Url::parse(text.trim()).ok().filter(is_plain).ok_or(ProjectError::BadUpstream)?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// The HTTP client for upstreams. It follows no redirect, so it calls only the configured hosts.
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
