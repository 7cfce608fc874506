//! The authorization code flow with PKCE, and the roles that a provider's groups have.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openid::error::StandardClaimsSubjectMissing;
use openid::{
    CompactJson, CustomClaims, Discovered, Options, StandardClaims, StandardClaimsSubject, Token,
};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weir_api_types::{FinishSignIn, SignInStarted};
use weir_capture::{AccessRole, Rights};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAME_CHARS: usize = 200;

pub struct Oidc {
    pub issuer: Url,
    pub client_id: String,
    pub client_secret: String,
    pub console_url: Url,
    pub scopes: Vec<String>,
    pub groups_claim: String,
    pub roles: Vec<GroupRole>,
    pub session: Duration,
}

/// Written as `group=role`, or as `group=role@project`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct GroupRole {
    group: String,
    role: AccessRole,
    project: Option<String>,
}

pub struct User {
    pub name: String,
    pub subject: String,
    pub groups: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(flatten)]
    standard: StandardClaims,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct UserInfo(Map<String, Value>);

impl CompactJson for Claims {}
impl CompactJson for UserInfo {}

impl CustomClaims for Claims {
    fn standard_claims(&self) -> &StandardClaims {
        &self.standard
    }
}

impl StandardClaimsSubject for UserInfo {
    fn sub(&self) -> Result<&str, StandardClaimsSubjectMissing> {
        self.0.get("sub").and_then(Value::as_str).ok_or(StandardClaimsSubjectMissing)
    }
}

impl TryFrom<String> for GroupRole {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (group, rest) =
            text.rsplit_once('=').ok_or("write each as group=role, or as group=role@project")?;
        let (role, project) =
            rest.split_once('@').map_or((rest, None), |it| (it.0, Some(it.1.trim().into())));
        Ok(Self { group: group.trim().into(), role: AccessRole::from_str(role.trim())?, project })
    }
}

impl Oidc {
    /// Whether what is sent to the URL is safe from the network.
    pub fn is_private(url: &Url) -> bool {
        url.scheme() == "https"
            || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
    }

    pub(super) async fn start(&self) -> Result<SignInStarted> {
        let [state, nonce] = [(); 2].map(|()| weir_fs::random_hex::<16>());
        let options = Options {
            scope: Some(self.scopes.join(" ")),
            state: Some(state.clone()),
            nonce: Some(nonce.clone()),
            ..Options::default()
        };
        let (url, pkce) = self.client().await?.auth_url_with_new_pkce(&options);
        Ok(SignInStarted { url: url.into(), state, nonce, verifier: pkce.code_verifier().into() })
    }

    pub(super) async fn finish(
        &self,
        FinishSignIn { code, nonce, verifier }: &FinishSignIn,
    ) -> Result<User> {
        let client = self.client().await?;
        let mut token =
            Token::<Claims>::from(client.request_token_pkce(code, Some(verifier)).await?);
        let id_token = token.id_token.as_mut().context("the provider has sent no ID token")?;
        client.decode_token(id_token)?;
        client.validate_token(id_token, nonce.as_str(), None)?;
        let Value::Object(mut claims) = serde_json::to_value(id_token.payload()?)? else {
            unreachable!("claims are a struct")
        };
        // Some providers put only the subject into the ID token.
        if !claims.contains_key(&self.groups_claim) && client.config().userinfo_endpoint.is_some() {
            claims.extend(client.request_userinfo_custom::<UserInfo>(&token).await?.0);
        }
        let text = |name: &str| claims.get(name).and_then(Value::as_str);
        let subject = text("sub").context("the ID token has no subject")?.to_owned();
        // Where users choose their address, one could act in a colleague's name.
        let is_verified = claims.get("email_verified") == Some(&Value::Bool(true));
        let name = match text("email").or(text("preferred_username")) {
            Some(email) if is_verified && text("email").is_some() => email.into(),
            Some(claimed) => format!("{subject} ({claimed})"),
            None => subject.clone(),
        };
        let groups = match claims.get(&self.groups_claim) {
            Some(Value::Array(all)) => {
                all.iter().filter_map(Value::as_str).map(Into::into).collect()
            }
            one => one.and_then(Value::as_str).map(Into::into).into_iter().collect(),
        };
        // No named token has a colon, so nobody can take the name of one.
        Ok(User { name: format!("oidc:{name:.MAX_NAME_CHARS$}"), subject, groups })
    }

    pub(super) fn rights_of(&self, groups: &[String]) -> Rights {
        let mut rights = Rights::default();
        for GroupRole { role, project, .. } in
            self.roles.iter().filter(|it| groups.contains(&it.group))
        {
            rights.grant(*role, project.as_slice());
        }
        rights
    }

    /// The provider's addresses and keys are read each time, since it may rotate the keys at any time.
    async fn client(&self) -> Result<openid::Client<Discovered, Claims>> {
        let http = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let url = format!(
            "{}/.well-known/openid-configuration",
            self.issuer.as_str().trim_end_matches('/')
        );
        let config: openid::Config = http.get(url).send().await?.error_for_status()?.json().await?;
        ensure!(config.issuer == self.issuer, "oidc.issuer must be exactly {}", config.issuer);
        let urls = [&config.authorization_endpoint, &config.token_endpoint, &config.jwks_uri];
        let is_private = urls.into_iter().chain(&config.userinfo_endpoint).all(Self::is_private);
        ensure!(is_private, "the provider names an address without https");
        let keys = openid::jwks_insecure(&http, config.jwks_uri.clone()).await?;
        let (id, secret) = (self.client_id.clone(), self.client_secret.clone());
        Ok(openid::Client::new(
            config.into(),
            id,
            secret,
            self.console_url.to_string(),
            http,
            Some(keys),
        ))
    }
}
