//! Parsers for the values of settings. A size or a time without a unit is refused: `10` could be
//! seconds or milliseconds, and a wrong guess could set a limit that is never reached.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error, IntoDeserializer};

const MAX_SECRET_LEN: usize = 256;
const LONGEST_TIME: Duration = Duration::from_secs(36_500 * 86_400);

/// A size in bytes, between `MIN` and `MAX`.
#[derive(Clone, Copy)]
pub struct Size<const MIN: u64, const MAX: u64 = { u64::MAX }>(pub u64);

#[derive(Clone, Copy)]
pub struct Time(pub Duration);

fn with_unit<'de, D: Deserializer<'de>>(from: D, example: &str) -> Result<String, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(text) if text.ends_with(char::is_alphabetic) => Ok(text),
        _ => Err(Error::custom(format!("it needs a unit, as in {example:?}"))),
    }
}

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Size<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match with_unit(from, "20MiB")?.parse::<ByteSize>().map_err(Error::custom)?.0 {
            size if size < MIN => Err(Error::custom(format!("the least is {}", ByteSize(MIN)))),
            size if size > MAX => Err(Error::custom(format!("the most is {}", ByteSize(MAX)))),
            size => Ok(Self(size)),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match humantime::parse_duration(&with_unit(from, "10s")?).map_err(Error::custom)? {
            Duration::ZERO => Err(Error::custom("it must be longer than nothing")),
            time if time > LONGEST_TIME => Err(Error::custom("the most is 100 years")),
            time => Ok(Self(time)),
        }
    }
}

pub fn or_off<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(text) if text == "off" => Ok(None),
        value => T::deserialize(value.into_deserializer()).map(Some).map_err(Error::custom),
    }
}

pub fn exactly<'de, D: Deserializer<'de>, const N: usize>(from: D) -> Result<[Time; N], D::Error> {
    Vec::deserialize(from)?.try_into().map_err(|_| Error::custom(format!("it must list {N} times")))
}

pub fn address<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    resolve(String::deserialize(from)?)
}

pub fn optional_address<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<SocketAddr>, D::Error> {
    optional(from)?.map(resolve).transpose()
}

/// Parses a percentage of the log's size. The minimum is 10, or one segment could fill it.
pub fn share<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
    let share = u8::deserialize(from).ok().filter(|it| (10..=100).contains(it));
    share.ok_or_else(|| Error::custom("it must be a number from 10 to 100"))
}

fn resolve<E: Error>(text: String) -> Result<SocketAddr, E> {
    let wrong = |cause| E::custom(format!("{cause}; write it as in \"127.0.0.1:8000\""));
    let found = text.to_socket_addrs().map_err(|e| wrong(e.to_string()))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| wrong("the name has no address".into()))
}

pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    (text.parse().or_else(|_| text.parse::<IpAddr>().map(|it| it.to_canonical().into())))
        .map_err(|_| "write it as 203.0.113.7, 203.0.113.0/24 or 2001:db8::/32")
}

pub fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    let parse = |text: String| {
        network(&text)
            .map_err(|advice| Error::custom(format!("{text:?} is no address or network; {advice}")))
    };
    Vec::deserialize(from)?.into_iter().map(parse).collect()
}

/// Parses a secret, trimming whitespace left by pasting. Errors never quote the value.
pub fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    match value.as_str().map(str::trim) {
        Some("") => Ok(None),
        Some(text)
            if text.len() <= MAX_SECRET_LEN && text.bytes().all(|c| c.is_ascii_graphic()) =>
        {
            Ok(Some(text.into()))
        }
        _ => Err(Error::custom(format!(
            "it must be a string of up to {MAX_SECRET_LEN} ASCII characters, with no spaces"
        ))),
    }
}

/// Parses a string, with `None` for empty. Errors never quote it, since URLs hold passwords.
pub fn optional<'de, D: Deserializer<'de>, T: From<String>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    let text = value.as_str().ok_or_else(|| Error::custom("it must be a string"))?.trim();
    Ok((!text.is_empty()).then(|| text.to_owned().into()))
}

/// An optional HTTP URL. Errors never quote the value.
pub fn secret_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<reqwest::Url>, D::Error> {
    let parse = |text: String| {
        let url =
            reqwest::Url::parse(&text).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        url.ok_or_else(|| Error::custom("it must be a URL that begins with https:// or http://"))
    };
    optional(from)?.map(parse).transpose()
}

/// A list of strings. Errors never quote the values.
pub fn secrets<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    value.try_into().map_err(|_| Error::custom("it must be a list of strings"))
}

/// A name that is safe to put unescaped into SQL and topic names.
pub fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && (1..=100).contains(&name.len()) {
        return Ok(name);
    }
    Err(Error::custom("use 1 to 100 letters, digits, `-`, `_` and `.`"))
}

pub fn level<'de, D: Deserializer<'de>>(from: D) -> Result<tracing::Level, D::Error> {
    String::deserialize(from)?.parse().map_err(Error::custom)
}
