//! A lake with one table, in a temporary folder, behind a catalog that can be made to misbehave.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use datafusion::physical_plan::collect;
use futures::stream;
use icepilot_lake::{
    Alteration, Catalog, Change, Chooser, Command, Commit, Definition, Edit, FileLayout, Lake, LakeError, LiveFile,
    Order, Outcome, Scan, Sizing, SortKey, Table, TableName, Term, Transform, write_edits,
};
use icepilot_maintenance::{
    Arrangement, Autonomy, Control, Plan, Policy, Procedures, Resources, RewriteGroup, Rewritten, Setup, rewrite,
};
use icepilot_store::{Holder, Operation, OperationKind, OperationStatus, Store};

use crate::catalog::FaultyCatalog;
use crate::data::sorted_lines;

pub const LAYOUT: FileLayout =
    FileLayout { target_bytes: u64::MAX, row_group_rows: 1_000, buffer_bytes: 1 << 30, threads: 2 };

#[derive(Clone)]
pub struct Fixture {
    pub folder: Arc<tempfile::TempDir>,
    pub catalog: Arc<FaultyCatalog>,
    pub lake: Arc<Lake>,
    pub name: TableName,
}

impl Fixture {
    /// A table with a file for each batch.
    pub async fn with(files: &[RecordBatch]) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let catalog = FaultyCatalog::open("lake", folder.path()).await;
        let fixture =
            Self { folder, lake: lake_of([&catalog]), catalog, name: TableName::new("lake", "iot", "readings") };
        if !files.is_empty() {
            fixture.append(files).await;
        }
        fixture
    }

    /// The same table as another process has it, whose commits don't wait in line with this one's.
    pub fn elsewhere(&self) -> Self {
        Self { lake: lake_of([&self.catalog]), ..self.clone() }
    }

    pub async fn table(&self) -> Arc<Table> {
        self.lake.table(&self.name).await.unwrap()
    }

    /// In one commit.
    pub async fn append(&self, files: &[RecordBatch]) {
        let base = match self.lake.latest(&self.name).await.unwrap() {
            Some(table) => table,
            None => self.lake.define(&self.name, &Definition::of(&files[0].schema())).await.unwrap(),
        };
        let mut change = Change::nothing(&base);
        for rows in files {
            let next =
                edit(&change.preview(), Command::Insert, Edit::Insert { rows: rows.clone(), row_ids: None }).await;
            change = change.then(next);
        }
        self.apply(change).await;
    }

    /// Deletes the first rows of the oldest file, in the table's write mode.
    pub async fn delete_first(&self, rows: usize) {
        let base = self.table().await;
        let files = StringArray::from(vec![base.data_files()[0].location(); rows]);
        let positions = Int64Array::from_iter_values(0..rows as i64);
        self.apply(edit(&base, Command::Delete, Edit::Delete { files, positions }).await).await;
    }

    pub async fn remove_oldest_file(&self) {
        let base = self.table().await;
        self.apply(Change::rewrite(
            &base,
            vec![base.data_files()[0].clone()],
            Vec::new(),
            (Order::Arrival, Chooser::Nobody),
        ))
        .await;
    }

    pub async fn merge_on_read(&self) {
        self.alter(Alteration::SetProperties([("write.delete.mode".into(), "merge-on-read".into())].into())).await;
    }

    pub async fn partition_by(&self, column: &str) {
        self.alter(Alteration::AddPartitionField { term: identity(column), name: None }).await;
    }

    pub async fn alter(&self, alteration: Alteration) {
        let outcome = self.lake.alter(&*self.table().await, &[alteration]).await;
        assert!(matches!(outcome, Outcome::Applied), "{outcome:?}");
    }

    /// Every row as text, in a canonical order.
    pub async fn rows(&self) -> Vec<String> {
        let table = self.table().await;
        sorted_lines(&read(&table, table.data_files()).await)
    }

    /// How many data and delete files are on disk, committed or not.
    pub fn stored_files(&self) -> usize {
        fn count(path: &Path) -> usize {
            path.read_dir().map_or(1, |entries| entries.map(|entry| count(&entry.unwrap().path())).sum())
        }
        count(&self.path("lake/iot/readings/data"))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn resources(&self) -> Resources {
        Resources { memory_bytes: 256 << 20, threads: 3, spill_dir: self.path("spill") }
    }

    pub async fn procedures(&self, layout: Autonomy, check_every: Duration) -> (Procedures, Store) {
        self.start(self.setup(Policy { layout, check_every, ..Policy::DEFAULT })).await
    }

    pub fn setup(&self, policy: Policy) -> Setup {
        Setup {
            policies: Arc::new(move |_: &TableName| policy),
            resources: self.resources(),
            runtime: tokio::runtime::Handle::current(),
            holder: Holder::only_server(),
            is_ours: Arc::new(|_| true),
            remote: None,
            masked_fields: Arc::new(|_| Vec::new()),
            is_busy: Arc::new(|| false),
            approval_time: Arc::new(|| Duration::from_secs(3600)),
        }
    }

    /// As a server would.
    pub async fn start(&self, setup: Setup) -> (Procedures, Store) {
        let store =
            Store::open(&icepilot_store::Location::File(self.path("store.db")), icepilot_store::AuditKey::new(b"key"))
                .await
                .unwrap();
        (Procedures::open(self.lake.clone(), store.clone(), setup).await.unwrap(), store)
    }

    /// A plan that rewrites every file.
    pub async fn plan(&self, sort_order: &[SortKey]) -> Plan {
        let table = self.table().await;
        Plan {
            groups: table.partitions().into_iter().map(|(_, files)| RewriteGroup { files }).collect(),
            kind: OperationKind::Compact,
            reason: String::new(),
            arrangement: Arrangement::asked_for(Order::of_keys(sort_order.to_vec())),
            target_bytes: Sizing::of(&table, None).target_bytes,
            table,
        }
    }

    pub async fn rewrite(&self, plan: &Plan) -> Rewritten {
        rewrite(plan, &self.resources(), &Control::default()).await.unwrap()
    }

    pub async fn commit(&self, rewritten: Rewritten) {
        let commit = rewritten.commit(&self.lake).await;
        assert!(matches!(commit, Commit::Applied(_)), "{commit:?}");
    }

    pub async fn apply(&self, change: Change) {
        let commit = self.lake.commit(&[change]).await;
        assert!(matches!(commit, Commit::Applied(_)), "{commit:?}");
    }
}

