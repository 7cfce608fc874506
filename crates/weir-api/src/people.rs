//! The routes for named tokens and the audit log.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use weir_api_types::*;
use weir_capture::{AccessRole, NamedToken, Rights};
use weir_core::{Clock, SystemClock};
use weir_jobs::audit_log::AuditLog;
use weir_jobs::projects::ProjectBook;
use weir_jobs::services::Services;

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::openapi::Api;

pub fn routes(api: &mut Api<Arc<Services>>) {
    api.get("/api/me", "Who the token stands for, and its roles", me).gives::<Me>();
    api.get("/api/people", "The named tokens and sessions, without their values", list)
        .gives::<Vec<ListedPerson>>();
    api.post("/api/people", "Create or revoke a named token", change)
        .takes::<PeopleChange>()
        .gives::<IssuedToken>();
    api.post("/api/audit-log", "The latest changes, exports and erasures, oldest first", audit_log)
        .takes::<AuditLogRequest>()
        .gives::<Vec<AuditEntry>>();
}

pub fn random_token() -> String {
    format!("weir_{}", weir_fs::random_hex::<24>())
}

async fn me(projects: Use<ProjectBook>, Extension(caller): Extension<Caller>) -> Json<Me> {
    let (Caller { name, rights, .. }, projects) = (caller, projects.current());
    let roles =
        projects.all().iter().filter_map(|it| Some((it.name.clone(), rights.role_in(&it.name)?)));
    let version = env!("CARGO_PKG_VERSION").into();
    Json(Me { name, everywhere: rights.everywhere, projects: roles.collect(), version })
}

async fn list(
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<ListedPerson>> {
    let (projects, now) = (projects.current(), SystemClock.now());
    let is_shown = |it: &&NamedToken| {
        caller.has_everywhere(AccessRole::Admin) && !(it.is_session && it.has_expired(now))
    };
    let listed = |it: &NamedToken| {
        let NamedToken { name, rights, created_at, expires_at, is_session, .. } = it.clone();
        ListedPerson { name, rights, created_at, expires_at, is_session }
    };
    Json(projects.named_tokens().iter().filter(is_shown).map(listed).collect())
}

async fn change(
    book: Use<ProjectBook>,
    Json(change): Json<PeopleChange>,
) -> Result<Json<IssuedToken>, Error> {
    let token = match change {
        PeopleChange::CreateToken { name, role, projects, expires_at } => {
            let (token, now, mut rights) = (random_token(), SystemClock.now(), Rights::default());
            let refuse = |message: &str| Err(Error(StatusCode::BAD_REQUEST, message.into()));
            if projects.as_ref().is_some_and(Vec::is_empty) {
                return refuse("a token needs a project, or null for all of them");
            } else if expires_at.is_some_and(|it| it <= now) {
                return refuse("the token would have expired already");
            }
            rights.grant(role, &projects.unwrap_or_default());
            let mut named = NamedToken::new(&name, &token, rights, now);
            named.expires_at = expires_at;
            book.change(|it| Ok(it.add_named_token(named.clone())?)).await?;
            Some(token)
        }
        PeopleChange::RevokeToken { name } => {
            book.change(|it| Ok(it.revoke_named_token(&name)?)).await?;
            None
        }
    };
    book.wait_for_other_nodes().await;
    Ok(Json(IssuedToken { token }))
}

async fn audit_log(
    log: Use<AuditLog>,
    Json(request): Json<AuditLogRequest>,
) -> Result<Json<Vec<AuditEntry>>, Error> {
    if request.limit > MAX_LISTED_ENTRIES {
        return Err(Error(
            StatusCode::BAD_REQUEST,
            format!("the limit may be up to {MAX_LISTED_ENTRIES}"),
        ));
    }
    Ok(Json(log.list(&request).await?))
}
