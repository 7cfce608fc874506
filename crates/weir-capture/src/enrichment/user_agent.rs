//! The browser, system and kind of device in a user agent.
//!
//! The names are those that posthog-js sends, so that a breakdown has one row for each browser
//! whichever SDK sent the event. Parser libraries have other names, such as `Edge`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Browsers append little, so what lies beyond this is not read.
const MAX_READ_BYTES: usize = 512;

/// The first row wins of which the user agent has every marker. A browser also names those that it
/// descends from, so it comes before them.
type Names = &'static [(&'static [&'static str], &'static str)];

const BROWSERS: Names = &[
    (&[" OPR/"], "Opera"),
    (&["SamsungBrowser/"], "Samsung Internet"),
    (&["Edg/"], "Microsoft Edge"),
    (&["Edge/"], "Microsoft Edge"),
    (&["Vivaldi/"], "Vivaldi"),
    (&["YaBrowser/"], "Yandex"),
    (&["DuckDuckGo/"], "DuckDuckGo"),
    (&["Ddg/"], "DuckDuckGo"),
    (&["FBIOS"], "Facebook Mobile"),
    (&["UCBrowser/"], "UC Browser"),
    (&["CriOS/"], "Chrome iOS"),
    (&["Chrome/"], "Chrome"),
    (&["FxiOS/"], "Firefox iOS"),
    (&["Safari", "Android"], "Android Mobile"),
    (&["Safari", "Mobile"], "Mobile Safari"),
    (&["Safari"], "Safari"),
    (&["Firefox/"], "Firefox"),
    (&["Trident/"], "Internet Explorer"),
];
const SYSTEMS: Names = &[
    (&["Xbox"], "Xbox"),
    (&["PlayStation"], "PlayStation"),
    (&["Nintendo"], "Nintendo"),
    (&["Windows"], "Windows"),
    (&["iPhone"], "iOS"),
    (&["iPad"], "iOS"),
    (&["Android"], "Android"),
    (&["Macintosh"], "Mac OS X"),
    (&["CrOS"], "Chrome OS"),
    (&["Linux"], "Linux"),
];

/// The values of `$browser`, `$os` and `$device_type`, as far as they are known.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Device(pub [Option<Cow<'static, str>>; 3]);

impl Device {
    pub fn of(user_agent: &str) -> Self {
        let text = &user_agent[..user_agent.floor_char_boundary(MAX_READ_BYTES)];
        let has = |marker: &&str| text.contains(marker);
        let find = |names: Names| names.iter().find(|it| it.0.iter().all(has)).map(|it| it.1);
        let system = find(SYSTEMS);
        let kind = system.map(|system| match system {
            "Xbox" | "PlayStation" | "Nintendo" => "Console",
            "iOS" if has(&"iPad") => "Tablet",
            // The browser of an Android tablet leaves out `Mobile`. An app's user agent always does.
            "Android" if !has(&"Mobile") && has(&"Mozilla/") => "Tablet",
            "iOS" | "Android" => "Mobile",
            _ => "Desktop",
        });
        Self([find(BROWSERS), system, kind].map(|it| it.map(Into::into)))
    }

    /// A request's own user agent describes the user only if a browser has sent it.
    pub fn of_header(user_agent: &str) -> Option<Self> {
        user_agent.starts_with("Mozilla/").then(|| Self::of(user_agent))
    }
}
