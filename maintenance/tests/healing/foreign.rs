//! What only other writers do to a table: evolve it, partition it, and add delete files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, MAIN_BRANCH, ManifestList, ManifestListWriter,
    ManifestWriterBuilder, NestedField, Operation, PartitionSpec, Schema, Snapshot, Struct, Summary, TableMetadata,
    TableMetadataBuilder, Transform,
};
use icepilot_lake::{Catalog, Swap, SwapOutcome, local_path};

use crate::fixture::{Fixture, write_file};

impl Fixture {
    pub async fn metadata(&self) -> TableMetadata {
        serde_json::from_slice(&contents(&self.catalog.pointers().await.unwrap()[&self.name])).unwrap()
    }

    pub async fn set_columns(&self, columns: Vec<NestedField>) {
        let schema = Schema::builder().with_fields(columns.into_iter().map(Arc::new)).build().unwrap();
        self.evolve(|next| next.add_current_schema(schema)).await;
    }

    /// Partitions the table by a `long` column, and appends files under the given values, with no column metrics.
    pub async fn append_partitioned(&self, column: &str, files: &[(i64, RecordBatch)]) {
        let (table, mut entries) = (self.table().await, Vec::new());
        for (value, rows) in files {
            let file = write_file(&table, rows).await;
            let mut entry = entry(DataContentType::Data, file.file_path(), file.record_count());
            entry.partition(Struct::from_iter([Some(Literal::long(*value))]));
            entries.push(entry.file_size_in_bytes(file.file_size_in_bytes()).build().unwrap());
        }
        let spec = PartitionSpec::builder(self.metadata().await.current_schema().clone());
        let spec = spec.add_partition_field(column, column, Transform::Identity).unwrap().build().unwrap();
        self.evolve(|next| next.add_default_partition_spec(spec.into_unbound())).await;
        self.add_snapshot(entries).await;
    }

    pub async fn stop_partitioning(&self) {
        self.evolve(|next| next.set_default_partition_spec(0)).await;
    }

    /// Only the entry: nothing may read the file, since a table with deletes is refused.
    pub async fn add_delete_file(&self, content: DataContentType) {
        self.add_snapshot(vec![entry(content, "/deletes.parquet", 1).file_size_in_bytes(1).build().unwrap()]).await;
    }

    async fn add_snapshot(&self, files: Vec<DataFile>) {
        let (metadata, io) = (self.metadata().await, FileIO::new_with_fs());
        let (id, parent) = (metadata.next_sequence_number(), metadata.current_snapshot().unwrap());
        let location = |kind| format!("{}/metadata/foreign-{kind}-{id}.avro", metadata.location());
        let (schema, spec) = (metadata.current_schema().clone(), metadata.default_partition_spec().as_ref().clone());
        let manifest = ManifestWriterBuilder::new(io.new_output(location("manifest")).unwrap(), Some(id), schema, spec);
        let is_data = files[0].content_type() == DataContentType::Data;
        let mut manifest = if is_data { manifest.build_v2_data() } else { manifest.build_v2_deletes() };
        files.into_iter().for_each(|file| manifest.add_file(file, id).unwrap());

        let earlier = ManifestList::parse_with_version(&contents(parent.manifest_list()), metadata.format_version());
        let mut manifests = earlier.unwrap().entries().to_vec();
        manifests.push(manifest.write_manifest_file().await.unwrap());
        let output = io.new_output(location("list")).unwrap().writer().await.unwrap();
        let mut list = ManifestListWriter::v2(output, id, Some(parent.snapshot_id()), id);
        list.add_manifests(manifests.into_iter()).unwrap();
        list.close().await.unwrap();
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(Some(parent.snapshot_id()))
            .with_sequence_number(id)
            .with_timestamp_ms(metadata.last_updated_ms())
            .with_manifest_list(location("list"))
            .with_summary(Summary { operation: Operation::Overwrite, additional_properties: Default::default() })
            .build();
        self.evolve(|next| next.set_branch_snapshot(snapshot, MAIN_BRANCH)).await;
    }

    async fn evolve(&self, change: impl FnOnce(TableMetadataBuilder) -> iceberg::Result<TableMetadataBuilder>) {
        let from = self.catalog.pointers().await.unwrap().remove(&self.name);
        let next = change(self.metadata().await.into_builder(from.clone())).unwrap().build().unwrap().metadata;
        let to = format!("{}/metadata/foreign-{}.metadata.json", next.location(), next.metadata_log().len());
        std::fs::write(local_path(&to).unwrap(), serde_json::to_vec(&next).unwrap()).unwrap();
        let swapped = self.catalog.swap(&[Swap { table: self.name.clone(), from, to }]).await;
        assert_eq!(swapped.unwrap(), SwapOutcome::Swapped);
    }
}

fn entry(content: DataContentType, location: &str, rows: u64) -> DataFileBuilder {
    let mut entry = DataFileBuilder::default();
    entry.content(content).file_path(location.into()).file_format(DataFileFormat::Parquet).record_count(rows);
    entry
}

fn contents(location: &str) -> Vec<u8> {
    std::fs::read(local_path(location).unwrap()).unwrap()
}
