//! Signing in to the console by OpenID Connect, which ends in a token that expires.
//!
//! The browser keeps the state of a sign-in, so any node can finish one that another has started.

mod provider;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use tokio::sync::Semaphore;
use weir_api_types::{FinishSignIn, IssuedToken, SignInStarted};
use weir_capture::NamedToken;
use weir_core::{Clock, SystemClock};
use weir_jobs::audit_log::AuditLog;
use weir_jobs::projects::ProjectBook;
use weir_jobs::services::Services;

pub use self::provider::{GroupRole, Oidc};
use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::openapi::Api;
use crate::people::random_token;

const MAX_BODY_BYTES: usize = 16 << 10;
/// These routes take no token, and each calls the provider.
static AT_ONCE: Semaphore = Semaphore::const_new(16);

type Settings = Extension<Option<Arc<Oidc>>>;

pub fn routes(api: &mut Api<Arc<Services>>) {
    let is_set_up = async |Extension(oidc): Settings| Json(oidc.is_some());
    api.get("/api/sign-in", "Whether people can sign in by OpenID Connect", is_set_up)
        .gives::<bool>();
    api.post("/api/sign-in/start", "Where to send a browser to sign in", start)
        .gives::<SignInStarted>();
    api.post("/api/sign-in/finish", "Exchange the provider's code for a token", finish)
        .with_bodies_of(MAX_BODY_BYTES)
        .takes::<FinishSignIn>()
        .gives::<IssuedToken>();
    api.post("/api/sign-out", "End the session, if a sign-in has made the token", sign_out)
        .gives_nothing();
}

async fn with_provider<T>(work: impl Future<Output = anyhow::Result<T>>) -> Result<T, Error> {
    let busy =
        |_| Error(StatusCode::SERVICE_UNAVAILABLE, "too many are signing in. Try again".into());
    let _turn = AT_ONCE.try_acquire().map_err(busy)?;
    work.await.map_err(|error| {
        Error(StatusCode::BAD_GATEWAY, format!("signing in has failed: {error:#}"))
    })
}

fn set_up(Extension(oidc): Settings) -> Result<Arc<Oidc>, Error> {
    oidc.ok_or_else(|| Error(StatusCode::NOT_FOUND, "the server has no oidc.issuer".into()))
}

async fn start(oidc: Settings) -> Result<Json<SignInStarted>, Error> {
    with_provider(set_up(oidc)?.start()).await.map(Json)
}

async fn finish(
    oidc: Settings,
    projects: Use<ProjectBook>,
    log: Use<AuditLog>,
    Json(request): Json<FinishSignIn>,
) -> Result<Json<IssuedToken>, Error> {
    let oidc = set_up(oidc)?;
    let user = with_provider(oidc.finish(&request)).await?;
    let rights = oidc.rights_of(&user.groups);
    if rights.highest().is_none() {
        let message = format!(
            "{} is in no group that oidc.roles gives a role. The provider names {} in the claim `{}`",
            user.name,
            if user.groups.is_empty() {
                "none".into()
            } else {
                format!("{:.500}", user.groups.join(", "))
            },
            oidc.groups_claim
        );
        return Err(Error(StatusCode::FORBIDDEN, message));
    }
    log.0
        .record(&user.name, "sign in", None, &format!("subject {}, as {rights}", user.subject))
        .await?;
    let (token, now) = (random_token(), SystemClock.now());
    let mut session = NamedToken::new(&user.name, &token, rights, now);
    (session.is_session, session.expires_at) = (true, Some(now.plus(oidc.session)));
    projects.change(|it| Ok(it.add_named_token(session.clone())?)).await?;
    projects.wait_for_other_nodes().await;
    Ok(Json(IssuedToken { token: Some(token) }))
}

async fn sign_out(
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
) -> Result<(), Error> {
    if projects.current().named_token(&caller.token).is_some_and(|it| it.is_session) {
        let end = projects.change(|it| {
            it.end_session(&caller.token);
            Ok(())
        });
        end.await?;
    }
    Ok(())
}
