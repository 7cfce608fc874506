//! The settings for signing in by OpenID Connect.

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;
use weir_api::GroupRole;

use super::values::{self, Time};

#[derive(Deserialize)]
pub struct Oidc {
    #[serde(deserialize_with = "values::secret_url")]
    issuer: Option<Url>,
    #[serde(deserialize_with = "values::optional")]
    client_id: Option<String>,
    #[serde(deserialize_with = "values::optional")]
    client_secret: Option<String>,
    #[serde(deserialize_with = "values::secret_url")]
    console_url: Option<Url>,
    scopes: Vec<String>,
    groups_claim: String,
    roles: Vec<GroupRole>,
    session: Time,
}

impl Oidc {
    pub fn settings(&self) -> Result<Option<weir_api::Oidc>> {
        let Some(issuer) = self.issuer.clone() else { return Ok(None) };
        let console_url = self.console_url.clone().context("oidc.issuer needs oidc.console_url")?;
        for (name, url) in [("issuer", &issuer), ("console_url", &console_url)] {
            ensure!(
                weir_api::Oidc::is_private(url),
                "oidc.{name} must use https, unless it is on this machine"
            );
        }
        ensure!(
            !self.roles.is_empty(),
            "oidc.roles gives no group a role, so nobody could sign in"
        );
        Ok(Some(weir_api::Oidc {
            issuer,
            console_url,
            client_id: self.client_id.clone().context("oidc.issuer needs oidc.client_id")?,
            client_secret: self
                .client_secret
                .clone()
                .context("oidc.issuer needs oidc.client_secret")?,
            scopes: self.scopes.clone(),
            groups_claim: self.groups_claim.clone(),
            roles: self.roles.clone(),
            session: self.session.0,
        }))
    }
}
