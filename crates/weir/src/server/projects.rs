//! Projects and keys, kept in one file of the data directory.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use weir_capture::{Capture, Key, ProjectError, Projects};
use weir_core::Timestamp;
use weir_fs::{Document, OsFs};

use crate::commands::project::random_key;
use crate::data_dir::random_bytes;

const FORMAT: u32 = 1;
/// Of the first project, and of any project's first key.
pub const FIRST_NAME: &str = "default";

pub struct ProjectFile {
    /// Locked through each change, so that capture sees them in the order of the file.
    document: Mutex<Document>,
    current: Mutex<Arc<Projects>>,
}

impl ProjectFile {
    /// Also returns the key of the first project, if there was none until now.
    pub fn open(dir: &Path, key: Option<&str>, now: Timestamp) -> Result<(Self, Option<String>)> {
        let document = Document::new(Arc::new(OsFs), dir, "projects.json", FORMAT);
        let saved: Projects =
            document.load().context("the projects cannot be read")?.unwrap_or_default();
        let (mut projects, mut first_key) = (saved.clone(), None);
        if projects.all().is_empty() {
            let key = first_key.insert(key.map_or_else(random_key, String::from));
            projects.create(FIRST_NAME, now)?;
            projects.add_key(None, FIRST_NAME, key, now).context("--key")?;
            projects.rotate_salts(now, random_bytes);
        } else if let Some(key) = key {
            adopt(&mut projects, key, now).context("--key")?;
        }
        if projects != saved {
            document.save(&projects).context("the projects cannot be saved")?;
        }
        let (document, current) = (Mutex::new(document), Mutex::new(Arc::new(projects)));
        Ok((Self { document, current }, first_key))
    }

    pub fn current(&self) -> Arc<Projects> {
        self.current.lock().clone()
    }

    /// Capture learns of a change only once it is durable.
    pub fn change(
        &self,
        capture: &Capture,
        change: impl FnOnce(&mut Projects) -> Result<(), ProjectError>,
    ) -> Result<()> {
        let (document, before) = (self.document.lock(), self.current());
        let mut projects = Projects::clone(&before);
        change(&mut projects)?;
        if projects != *before {
            document.save(&projects).context("the projects cannot be saved")?;
            capture.set_projects(&projects);
            *self.current.lock() = Arc::new(projects);
        }
        Ok(())
    }
}

/// Whoever starts the server with a key expects it to work, on a later start too.
fn adopt(projects: &mut Projects, key: &str, now: Timestamp) -> Result<()> {
    match (projects.find_key(key), projects.all()) {
        (Some((_, Key { revoked_at: None, .. })), _) => {}
        (Some((project, Key { name, .. })), _) => {
            tracing::warn!(project = project.name, key = name, "the configured key stays revoked");
        }
        (None, [only]) => {
            let is_free = |name: &String| only.keys.iter().all(|key| key.name != *name);
            let name =
                (2..).map(|number| format!("key-{number}")).find(is_free).unwrap_or_default();
            projects.add_key(None, &name, key, now)?;
            tracing::info!(key = name, "added the configured key to the project");
        }
        (None, _) => bail!("none of the projects has this key; add it with `weir project add-key`"),
    }
    Ok(())
}
