//! Writing commands' output files atomically, readable only by their owner.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::{Builder, NamedTempFile};

/// Refuses a URL in place of a path, since the system would take `s3://lake/` for a directory.
pub fn local_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_scheme = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_alphabetic())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it))
    };
    match path.to_string_lossy().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme)) {
        true => Err(
            "it is a URL, and Weir reads and writes only local files. Name a local path, and copy with another tool",
        ),
        false => Ok(path),
    }
}

/// Replaces a file atomically. The content is written unnamed, so a crash leaves no partial file.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // Write straight to a pipe or a device, since a rename would replace it with a regular file.
    if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        return fill(&mut File::options().write(true).open(path)?);
    }
    let dir = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let unwritable = || format!("{} cannot be written", path.display());
    let mut draft = tempfile::tempfile_in(&dir).with_context(unwritable)?;
    draft.set_permissions(Permissions::from_mode(0o600)).with_context(unwritable)?;
    fill(&mut draft)?;
    draft.sync_all()?;
    // A link cannot replace a file, so the draft gets a temporary name and is then renamed.
    let open_file = format!("/proc/self/fd/{}", draft.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &open_file, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    let named = match Builder::new().make_in(&dir, link) {
        Ok(linked) => linked.into_temp_path(),
        // Some file systems, such as NFS, cannot give a name to an open file.
        Err(_) => copy_in(&dir, &mut draft).with_context(unwritable)?.into_temp_path(),
    };
    named.persist(path).with_context(unwritable)?;
    Ok(File::open(dir)?.sync_all()?)
}

fn copy_in(dir: &Path, draft: &mut File) -> io::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new_in(dir)?;
    draft.rewind()?;
    io::copy(draft, copy.as_file_mut())?;
    copy.as_file().sync_all().map(|()| copy)
}
