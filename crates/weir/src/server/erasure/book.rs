//! The orders to erase: a file for each in the data directory, and shared through PostgreSQL.
//!
//! Orders are only added and their stages only rise, so any two copies merge. That is also how a
//! new database gets those of a server that had none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use weir_core::erasure::{Erasures, InForce, Order, Scope, Stage};
use weir_fs::{Document, Fs, OsFs};

use crate::server::postgres::Postgres;

/// Each node holds them in memory, at about 100 bytes each.
const MAX_IDS: usize = 5_000_000;
const MAX_ORDERS: usize = 1_000_000;

pub struct ErasureBook {
    pub in_force: InForce,
    dir: PathBuf,
    orders: Mutex<BTreeMap<String, Arc<Order>>>,
    postgres: Option<Postgres>,
    /// The number of the last row that it has from PostgreSQL, once that has all its own. Locked
    /// through each change.
    known: tokio::sync::Mutex<Option<i64>>,
}

impl ErasureBook {
    pub const DIR: &str = "erasures";
    pub const FORMAT: u32 = 1;

    pub(in crate::server) async fn open(data: &Path, postgres: Option<Postgres>) -> Result<Self> {
        let (dir, orders) = (data.join(Self::DIR), Self::read(data)?);
        let mut erasures = Erasures::default();
        orders.iter().for_each(|order| erasures.add(order));
        let orders =
            Mutex::new(orders.into_iter().map(|it| (it.id.clone(), Arc::new(it))).collect());
        let in_force = InForce::new(Arc::new(erasures).into());
        let book = Self { in_force, dir, orders, postgres, known: None.into() };
        if let Err(error) = book.refresh().await {
            tracing::warn!(error = format!("{error:#}"), "starting with the last known erasures");
        }
        Ok(book)
    }

    /// Those in a data directory.
    fn read(data: &Path) -> Result<Vec<Order>> {
        let (dir, mut orders) = (data.join(Self::DIR), Vec::new());
        OsFs.create_dir_all(&dir)?;
        for name in OsFs.list(&dir)?.iter().filter(|name| name.ends_with(".json")) {
            let file = Document::new(Arc::new(OsFs), &dir, name, Self::FORMAT);
            orders.extend(file.load::<Order>().context("an erasure cannot be read")?);
        }
        Ok(orders)
    }

    /// Into the directory of erasures.
    pub fn write(dir: &Path, order: &Order) -> Result<()> {
        let is_plain = order.id.len() == 32 && order.id.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(is_plain, "{:?} is no id of an erasure", order.id);
        let file = Document::new(Arc::new(OsFs), dir, &format!("{}.json", order.id), Self::FORMAT);
        file.save(order).context("an erasure cannot be saved")
    }

    pub fn count(&self) -> usize {
        self.orders.lock().len()
    }

    pub fn get(&self, id: &str) -> Option<Arc<Order>> {
        self.orders.lock().get(id).cloned()
    }

    /// Those that have not got further than this, the oldest first.
    pub fn up_to(&self, stage: Stage) -> Vec<Arc<Order>> {
        let mut orders =
            Vec::from_iter(self.orders.lock().values().filter(|it| it.stage <= stage).cloned());
        orders.sort_by_key(|it| it.at);
        orders
    }

    /// Adds orders, or raises their stages.
    pub async fn put(&self, orders: Vec<Order>) -> Result<()> {
        let _known = self.known.lock().await;
        let new = Vec::from_iter(orders.iter().filter(|it| self.get(&it.id).is_none()));
        let ids =
            new.iter().map(|it| if let Scope::Persons(ids) = &it.scope { ids.len() } else { 0 });
        ensure!(
            self.count() + new.len() <= MAX_ORDERS
                && self.in_force.load().count_of_ids() + ids.sum::<usize>() <= MAX_IDS,
            "the limit of {MAX_ORDERS} erasures, or of {MAX_IDS} erased ids, is reached"
        );
        for order in &orders {
            self.share(order).await?;
        }
        self.keep(orders)
    }

    /// Takes over what other nodes have added.
    pub async fn refresh(&self) -> Result<()> {
        let Some(postgres) = &self.postgres else { return Ok(()) };
        let mut known = self.known.lock().await;
        let last: i64 =
            postgres.query("SELECT coalesce(max(number), 0) FROM weir_erasures", &[]).await?[0]
                .try_get(0)?;
        // Fewer rows than before are of a database that has started again.
        *known = known.filter(|known| *known <= last);
        let (mut after, mut shared, mut orders) = (known.unwrap_or(0), BTreeMap::new(), Vec::new());
        while after < last {
            let sql = "SELECT content FROM weir_erasures WHERE number > $1 AND number <= $2 ORDER BY number";
            let end = last.min(after + 16);
            for row in postgres.query(sql, &[&after, &end]).await? {
                let order: Order =
                    serde_json::from_str(row.try_get(0)?).context("weir_erasures is damaged")?;
                shared.insert(order.id.clone(), order.stage);
                orders.push(order);
            }
            after = end;
        }
        self.keep(orders)?;
        if known.is_none() {
            for order in
                self.up_to(Stage::Done).iter().filter(|it| shared.get(&it.id) < Some(&it.stage))
            {
                self.share(order).await?;
            }
        }
        *known = Some(last);
        Ok(())
    }

    /// The numbers have no gaps, so no reader can pass a row that is still to be committed.
    async fn share(&self, order: &Order) -> Result<()> {
        let Some(postgres) = &self.postgres else { return Ok(()) };
        let sql =
            "INSERT INTO weir_erasures SELECT coalesce(max(number), 0) + 1, $1 FROM weir_erasures
                   ON CONFLICT DO NOTHING RETURNING 1";
        let content = serde_json::to_string(order)?;
        while postgres.query(sql, &[&content]).await?.is_empty() {}
        Ok(())
    }

    /// An order is in force before anybody can find it, so none is counted or carried out sooner.
    fn keep(&self, mut orders: Vec<Order>) -> Result<()> {
        orders.retain(|order| self.get(&order.id).is_none_or(|it| it.stage < order.stage));
        orders.sort_by_key(|it| it.stage);
        block_in_place(|| orders.iter().try_for_each(|order| Self::write(&self.dir, order)))?;
        let new = BTreeMap::from_iter(
            orders.iter().filter(|it| self.get(&it.id).is_none()).map(|it| (&it.id, it)),
        );
        if !new.is_empty() {
            let mut erasures = Erasures::clone(&self.in_force.load());
            new.values().for_each(|order| erasures.add(order));
            self.in_force.store(Arc::new(erasures));
        }
        self.orders.lock().extend(orders.into_iter().map(|it| (it.id.clone(), Arc::new(it))));
        Ok(())
    }
}
