//! Noticing that state in the data directory is missing or damaged.
//! `docs/damage.md` has the remedies.

mod inventory;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use walkdir::WalkDir;

pub use self::inventory::{Inventory, Layout, PERSONS, Remedy, SUMMARIES, count_erasures};
use crate::data_dir::{BACKUP_STAGE, DataDir, LOG_FOR_CLICKHOUSE, MOVED_AWAY};
use crate::projects::own_file;

pub struct StateMonitor {
    pub dir: PathBuf,
    pub layout: Layout,
    /// The saved inventory. Never locked through a wait for the disk, since health reads it.
    inventory: Mutex<Inventory>,
    saving: Mutex<()>,
}

pub fn accept_loss(dir: &Path, paths: &[PathBuf]) -> Result<()> {
    anyhow::ensure!(dir.is_dir(), "there is no directory {}; name it with --data", dir.display());
    let dir = DataDir::claim(dir)?;
    let mut inventory = Inventory::load(&dir.path)?;
    paths.iter().try_for_each(|path| inventory.accept_loss(&dir.path, path))?;
    Ok(Inventory::file(&dir.path).save(&inventory)?)
}

impl StateMonitor {
    /// Fails if something is missing that a server must not start without.
    pub fn open(dir: &Path, layout: Layout) -> Result<Self> {
        let saved = Inventory::load(dir)?;
        let mut inventory = saved.clone();
        inventory.check_start(dir, &layout)?;
        if inventory != saved {
            Inventory::file(dir).save(&inventory).context("the inventory cannot be saved")?;
        }
        let (inventory, saving) = (Mutex::new(inventory), Mutex::default());
        Ok(Self { dir: dir.into(), layout, inventory, saving })
    }

    /// What a start has found missing, and nobody has dealt with since.
    pub fn lost(&self) -> BTreeSet<String> {
        self.inventory.lock().lost.iter().filter(|it| self.layout.needs(it)).cloned().collect()
    }

    /// Describes the lost person files, if there are any. Persons must not be used until rebuilt.
    pub fn loss_of_persons(&self) -> Option<String> {
        let lost = self.lost().into_iter().filter(|it| Remedy::of(it) == Remedy::RebuildPersons);
        let lost = Vec::from_iter(lost);
        (!lost.is_empty()).then(|| self.describe(&lost.join(", ")))
    }

    pub fn loss_of_summaries(&self) -> Option<String> {
        self.lost().contains(SUMMARIES).then(|| self.describe(SUMMARIES))
    }

    pub(crate) fn inventory(&self) -> Inventory {
        self.inventory.lock().clone()
    }

    pub(crate) fn describe(&self, paths: &str) -> String {
        format!("{paths} went missing from {}", self.dir.display())
    }

    /// Updates the inventory at once. A failure is left to the next scrub, which reports it.
    pub fn try_take_stock(&self, erasures: usize) {
        if let Err(error) = self.take_stock(erasures) {
            tracing::warn!(error = format!("{error:#}"), "the inventory is behind");
        }
    }

    /// Adds the files that exist now, and the number of erasure orders, to the saved inventory.
    pub(crate) fn take_stock(&self, erasures: usize) -> Result<()> {
        self.change(|inventory| {
            inventory.erasures = inventory.erasures.max(erasures);
            Ok(inventory.survey(&self.dir)?)
        })
    }

    pub(crate) fn note_rebuilt(&self, remedy: Remedy) -> Result<()> {
        self.change(|inventory| {
            inventory.lost.retain(|it| Remedy::of(it) != remedy);
            Ok(())
        })
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Inventory) -> Result<()>) -> Result<()> {
        block_in_place(|| {
            let _saving = self.saving.lock();
            let mut new = self.inventory();
            change(&mut new)?;
            if new != self.inventory() {
                Inventory::file(&self.dir).save(&new).context("the inventory cannot be saved")?;
                *self.inventory.lock() = new;
            }
            Ok(())
        })
    }

    /// Rewrites the inventory file if it is damaged. Returns whether projects.json is damaged.
    pub(crate) fn check_documents(&self) -> Result<bool> {
        let (file, _saving) = (Inventory::file(&self.dir), self.saving.lock());
        if !file.is_whole()? {
            file.save(&self.inventory())?;
        }
        Ok(self.layout.needs("projects.json") && !own_file(&self.dir).is_whole()?)
    }

    /// Lists the damaged or unused files that erasures skip, so the operator can deal with them.
    pub fn unsearched_files(&self) -> Result<Vec<PathBuf>> {
        let unused = [MOVED_AWAY, BACKUP_STAGE, "store", LOG_FOR_CLICKHOUSE].into_iter();
        let mut paths =
            Vec::from_iter(unused.filter(|it| !self.layout.needs(it)).map(|it| self.dir.join(it)));
        paths.retain(|it| it.exists());
        let logs = ["log", LOG_FOR_CLICKHOUSE].into_iter().filter(|it| self.layout.needs(it));
        for entry in logs.chain(["reference"]).flat_map(|it| WalkDir::new(self.dir.join(it))) {
            let path = entry?.into_path();
            paths.extend(path.extension().is_some_and(|it| it == "damaged").then_some(path));
        }
        Ok(paths)
    }
}
