//! Opens the audit log and the saved charts.

use std::sync::Arc;
use std::time::Duration;

use weir_jobs::audit_log::{self, AuditLog};
use weir_jobs::charts::{self, Charts};
use weir_meta::MetaStore;
use weir_meta::file::FileMetaStore;
use weir_runtime::Spec;

use super::foundation::Foundation;

pub fn open(
    Foundation { meta, state, supervisor, .. }: &Foundation,
) -> (Arc<AuditLog>, Arc<Charts>) {
    let (log, charts) =
        (Arc::new(AuditLog::new(meta.clone())), Arc::new(Charts::new(meta.clone())));
    let names = [audit_log::COLLECTION.into(), format!("{}.json", charts::DOCUMENT)];
    if meta.is_shared() && names.iter().any(|it| state.dir.join(it).exists()) {
        let spec = Spec::every(
            Duration::from_secs(5),
            "moving the audit log and the charts to PostgreSQL",
        );
        let files: Arc<dyn MetaStore> = Arc::new(FileMetaStore::new(&state.dir));
        supervisor.start(spec.runs(
            &Arc::new((log.clone(), charts.clone(), files)),
            |it| async move {
                it.0.adopt(it.2.clone()).await?;
                it.1.adopt(it.2.clone()).await
            },
        ));
    }
    (log, charts)
}
