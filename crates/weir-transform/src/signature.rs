//! Signs requests to workers per the Standard Webhooks specification, so its libraries can verify.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use weir_core::Timestamp;

use crate::Invalid;

pub const HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];
const PREFIX: &str = "whsec_";
const MIN_KEY_BYTES: usize = 24;
const TOLERANCE_SECONDS: u64 = 300;

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn text_of(random: [u8; 32]) -> String {
        PREFIX.to_owned() + &BASE64_STANDARD.encode(random)
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let key = text.trim().strip_prefix(PREFIX).and_then(|it| BASE64_STANDARD.decode(it).ok());
        key.filter(|key| key.len() >= MIN_KEY_BYTES).map(Self).ok_or_else(|| {
            Invalid(format!(
                "a secret is `{PREFIX}` and the base64 of {MIN_KEY_BYTES} random bytes or more, as \
                 from: echo {PREFIX}$(openssl rand -base64 32)"
            ))
        })
    }

    /// Signs a request, and returns the values for [`HEADERS`] in order.
    pub fn sign(&self, id: String, now: Timestamp, body: &[u8]) -> [String; 3] {
        let seconds = (now.0 / 1_000_000).to_string();
        let signature =
            BASE64_STANDARD.encode(self.mac(&id, &seconds, body).finalize().into_bytes());
        [id, seconds, format!("v1,{signature}")]
    }

    pub fn verify(
        &self,
        [id, seconds, signatures]: [&str; 3],
        now: Timestamp,
        body: &[u8],
    ) -> Result<(), &'static str> {
        let mac = self.mac(id, seconds, body);
        let signatures = signatures.split(' ').filter_map(|it| it.strip_prefix("v1,"));
        let mut signatures = signatures.filter_map(|it| BASE64_STANDARD.decode(it).ok());
        if !signatures.any(|signature| mac.clone().verify_slice(&signature).is_ok()) {
            return Err("the signature is missing, or made with another secret");
        }
        match seconds.parse().map(|then| (now.0 / 1_000_000).abs_diff(then)) {
            Ok(..=TOLERANCE_SECONDS) => Ok(()),
            _ => Err("the request's time is over five minutes off"),
        }
    }

    fn mac(&self, id: &str, seconds: &str, body: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update(format!("{id}.{seconds}.")).chain_update(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_its_secret_its_body_and_five_minutes() {
        let [secret, other] =
            [1, 2].map(|byte| Secret::parse(&Secret::text_of([byte; 32])).unwrap());
        let headers = secret.sign("msg_1".into(), Timestamp(1_000_000), b"{}");
        let headers = headers.each_ref().map(String::as_str);
        let checks =
            [(&secret, 301, b"{}"), (&other, 1, b"{}"), (&secret, 1, b"[]"), (&secret, 302, b"{}")];
        let results = checks
            .map(|(it, at, body)| it.verify(headers, Timestamp(at * 1_000_000), body).is_ok());
        assert_eq!(results, [true, false, false, false]);
    }
}
