//! Schemas and tables, listed in the order of their names and not in that of a hash.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::error::Result;
use parking_lot::Mutex;

pub(crate) const CATALOG: &str = "weir";
pub(crate) const SCHEMA: &str = "public";

#[derive(Debug)]
struct Sorted<T: ?Sized>(Mutex<BTreeMap<String, Arc<T>>>);

pub(crate) fn empty_catalog() -> Arc<dyn CatalogProvider> {
    let tables: Arc<dyn SchemaProvider> = Arc::new(Sorted::<dyn TableProvider>(Mutex::default()));
    Arc::new(Sorted(Mutex::new([(SCHEMA.into(), tables)].into())))
}

impl CatalogProvider for Sorted<dyn SchemaProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        self.0.lock().get(name).cloned()
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        Ok(self.0.lock().insert(name.into(), schema))
    }
}

#[async_trait]
impl SchemaProvider for Sorted<dyn TableProvider> {
    fn table_names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.lock().get(name).cloned())
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.lock().insert(name, table))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }
}
