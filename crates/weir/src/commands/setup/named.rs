//! `weir source`.

use anyhow::Result;
use weir_api_types::ProjectSetup;
use weir_capture::{SourceKind as Kind, WebhookSource};

use super::{Project, print, print_yaml, variable};
use crate::cli::{AddSource, SourceAction, SourceKind, WithAction};

pub fn sources(WithAction { action, target }: WithAction<SourceAction>) -> Result<()> {
    let project = Project::find(target)?;
    match action {
        SourceAction::Add(arguments) => add_source(&project, *arguments),
        SourceAction::List if project.setup.sources.is_empty() => print("There is no source.\n"),
        SourceAction::List => print_yaml(&project.setup.sources),
        SourceAction::Remove { name } => project.remove(&["sources", &name]),
    }
}

fn add_source(project: &Project, arguments: AddSource) -> Result<()> {
    let AddSource { name, kind, secret_env, header, event, id, user, time } = arguments;
    let kind = match kind {
        SourceKind::Stripe => Kind::Stripe,
        SourceKind::Github => Kind::Github,
        SourceKind::Standard => Kind::Standard,
        SourceKind::Hmac => Kind::Hmac,
        SourceKind::Token => Kind::Token,
    };
    let source =
        WebhookSource { kind, secret: Some(variable(&secret_env)?), header, event, id, user, time };
    project.add(ProjectSetup {
        sources: [(name.clone(), source)].into(),
        ..ProjectSetup::default()
    })?;
    print(format!(
        "Have the service post to /webhooks/{}/{name} at the address that SDKs send to.\n",
        project.name
    ))
}
