//! Identifies a request's client: its IP address, and whether it is a browser or a phone.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, header};
use ipnet::IpNet;

/// The client's IP: the nearest hop that is not a trusted proxy, as earlier hops may be forged.
pub(crate) fn address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter();
    let mut hops = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).rev();
    let mut client = peer.to_canonical();
    while trusted.iter().any(|proxies| proxies.contains(&client)) {
        let Some(hop) = hops.next().and_then(parse_hop) else { break };
        client = hop.to_canonical();
    }
    client
}

struct PhoneSdk {
    /// The SDK's name in `User-Agent`, without the version.
    name: &'static str,
    /// Whether only phones use this name, so that a request proves its key is shipped in an app.
    is_device_only: bool,
    /// Whether it deletes its queue after four failures in a row. `deploy/nginx.conf` lists these.
    drops_queue: bool,
}

/// PostHog's Android and iOS SDKs, and the names that they take inside other frameworks.
const POSTHOG_PHONES: [PhoneSdk; 8] = [
    PhoneSdk { name: "capacitor-posthog", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-android", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-flutter", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-ios", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-java", is_device_only: false, drops_queue: true },
    PhoneSdk { name: "posthog-kmp", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-react-native", is_device_only: true, drops_queue: true },
    PhoneSdk { name: "posthog-unity", is_device_only: true, drops_queue: false },
];
/// Prefixes of products in the user agents of browsers, phones and Segment's phone SDKs.
const OTHER_DEVICES: [&str; 5] =
    ["Mozilla/", "Dalvik/", "CFNetwork/", "analytics-android", "analytics-ios"];
/// User agents that both phones and servers use.
const PHONES_OR_SERVERS: [&str; 3] = ["analytics-kotlin", "okhttp/", "Dart/"];

pub(crate) fn drops_its_queue(user_agent: &[u8]) -> bool {
    let mut sdks = POSTHOG_PHONES.iter().filter(|it| it.drops_queue);
    sdks.any(|it| matches!(user_agent.strip_prefix(it.name.as_bytes()), Some([b'/', ..])))
}

pub(crate) fn may_be_a_phone(user_agent: &str) -> bool {
    PHONES_OR_SERVERS.iter().any(|it| user_agent.starts_with(it))
}

/// Whether the client is a browser or a phone. A page cannot suppress these headers.
pub(crate) fn is_a_device(headers: &HeaderMap) -> bool {
    let agent = headers.get(header::USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let phones = POSTHOG_PHONES.iter().filter(|it| it.is_device_only).map(|it| it.name);
    let devices = phones.chain(OTHER_DEVICES);
    headers.contains_key(header::ORIGIN)
        || headers.contains_key("sec-fetch-site")
        || agent.split(' ').any(|product| devices.clone().any(|it| product.starts_with(it)))
}

/// Parses one entry of `X-Forwarded-For`, to which some proxies add a port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trusted_proxies_are_believed() {
        for (peer, forwarded, client) in [
            ("192.0.2.9", "198.51.100.1", "192.0.2.9"),
            ("10.0.0.1", "198.51.100.1", "198.51.100.1"),
            ("::ffff:10.0.0.1", "203.0.113.7, 198.51.100.1:443, 10.0.0.2", "198.51.100.1"),
            ("10.0.0.1", "198.51.100.1, unknown", "10.0.0.1"),
            ("10.0.0.1", "[2001:db8::1]:443", "2001:db8::1"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", forwarded.parse().unwrap());
            let found = address(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]);
            assert_eq!(found.to_string(), client, "{peer} forwarding {forwarded}");
        }
    }
}
