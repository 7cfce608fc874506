//! The console's files. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The content security policy forbids other hosts, inline scripts, text as markup, and framing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

pub fn router() -> Router {
    let files = files![
        "api.js",
        "chart.js",
        "completeness.js",
        "dom.js",
        "editor.js",
        "format.js",
        "frame.css",
        "health.js",
        "icon.svg",
        "index.html",
        "insights/answer.js",
        "insights/controls.js",
        "insights/question.js",
        "insights/sql.js",
        "main.js",
        "pages.css",
        "pages/catalog.js",
        "pages/dashboard.js",
        "pages/definition.js",
        "pages/destinations.js",
        "pages/examples.js",
        "pages/flow.js",
        "pages/insight.js",
        "pages/live.js",
        "pages/overview.js",
        "pages/people.js",
        "pages/person.js",
        "pages/projects.js",
        "pages/quality.js",
        "pages/quarantine.js",
        "pages/sender.js",
        "pages/senders.js",
        "pages/snippets.js",
        "pages/sql.js",
        "parts.css",
        "plot.js",
        "privacy.js",
        "sign-in.js",
        "state.js",
        "trace.js",
        "vendor/codemirror.js",
        "vendor/uPlot.iife.min.js",
        "vendor/uPlot.min.css"
    ];
    files.into_iter().fold(Router::new(), |router, (name, text)| {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // Browsers must revalidate, so that they never mix old and new files after an upgrade.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&path, get((headers, text)))
    })
}
