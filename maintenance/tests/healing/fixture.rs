//! A lake with one table, in a temporary folder, behind a catalog that can be made to misbehave.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::physical_plan::collect;
use futures::future::BoxFuture;
use futures::stream;
use icepilot_lake::{
    Catalog, Change, Commit, DataFile, FileLayout, Lake, LakeError, LiveFile, Pointers, Scan, Sizing, SortKey,
    SqlCatalog, Swap, SwapOutcome, Table, TableName, write_files,
};
use icepilot_maintenance::{Plan, Resources, RewriteGroup, Rewritten, rewrite};
use icepilot_store::OperationKind;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::data::sorted_lines;

#[derive(Clone)]
pub struct Fixture {
    pub folder: Arc<tempfile::TempDir>,
    pub catalog: Arc<FaultyCatalog>,
    pub lake: Arc<Lake>,
    pub name: TableName,
}

pub struct FaultyCatalog {
    inner: SqlCatalog,
    /// Each swap takes the next one.
    pub faults: Mutex<VecDeque<Fault>>,
    pub is_down: Mutex<bool>,
}

pub enum Fault {
    /// Another writer's commit, which gets in just ahead of the swap.
    Race(BoxFuture<'static, ()>),
    LoseReply {
        is_applied: bool,
        stays_down: bool,
    },
}

impl Fixture {
    /// A table with a file for each batch.
    pub async fn with(files: &[RecordBatch]) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let warehouse = format!("file://{}/warehouse", folder.path().display());
        let inner = SqlCatalog::open("lake", &folder.path().join("catalog.db"), &warehouse).await.unwrap();
        let catalog = Arc::new(FaultyCatalog { inner, faults: Mutex::default(), is_down: Mutex::default() });
        let lake = Arc::new(Lake::new([(catalog.clone() as Arc<dyn Catalog>, Duration::ZERO)]));
        let fixture = Self { folder, catalog, lake, name: TableName::new("lake", "iot", "readings") };
        if !files.is_empty() {
            fixture.append(files).await;
        }
        fixture
    }

    pub async fn table(&self) -> Arc<Table> {
        self.lake.table(&self.name).await.unwrap()
    }

    pub async fn append(&self, files: &[RecordBatch]) {
        let existing = self.lake.latest(&self.name).await.unwrap();
        let base = existing.unwrap_or_else(|| self.lake.stage(&self.name, &files[0].schema()).unwrap());
        let mut added = Vec::new();
        for rows in files {
            added.push((base.sole_partition().unwrap(), write_file(&base, rows).await));
        }
        self.apply(Change { base, removed: Vec::new(), added, sort_order: Vec::new() }).await;
    }

    pub async fn remove_oldest_file(&self) {
        let base = self.table().await;
        let removed = vec![base.data_files()[0].clone()];
        self.apply(Change { base, removed, added: Vec::new(), sort_order: Vec::new() }).await;
    }

    /// Every row as text, in a canonical order.
    pub async fn rows(&self) -> Vec<String> {
        let table = self.table().await;
        sorted_lines(&read(&table, table.data_files()).await)
    }

    /// How many Parquet files are on disk, committed or not.
    pub fn stored_files(&self) -> usize {
        self.path("warehouse/iot/readings/data").read_dir().unwrap().count()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn resources(&self) -> Resources {
        Resources { memory_bytes: 256 << 20, threads: 3, spill_dir: self.path("spill") }
    }

    /// A plan that rewrites every file.
    pub async fn plan(&self, sort_order: &[SortKey]) -> Plan {
        let table = self.table().await;
        Plan {
            groups: table
                .partitions()
                .into_iter()
                .map(|(partition, files)| RewriteGroup { partition, files })
                .collect(),
            kind: OperationKind::Compact,
            reason: String::new(),
            sort_order: sort_order.to_vec(),
            target_bytes: Sizing::of(&table, None).target_bytes,
            table,
        }
    }

    pub async fn rewrite(&self, plan: &Plan) -> Rewritten {
        rewrite(plan, &self.resources(), &CancellationToken::new()).await.unwrap()
    }

    pub async fn commit(&self, rewritten: Rewritten) {
        let commit = rewritten.commit(&self.lake).await;
        assert!(matches!(commit, Commit::Applied(_)), "{commit:?}");
    }

    async fn apply(&self, change: Change) {
        let commit = self.lake.commit(&[change]).await;
        assert!(matches!(commit, Commit::Applied(_)), "{commit:?}");
    }
}

pub async fn write_file(table: &Table, rows: &RecordBatch) -> DataFile {
    let layout = FileLayout { target_bytes: u64::MAX, row_group_rows: 1_000, buffer_bytes: 1 << 30, threads: 2 };
    let rows = stream::iter([Ok::<_, LakeError>(rows.clone())]);
    write_files(table, &table.sole_partition().unwrap(), layout, rows).await.unwrap().remove(0)
}

/// In the order of the files, and of the rows in them.
pub async fn read(table: &Arc<Table>, files: &[Arc<LiveFile>]) -> Vec<RecordBatch> {
    let plan = Scan::of_files(table, files.to_vec()).unwrap().execution_plan(None, None, 1, Arc::default());
    collect(plan.unwrap(), Arc::default()).await.unwrap()
}

#[async_trait]
impl Catalog for FaultyCatalog {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn warehouse(&self) -> &str {
        self.inner.warehouse()
    }

    async fn pointers(&self) -> Result<Pointers, LakeError> {
        if *self.is_down.lock() {
            return Err(outage());
        }
        self.inner.pointers().await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<SwapOutcome, LakeError> {
        let fault = self.faults.lock().pop_front();
        match fault {
            None => {}
            Some(Fault::Race(other_writer)) => {
                let later = std::mem::take(&mut *self.faults.lock());
                other_writer.await;
                *self.faults.lock() = later;
            }
            Some(Fault::LoseReply { is_applied, stays_down }) => {
                if is_applied {
                    self.inner.swap(swaps).await?;
                }
                *self.is_down.lock() = stays_down;
                return Err(outage());
            }
        }
        self.inner.swap(swaps).await
    }
}

fn outage() -> LakeError {
    LakeError::Catalog { catalog: "lake".into(), cause: "the connection was reset".into() }
}
