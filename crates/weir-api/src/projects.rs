//! The routes for projects, keys, tokens, the block list and upstreams.

use axum::{Extension, Json};
use ipnet::IpNet;
use weir_api_types::{ListedKey, ListedToken, ProjectChange, UpstreamStatus};
use weir_capture::AccessRole::{Admin, Operator};
use weir_capture::Capture;
use weir_capture::{Project, ProjectError, Projects, Rates, Upstream};
use weir_core::{Clock, SystemClock, Timestamp};
use weir_jobs::forwarding::Forwarding;
use weir_jobs::projects::FIRST_NAME;
use weir_jobs::projects::ProjectBook;

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;

pub async fn keys(
    capture: Use<Capture>,
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<ListedKey>> {
    let mut all = Vec::new();
    for Project { name, keys, .. } in projects.current().all() {
        all.extend(keys.iter().map(|key| ListedKey {
            project: name.clone(),
            key: key.clone(),
            rates: capture.rates_of(key),
        }));
    }
    all.retain(|it| caller.has_in(&it.project, Admin));
    Json(all)
}

pub async fn tokens(
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<ListedToken>> {
    let mut all = Vec::new();
    for Project { name, read_tokens, .. } in projects.current().all() {
        all.extend(read_tokens.iter().map(|it| ListedToken {
            project: name.clone(),
            name: it.name.clone(),
            created_at: it.created_at,
        }));
    }
    all.retain(|it| caller.has_in(&it.project, Admin));
    Json(all)
}

pub async fn blocked(projects: Use<ProjectBook>) -> Json<Vec<IpNet>> {
    Json(projects.current().blocked().iter().copied().collect())
}

pub async fn forced(
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
) -> Json<Vec<String>> {
    let projects = projects.current();
    Json(
        projects
            .all()
            .iter()
            .filter(|it| caller.has_in(&it.name, Operator))
            .flat_map(Project::forced)
            .collect(),
    )
}

pub async fn upstreams(
    forwarding: Use<Forwarding>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<UpstreamStatus>>, Error> {
    let all = forwarding.survey().await?.into_iter();
    Ok(Json(all.filter(|it| caller.has_in(&it.project, Operator)).collect()))
}

pub async fn list(projects: Use<ProjectBook>) -> Json<Vec<Project>> {
    Json(projects.current().all().to_vec())
}

pub async fn change(
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
    Json(change): Json<ProjectChange>,
) -> Result<(), Error> {
    authorise(&caller, &change, &projects.current())?;
    let now = SystemClock.now();
    projects.change(|projects| Ok(apply(projects, change.clone(), now)?)).await?;
    projects.wait_for_other_nodes().await;
    Ok(())
}

/// The route itself has seen to it that the caller is an operator of the project.
fn authorise(caller: &Caller, change: &ProjectChange, projects: &Projects) -> Result<(), Error> {
    // Old apps go on sending with a revoked key, so whoever takes it over gets their events.
    if let ProjectChange::AddKey { key, .. } = change
        && projects.find_key(key).is_some_and(|(owner, _)| !caller.has_in(&owner.name, Admin))
    {
        caller.require_everywhere(Admin)?;
    }
    match change {
        ProjectChange::ForceOverflow { .. }
        | ProjectChange::LiftOverflow { .. }
        | ProjectChange::Partition { .. } => Ok(()),
        ProjectChange::Block { .. } | ProjectChange::Unblock { .. } => {
            caller.require_everywhere(Operator)
        }
        // An upstream makes the server call an address of the caller's choice.
        ProjectChange::Create { .. } | ProjectChange::SetUpstream { .. } => {
            caller.require_everywhere(Admin)
        }
        ProjectChange::AddKey { project, .. }
        | ProjectChange::SetKey { project, .. }
        | ProjectChange::RevokeKey { project, .. }
        | ProjectChange::AddToken { project, .. }
        | ProjectChange::RevokeToken { project, .. }
        | ProjectChange::SetGroupType { project, .. } => match project {
            Some(project) => caller.project(Some(project), Admin).map(drop),
            None => caller.require_everywhere(Admin),
        },
    }
}

fn apply(
    projects: &mut Projects,
    change: ProjectChange,
    now: Timestamp,
) -> Result<(), ProjectError> {
    match change {
        ProjectChange::Create { project, key } => {
            projects.create(&project, now)?;
            projects.add_key(Some(&project), FIRST_NAME, &key, now)
        }
        ProjectChange::AddKey { project, name, key, is_public, is_private } => {
            projects.add_key(project.as_deref(), &name, &key, now)?;
            if is_public || is_private {
                projects.key_mut(project.as_deref(), &key)?.mark(is_public);
            }
            Ok(())
        }
        ProjectChange::SetKey { project, key, is_public, quota, resets_quota } => {
            let key = projects.key_mut(project.as_deref(), &key)?;
            let old = if resets_quota { Rates::default() } else { key.quota };
            key.quota =
                Rates { key: quota.key.or(old.key), address: quota.address.or(old.address) };
            is_public.into_iter().for_each(|it| key.mark(it));
            Ok(())
        }
        ProjectChange::AddToken { project, name, token } => {
            projects.find_mut(project.as_deref())?.add_token(&name, &token, now)
        }
        ProjectChange::RevokeToken { project, name } => {
            projects.find_mut(project.as_deref())?.revoke_token(&name)
        }
        ProjectChange::Block { networks } => projects.block(&networks),
        ProjectChange::Unblock { networks } => projects.unblock(&networks),
        ProjectChange::SetUpstream { project, protocol, upstream } => {
            projects.reroute(project.as_deref(), |it| {
                let slot = it.upstreams.entry(protocol).or_default();
                *slot = Upstream {
                    has_forwarded: slot.has_forwarded || upstream.forwards,
                    removed_at: if upstream.url.is_none() { Some(now) } else { slot.removed_at },
                    ..upstream.checked()?
                };
                Ok(())
            })
        }
        ProjectChange::RevokeKey { project, key } => {
            projects.revoke_key(project.as_deref(), &key, now)
        }
        ProjectChange::Partition { project, by_event } => {
            projects.reroute(project.as_deref(), |it| {
                it.partitions_by_event = by_event;
                Ok(())
            })
        }
        ProjectChange::SetGroupType { project, name } => {
            projects.find_mut(project.as_deref())?.policy.set_segment_group_type(Some(&name))
        }
        ProjectChange::ForceOverflow { project, sender } => {
            let sender = bare(projects.find(project.as_deref())?, sender.as_deref());
            projects.reroute(project.as_deref(), |it| it.force(sender))
        }
        ProjectChange::LiftOverflow { project, sender } => {
            let sender = bare(projects.find(project.as_deref())?, sender.as_deref());
            projects.reroute(project.as_deref(), |it| it.lift(sender))
        }
    }
}

/// Strips any `project:` prefix from a sender, since users paste partition keys from `weir status`.
fn bare<'a>(project: &Project, sender: Option<&'a str>) -> Option<&'a str> {
    let sender = sender?;
    Some(sender.strip_prefix(&format!("{}:", project.name)).unwrap_or(sender))
}
