//! Who a token stands for, and which projects a request of theirs may touch.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;
use weir_capture::AccessRole::{self, Admin, Viewer};
use weir_capture::{ADMIN_NAME, Rights};
use weir_core::{Clock, SystemClock};
use weir_jobs::projects::CurrentProjects;
use weir_store::sql::{DialectName, Query};

use crate::error::Error;

pub struct Gate {
    pub projects: Arc<CurrentProjects>,
    pub admin_token: String,
}

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub rights: Rights,
    /// A read token runs SQL and exports in its project, and can do nothing else.
    pub is_read_token: bool,
    pub token: String,
}

impl Gate {
    pub fn caller_of(&self, token: &str) -> Result<Caller, Error> {
        let (projects, mut rights, mut is_read_token) =
            (self.projects.get(), Rights::default(), false);
        let name = if token.as_bytes().ct_eq(self.admin_token.as_bytes()).into() {
            rights.grant(Admin, &[]);
            ADMIN_NAME.into()
        } else if let Some(named) = projects.named_token(token) {
            if named.has_expired(SystemClock.now()) {
                let message = format!("the token of {} has expired", named.name);
                return Err(Error(StatusCode::UNAUTHORIZED, message));
            }
            rights = named.rights.clone();
            named.name.clone()
        } else {
            let (project, read_token) = projects.read_token(token).ok_or_else(unknown_token)?;
            rights.grant(Viewer, std::slice::from_ref(&project.name));
            is_read_token = true;
            format!("{}/{}", project.name, read_token.name)
        };
        Ok(Caller { name, rights, is_read_token, token: token.into() })
    }
}

impl Caller {
    pub fn has_everywhere(&self, role: AccessRole) -> bool {
        self.rights.everywhere >= Some(role)
    }

    pub fn has_in(&self, project: &str, role: AccessRole) -> bool {
        self.rights.role_in(project) >= Some(role)
    }

    pub fn require_everywhere(&self, role: AccessRole) -> Result<(), Error> {
        self.has_everywhere(role).then_some(()).ok_or_else(|| self.lacks(role, " in all projects"))
    }

    pub fn require_somewhere(&self, role: AccessRole) -> Result<(), Error> {
        (self.rights.highest() >= Some(role)).then_some(()).ok_or_else(|| self.lacks(role, ""))
    }

    /// The project that a request acts on. It stays `None` only for one who has the role everywhere.
    pub fn project(&self, asked: Option<&str>, role: AccessRole) -> Result<Option<String>, Error> {
        self.require_somewhere(role)?;
        let own = Vec::from_iter(
            self.rights.projects.iter().filter(|it| *it.1 >= role).map(|it| &**it.0),
        );
        match (asked, &own[..]) {
            _ if self.has_everywhere(role) => Ok(asked.map(Into::into)),
            (Some(project), _) if self.has_in(project, role) => Ok(Some(project.into())),
            (Some(project), _) if self.has_in(project, Viewer) => {
                Err(self.lacks(role, &format!(" in {project}")))
            }
            (Some(_), _) => Err(forbidden("the token is for another project")),
            (None, [only]) => Ok(Some(only.to_string())),
            (None, _) => {
                let message = format!(
                    "choose one of the token's projects, as with --project: {}",
                    own.join(", ")
                );
                Err(Error(StatusCode::BAD_REQUEST, message))
            }
        }
    }

    /// Restricts a query to what the caller may read in this role.
    pub fn confine(&self, query: Query, role: AccessRole) -> Result<Query, Error> {
        // In that dialect a query can bypass the project filter.
        if query.dialect == DialectName::ClickHouse && !self.has_everywhere(Admin) {
            return Err(forbidden(
                "only an admin of all projects can use ClickHouse's dialect. `weir store reader-ddl` makes a user of ClickHouse's",
            ));
        }
        let project =
            self.project(query.project.as_deref(), if self.is_read_token { Viewer } else { role })?;
        Ok(Query { project, is_confined: !self.has_everywhere(Viewer), ..query })
    }

    fn lacks(&self, role: AccessRole, place: &str) -> Error {
        let Self { name, rights, .. } = self;
        forbidden(&format!("that takes the role {role}{place}, and {name} is {rights}"))
    }
}

pub fn forbidden(message: &str) -> Error {
    Error(StatusCode::FORBIDDEN, message.into())
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

pub fn unknown_token() -> Error {
    let message = "the token is missing or wrong. The admin token is the server's WEIR_ADMIN_TOKEN, or \
                   else in the file `admin-token` of its data directory. A read token works only for SQL and exports";
    Error(StatusCode::UNAUTHORIZED, message.into())
}
