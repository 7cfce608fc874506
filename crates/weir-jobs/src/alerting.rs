//! Delivers alerts: every node logs them, and one node posts them to the webhook.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use reqwest::{Client, Url, redirect};
use tokio::task::block_in_place;
use weir_fs::{Document, OsFs};
use weir_watch::{Alarms, Alert, Notice, Problem, Told};

const FORMAT: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The most alerts in one webhook message, since Slack cuts messages at 40,000 characters.
const MAX_NOTICES: usize = 15;
const MAX_NOTICE_CHARS: usize = 1_500;

pub struct Alerting {
    webhook: Option<(Client, Url)>,
    sender: String,
    /// The state of each alert, and which notices have been logged.
    alarms: Mutex<(Alarms, Told)>,
    /// The alerts posted so far. They are saved, so that they can be resolved after a restart.
    posted: Mutex<Told>,
    file: Document,
    /// No resolution is posted before this time, as checks need time to find pre-restart problems.
    resolves_from: Instant,
    failure: Mutex<Option<String>>,
}

impl Alerting {
    /// An alert fires once its problem has lasted `hold`. If alerts were firing before a restart,
    /// no resolution is posted during the first `window`.
    pub fn new(
        dir: &Path,
        sender: String,
        webhook: Option<Url>,
        hold: Duration,
        window: Duration,
    ) -> Result<Self> {
        let file = Document::new(Arc::new(OsFs), dir, "alerts.json", FORMAT);
        let posted: Vec<Problem> = match file.load() {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::error!(%error, "alerts from before this start will not be resolved");
                Vec::new()
            }
            loaded => loaded?.unwrap_or_default(),
        };
        let wait = if posted.is_empty() { Duration::ZERO } else { window };
        let client =
            || Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).build();
        Ok(Self {
            webhook: webhook.map(|url| client().map(|it| (it, url))).transpose()?,
            alarms: Mutex::new((Alarms::new(hold), Told::default())),
            posted: Mutex::new(Told::of(posted)),
            resolves_from: Instant::now() + wait,
            file,
            failure: Mutex::default(),
            sender,
        })
    }

    pub fn has_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    pub fn firing(&self) -> Vec<Problem> {
        self.alarms.lock().0.firing().cloned().collect()
    }

    pub fn observe(&self, problems: Vec<Problem>) {
        let (alarms, logged) = &mut *self.alarms.lock();
        alarms.observe(problems, Instant::now());
        let news = alarms.news(logged);
        for Notice { problem: Problem { alert, subject, message, .. }, is_resolved } in &news {
            let alert = alert.name();
            match is_resolved {
                true => tracing::info!(alert, subject, "alert resolved"),
                false => tracing::error!(alert, subject, problem = message, "alert firing"),
            }
        }
        logged.note(news);
    }

    /// Posts alert changes to the webhook. Unless `is_speaker`, it posts only resolutions.
    pub async fn deliver(&self, is_speaker: bool) -> Result<()> {
        let mut news = self.alarms.lock().0.news(&self.posted.lock());
        news.retain(|it| match it.is_resolved {
            true => Instant::now() >= self.resolves_from,
            false => is_speaker && it.problem.alert != Alert::AlertsUndelivered,
        });
        news.truncate(MAX_NOTICES);
        if news.is_empty() {
            *self.failure.lock() = None;
            return Ok(());
        }
        let result = self.post(&Vec::from_iter(news.iter().map(describe)).join("\n\n")).await;
        *self.failure.lock() = result.as_ref().err().map(|error| format!("{error:#}"));
        result?;
        self.posted.lock().note(news);
        let firing = self.posted.lock().firing();
        Ok(block_in_place(|| self.file.save(&firing))?)
    }

    pub async fn test(&self) -> Result<()> {
        tracing::warn!(alert = "test", "alert firing");
        self.post("*TEST* Alerts reach you here. Nothing is wrong.").await
    }

    pub fn problem(&self) -> Option<Problem> {
        let cause = self.failure.lock().clone()?;
        Some(Alert::AlertsUndelivered.because(format!(
            "Alerts are not posted, because {cause}. They are in the server's log, and are sent again."
        )))
    }

    async fn post(&self, text: &str) -> Result<()> {
        let (client, url) = self.webhook.as_ref().context("alerts.webhook is not set")?;
        let body = serde_json::json!({"text": format!("Weir on {}\n{text}", escape(&self.sender))});
        let answer = client.post(url.clone()).json(&body).send().await;
        // Keep the URL out of the error, because a webhook's URL is its credential.
        let answer = answer
            .map_err(|it| anyhow!(it.without_url()).context("the webhook does not answer"))?;
        ensure!(answer.status().is_success(), "the webhook answers {}", answer.status());
        Ok(())
    }
}

fn describe(Notice { problem, is_resolved }: &Notice) -> String {
    let title = format!("{} {}", problem.alert.name(), escape(&problem.subject));
    let (title, message) =
        (title.trim_end(), escape(&format!("{:.MAX_NOTICE_CHARS$}", problem.message)));
    match is_resolved {
        true => format!("*RESOLVED {title}*"),
        false => format!("*FIRING {title}*\n{message}\n{}", problem.alert.advice()),
    }
}

/// Escapes Slack markup, so that text quoted from a worker or store cannot ping or form a link.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_stays_text_in_slack() {
        let problem = Alert::WorkersDown.because("<!channel> <http://a|b> & @everyone".into());
        let text = describe(&Notice { problem, is_resolved: false });
        assert!(
            text.contains("&lt;!channel&gt; &lt;http://a|b&gt; &amp; @\u{200b}everyone"),
            "{text}"
        );
    }
}
