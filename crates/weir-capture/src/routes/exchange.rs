//! What all event requests share: reading and decoding the body, quotas, and responses.

use std::borrow::Cow;
use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;

use axum::extract::{ConnectInfo, Request};
use axum::http::header::{self, AsHeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use crate::admission::Admission;
use crate::dialects::Sender;
use crate::directory::{Directory, Grant};
use crate::encoding::{self, Hints};
use crate::enrichment::Device;
use crate::quota::{Accounts, Quotas};
use crate::skew::Skews;
use crate::{Admitted, Capture, Protocol, Reason, Refusal, Settings, client};

/// A request whose body has become JSON text, unless its route wants it raw.
pub(super) struct Arrival<'r> {
    pub text: &'r [u8],
    pub sender: Sender,
    pub directory: &'r Directory,
    pub settings: &'r Settings,
    head: &'r Parts,
    quotas: &'r Quotas,
    skews: &'r Skews,
    /// The quota buckets to charge. Set once the request's project key is known.
    accounts: Cell<Accounts>,
}

/// The records, and what to answer once they are durable.
pub(super) type Decoded = Result<(Admitted, Response), Refusal>;

/// Reads and decodes a request. It never awaits after reading, so a thread holds one inflated body.
pub(super) async fn receive(
    capture: &Capture,
    request: Request,
    is_raw: bool,
    decode: impl FnOnce(&Arrival) -> Decoded,
) -> Decoded {
    let (settings, (head, body)) = (&capture.settings, request.into_parts());
    // Read the clock before the body, or a slow upload would look like client clock skew.
    let now = capture.clock.now();
    let address = sender_of(capture, &head)?;
    let body = capture.budget.read(body, settings).await?;
    let text = if is_raw { body.bytes().into() } else { decoded(&head, body.bytes(), settings)? };

    let device = header_of(&head, header::USER_AGENT).and_then(Device::of_header);
    let arrival = Arrival {
        text: if is_raw { &text } else { encoding::without_bom(&text) },
        sender: Sender { device, ..Sender::new(now, address, settings.record_ip) },
        directory: &capture.directory.load(),
        settings,
        head: &head,
        quotas: &capture.quotas,
        skews: &capture.skews,
        accounts: Cell::default(),
    };
    decode(&arrival).inspect(|(Admitted { records, forced, copies, .. }, _)| {
        // A forwarded copy may be larger than its event, so the larger size is charged.
        let copied = copies.as_ref().map_or(0, |(_, it)| it.size_bytes());
        let bytes = copied.max(records.size_bytes() + forced.size_bytes());
        capture.quotas.charge(arrival.accounts.get(), bytes, Instant::now());
    })
}

/// The client's address, unless it is blocked.
pub(super) fn sender_of(capture: &Capture, head: &Parts) -> Result<IpAddr, Refusal> {
    let peer = head.extensions.get::<ConnectInfo<SocketAddr>>();
    let peer = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
    let address = client::address(peer, &head.headers, &capture.settings.trusted_proxies);
    match capture.directory.load().blocked.has(address) {
        true => Err(Reason::Blocked.because(format!("{address} is on the block list"))),
        false => Ok(address),
    }
}

pub(super) fn decoded<'a>(
    head: &Parts,
    body: &'a [u8],
    settings: &Settings,
) -> Result<Cow<'a, [u8]>, Refusal> {
    let content_encoding = header_of(head, header::CONTENT_ENCODING).unwrap_or_default();
    let hints = Hints { content_encoding, query: query_of(head) };
    encoding::decode(body, &hints, settings.max_inflated_bytes)
}

impl Arrival<'_> {
    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        header_of(self.head, name)
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> &[u8] {
        query_of(self.head)
    }

    pub fn credentials(&self, scheme: &str) -> Option<&str> {
        let (sent_scheme, credentials) = self.header(header::AUTHORIZATION)?.split_once(' ')?;
        sent_scheme.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
    }

    pub fn admission<'g>(
        &'g self,
        grant: &'g Grant,
        protocol: Option<Protocol>,
        source: &'static str,
        is_historical: bool,
    ) -> Result<Admission<'g>, Refusal> {
        let Grant { project, key_name, route, .. } = grant;
        grant.expose_if(|| client::is_a_device(&self.head.headers));
        if is_historical && grant.is_public() {
            let detail =
                format!("the key `{key_name}` is public, and may not use historical_migration");
            return Err(Reason::PublicKey.because(detail));
        }
        self.accounts.set(self.quotas.check(grant, self.sender.address, Instant::now())?);
        let forwards =
            |it: &Protocol| route.upstream(*it, &self.head.headers).is_some_and(|it| it.forwards);
        let (now, text_bytes) = (self.sender.now, self.text.len());
        let mut admission =
            Admission::new(self.settings, grant, source, now, text_bytes, is_historical);
        admission.skews = Some((self.skews, self.header(header::USER_AGENT).unwrap_or_default()));
        admission.forwards_to = protocol.filter(forwards);
        admission.admitted.copies =
            admission.forwards_to.map(|it| (it.outbox_of(project), Default::default()));
        Ok(admission)
    }
}

/// The project key that all of a request's events share. Differing keys refuse the request.
pub(super) fn agreed_key<'a>(
    mut keys: impl Iterator<Item = Cow<'a, str>>,
) -> Result<Option<Cow<'a, str>>, Refusal> {
    let first = keys.next();
    if keys.any(|other| Some(other.trim()) != first.as_deref().map(str::trim)) {
        return Err(Reason::UnknownKey.because("the events of one request have different keys"));
    }
    Ok(first)
}

pub(super) fn json_text(text: impl Into<axum::body::Body>) -> Response {
    const JSON: HeaderValue = HeaderValue::from_static("application/json");
    ([(header::CONTENT_TYPE, JSON)], text.into()).into_response()
}

/// A success response, which also gives the count of quarantined items if there are any.
pub(super) fn success(object: &'static str, quarantined: usize) -> Response {
    match quarantined {
        0 => json_text(object),
        _ => json_text(format!("{},\"quarantined\":{quarantined}}}", object.trim_end_matches('}'))),
    }
}

pub(super) fn header_of(head: &Parts, name: impl AsHeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}

pub(super) fn query_of(head: &Parts) -> &[u8] {
    head.uri.query().unwrap_or_default().as_bytes()
}
