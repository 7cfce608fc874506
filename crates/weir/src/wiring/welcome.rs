//! What the first start prints.

use std::io::{self, Write};
use std::path::Path;

use weir_jobs::data_dir;

pub struct Welcome<'a> {
    pub url: &'a str,
    pub key: &'a str,
    pub admin_url: &'a str,
    pub data: &'a Path,
}

pub fn print(welcome: &Welcome) {
    if let Err(error) = io::stdout().write_all(text(welcome).as_bytes()) {
        tracing::warn!(%error, "the new project's key was not printed; see `weir project list`");
    }
}

fn text(&Welcome { url, key, admin_url, data }: &Welcome) -> String {
    let quoted = serde_json::json!(key);
    let event = format!(r#"{{"api_key":{quoted},"event":"hello","distinct_id":"me"}}"#);
    let event = for_shell(&event);
    let data = match data == Path::new(data_dir::DEFAULT) {
        true => String::new(),
        false => format!(" --data {}", for_shell(&data.to_string_lossy())),
    };
    format!(
        r#"
Weir has created a project. Its key is {key}

Send an event, and read it back:

  curl {url}/capture -d {event}
  weir sql{data} "SELECT timestamp, event, distinct_id FROM events"
  weir status{data}

Or point an SDK here:

  posthog-js               posthog.init({quoted}, {{ api_host: "{url}" }})
  posthog-node             new PostHog({quoted}, {{ host: "{url}" }})
  posthog (Python)         Posthog({quoted}, host="{url}")
  @segment/analytics-node  new Analytics({{ writeKey: {quoted}, host: "{url}" }})
  @segment/analytics-next  AnalyticsBrowser.load({{ writeKey: {quoted}, cdnURL: "{url}" }})
  Segment (Python)         analytics.Client({quoted}, host="{url}")

The key is safe in a page or an app: it becomes public when one first uses it.
`weir project list` shows it again. The console is at {admin_url}.

"#
    )
}

fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
