//! What the first start prints.

use std::io::{self, Write};
use std::path::Path;

use crate::data_dir;

pub fn print(url: &str, key: &str, data: &Path) {
    if let Err(error) = io::stdout().write_all(text(url, key, data).as_bytes()) {
        tracing::warn!(%error, "the new project's key was not printed; see `weir project list`");
    }
}

fn text(url: &str, key: &str, data: &Path) -> String {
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

`weir project list` shows the key again.

"#
    )
}

fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
