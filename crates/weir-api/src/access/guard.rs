//! Applies a route's rule to a request, and writes the audit log.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::MethodRouter;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use weir_jobs::audit_log::{self, AuditLog};

use super::caller::{Caller, Gate, bearer, unknown_token};
use super::detail::{describe, tables_in};
use super::policy::{Reach, Rule, rule_of};
use crate::error::Error;
use crate::lines;

/// A body's members, unparsed, so that numbers keep their spelling.
type Members = BTreeMap<String, Box<RawValue>>;

pub struct Guard {
    pub gate: Arc<Gate>,
    /// `None` on a read-only server.
    pub audit_log: Option<Arc<AuditLog>>,
}

impl Guard {
    /// Puts the route behind its rule. Also returns what the API's description says of that.
    pub fn protect<S: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        (method, path): (&str, &str),
        route: MethodRouter<S>,
    ) -> (MethodRouter<S>, Option<Value>) {
        let rule = rule_of(method, path).unwrap_or_else(|| panic!("{method} {path} has no rule"));
        if rule.reach == Reach::Anyone {
            return (route, None);
        }
        let needs = json!({"role": rule.role, "in_all_projects": rule.reach == Reach::Server});
        (
            route.route_layer(middleware::from_fn_with_state((self.clone(), rule), admit)),
            Some(needs),
        )
    }

    /// Call it before the action, and do not take that if this fails.
    pub async fn record(
        &self,
        who: &str,
        action: &str,
        project: Option<&str>,
        detail: &str,
    ) -> Result<(), Error> {
        let Some(log) = &self.audit_log else {
            audit_log::announce(who, action, project, detail);
            return Ok(());
        };
        let recorded = log.record(who, action, project, detail).await;
        recorded.map_err(|error| Error(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
    }

    /// The cause is left out, since it may quote a user's data.
    pub async fn record_failure(&self, who: &str, action: &str, project: Option<&str>) {
        if let Err(Error(_, cause)) = self.record(who, action, project, "that has failed").await {
            tracing::warn!(who, action, cause, "the audit log lacks a failure");
        }
    }

    pub async fn record_export(
        &self,
        who: &str,
        project: Option<&str>,
        sql: &str,
    ) -> Result<(), Error> {
        let projects = self.gate.projects.get();
        let only = projects.find(None).ok().map(|it| &*it.name);
        self.record(who, "export", project.or(only), &tables_in(sql, project, &projects)).await
    }
}

async fn admit(
    State((guard, rule)): State<(Arc<Guard>, Rule)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let caller = guard.gate.caller_of(bearer(request.headers()).ok_or_else(unknown_token)?)?;
    match rule.reach {
        Reach::Queries if caller.is_read_token => {}
        _ if caller.is_read_token => return Err(unknown_token()),
        Reach::Server => caller.require_everywhere(rule.role)?,
        _ => caller.require_somewhere(rule.role)?,
    }
    let mut members = Members::new();
    if rule.reach == Reach::Project || !rule.members.is_empty() {
        (request, members) = confined(request, &caller, rule).await?;
    }
    let value = |name: &str| members.get(name).map(|it| serde_json::from_str::<Value>(it.get()));
    let is_dry = rule.has_dry_run && matches!(value("is_dry_run"), Some(Ok(Value::Bool(true))));
    let who = caller.name.clone();
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(guard.clone());
    let Some(action) = rule.action.filter(|_| !is_dry) else { return Ok(next.run(request).await) };

    let (projects, named) = (guard.gate.projects.get(), project_in(&members)?);
    let only = || {
        projects.find(None).ok().filter(|_| rule.reach == Reach::Project).map(|it| it.name.clone())
    };
    let project = named.or_else(only);
    // A token may be given by mistake, in the place of its name.
    let is_token =
        |it: &Value| it.as_str().is_some_and(|it| guard.gate.caller_of(it.trim()).is_ok());
    let described = |name: &&str| {
        let value = value(name)?.ok().filter(|it| *name == "key" || !is_token(it))?;
        describe(name, &value, project.as_deref(), &projects)
    };
    let detail =
        Vec::from_iter(rule.members.iter().filter(|it| **it != "project").filter_map(described));
    guard.record(&who, action, project.as_deref(), &detail.join("; ")).await?;
    let response = next.run(request).await;
    if !response.status().is_success() {
        let detail = format!("that has failed with {}", response.status());
        guard.record(&who, action, project.as_deref(), &detail).await?;
    }
    Ok(lines::on_failure(response, move || {
        let (guard, who, project) = (guard.clone(), who.clone(), project.clone());
        async move { guard.record_failure(&who, action, project.as_deref()).await }
    }))
}

/// Reads the body, and checks or fills in its project. The handler gets the body as it is written
/// here, so a member that is repeated cannot mean one thing to the check and another to the handler.
async fn confined(
    request: Request,
    caller: &Caller,
    rule: Rule,
) -> Result<(Request, Members), Error> {
    let (head, body) = request.into_parts();
    let body = Bytes::from_request(Request::from_parts(head.clone(), body), &()).await;
    let body = body.map_err(|it| Error(it.status(), it.body_text()))?;
    let mut members: Members = serde_json::from_slice(&body).map_err(malformed)?;
    if rule.reach == Reach::Project
        && let Some(project) = caller.project(project_in(&members)?.as_deref(), rule.role)?
    {
        members.insert("project".into(), to_raw_value(&project)?);
    }
    Ok((Request::from_parts(head, Body::from(serde_json::to_vec(&members)?)), members))
}

fn project_in(members: &Members) -> Result<Option<String>, Error> {
    members.get("project").map_or(Ok(None), |it| serde_json::from_str(it.get()).map_err(malformed))
}

fn malformed(error: serde_json::Error) -> Error {
    Error(
        StatusCode::BAD_REQUEST,
        format!("the body must be an object in JSON, with any project as text: {error}"),
    )
}
