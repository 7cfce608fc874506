//! The role that each route takes, and what the audit log says of it. docs/access.md has the same by command.

use weir_capture::AccessRole::{self, Admin, Analyst, Operator, Viewer};

use self::Reach::{Anyone, Handler, Project, Queries, Server};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// It takes no token.
    Anyone,
    /// It takes the role in all projects.
    Server,
    /// It takes the role in the project that the body's member `project` names.
    Project,
    /// It takes the role in some project. The handler leaves the others out, or refuses.
    Handler,
    /// Like `Handler`, and a read token works too.
    Queries,
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub role: AccessRole,
    pub reach: Reach,
    /// What the audit log calls it. `None` if it changes nothing, or if its handler writes the entry.
    pub action: Option<&'static str>,
    /// The members of the body that the entry describes. With none, the body is not read.
    pub members: &'static [&'static str],
    /// Whether the handler changes nothing if the body has `is_dry_run`.
    pub has_dry_run: bool,
}

impl Rule {
    const fn logged(self, action: &'static str, members: &'static [&'static str]) -> Self {
        Self { action: Some(action), members, ..self }
    }

    const fn unless_dry(self) -> Self {
        Self { has_dry_run: true, ..self }
    }
}

const fn rule(role: AccessRole, reach: Reach) -> Rule {
    Rule { role, reach, action: None, members: &[], has_dry_run: false }
}

pub fn rule_of(method: &str, path: &str) -> Option<Rule> {
    let name = path.strip_prefix("/api/").unwrap_or(path);
    if method == "get" { of_get(name) } else { of_post(name) }
}

fn of_get(name: &str) -> Option<Rule> {
    Some(match name {
        "sign-in" => rule(Viewer, Anyone),
        "/metrics" => rule(Viewer, Server),
        "me" | "charts" | "alerts/data" => rule(Viewer, Handler),
        "destinations" | "upstreams" | "overflow" | "fixes" => rule(Operator, Handler),
        "status" | "history" | "doctor" | "alerts" | "blocked" | "setup" => rule(Operator, Server),
        "keys" | "tokens" | "people" => rule(Admin, Handler),
        "erasures" | "projects" => rule(Admin, Server),
        _ => return None,
    })
}

fn of_post(name: &str) -> Option<Rule> {
    let (operator, admin) = (rule(Operator, Project), rule(Admin, Project));
    let (server_operator, server_admin) = (rule(Operator, Server), rule(Admin, Server));
    Some(match name {
        "sign-in/start" | "sign-in/finish" => rule(Viewer, Anyone),
        "sql" => rule(Viewer, Queries),
        "sign-out" | "plans/versions" => rule(Viewer, Handler),
        "trace" | "tail" | "completeness" | "persons/show" | "persons/find" => {
            rule(Viewer, Project)
        }

        "export/plan" | "export/rows" => rule(Analyst, Queries),
        "plans/infer" | "plans/check" => rule(Analyst, Project),
        "charts" => rule(Analyst, Project).logged("change a chart", &["change", "name"]),

        "rules/try" | "destinations/test" | "destinations/failures" => operator,
        "projects" => operator.logged(
            "change a project",
            &["change", "name", "key", "is_public", "networks", "protocol", "by_event"],
        ),
        "quarantine/replay" => operator.logged("replay", &["items"]).unless_dry(),
        "persons/split" => operator.logged("split a person", &["distinct_id"]),
        "windows/recompute" => operator.logged("recompute windows", &["since", "until"]),
        "catalog/forget" => operator.logged("forget catalog names", &[]),
        "destinations/change" => operator.logged("change a destination", &["name", "change"]),

        "persons/check" | "alerts/check" | "import" | "import/state" => server_operator,
        "alerts/test" => server_operator.logged("test the alert webhook", &[]),
        "alerts/mute" => server_operator.logged("mute an alert", &["id", "until"]),
        "nodes/forget" => server_operator.logged("forget a node", &[]),
        "audit" => server_operator.logged("audit the store", &["repair", "accept_loss"]),
        "persons/rebuild" => server_operator.logged("rebuild persons", &[]),
        "catalog/rebuild" => server_operator.logged("rebuild the catalog", &[]),
        "import/persons" => server_operator.logged("import persons", &["project"]),

        "audit-log" => admin,
        "persons/export" => admin.logged("export a person", &["distinct_id"]),
        "erasures" => admin.logged("erase", &["what"]).unless_dry(),
        "fixes" => admin.logged("fix events", &["rules"]).unless_dry(),

        "people" => server_admin
            .logged("change a token", &["change", "name", "role", "projects", "expires_at"]),
        "fixes/undo" => server_admin.logged("undo a fix", &["id"]),
        "setup" => {
            server_admin.logged("apply a set-up", &["setup", "removals", "prunes"]).unless_dry()
        }
        "transform" => server_admin.logged("try or change workers", &["change"]),
        "destinations" => server_admin.logged("add a destination", &["name"]),
        "backup" => server_admin.logged("back up", &[]),
        "bucket/rescue" => server_admin.logged("rescue events", &[]),
        "reference/load" => server_admin.logged("load reference data", &[]),
        "reference/persons" => server_admin.logged("enrich from persons", &["project"]),
        "reference/remove" => server_admin.logged("remove reference data", &["name"]),
        _ => return None,
    })
}