pub fn lake_of<const N: usize>(catalogs: [&Arc<FaultyCatalog>; N]) -> Arc<Lake> {
    Arc::new(Lake::new(catalogs.map(|catalog| (catalog.clone() as Arc<dyn Catalog>, Duration::ZERO))))
}

pub fn identity(column: &str) -> Term {
    Term { path: vec![column.into()], transform: Transform::Identity }
}

/// In the order of the files, and of the rows in them.
pub async fn read(table: &Arc<Table>, files: &[Arc<LiveFile>]) -> Vec<RecordBatch> {
    let plan = Scan::of_files(table, files.to_vec()).unwrap().execution_plan(None, None, 1, Arc::default());
    collect(plan.unwrap(), Arc::default()).await.unwrap()
}

pub fn statuses(operations: &[Operation]) -> Vec<OperationStatus> {
    operations.iter().map(|operation| operation.outcome.status).collect()
}

pub async fn wait_for(store: &Store, condition: impl Fn(&[Operation]) -> bool) {
    let poll = async {
        while !condition(&store.operations().await.unwrap()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    if tokio::time::timeout(Duration::from_secs(120), poll).await.is_err() {
        panic!("stuck at {:#?}", store.operations().await);
    }
}

pub async fn edit(table: &Arc<Table>, command: Command, edit: Edit) -> Change {
    write_edits(table, command, LAYOUT, stream::iter([Ok::<_, LakeError>(edit)])).await.unwrap()
}
