//! Dropping a table together with its files, but for those that another table has too.

use std::collections::HashSet;
use std::time::Duration;

use apache_avro::types::Value;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::SqlCatalog;
use crate::storage::object_path;
use crate::{Catalog, LakeError, MetadataFile, TableName, local_path};

/// For finding out what may go. Clients wait about a minute for an answer.
const DEADLINE: Duration = Duration::from_secs(30);
const FILES_AT_ONCE: usize = 16;
/// Whatever else a manifest names, such as a database that lies in the same folder, is no file of a table's.
const SUFFIXES: [&str; 8] =
    [".parquet", ".orc", ".avro", ".puffin", ".stats", ".bin", ".metadata.json", ".metadata.json.gz"];

impl SqlCatalog {
    /// Drops the table, and deletes the files under its location that it names and no table of `catalogs` does.
    ///
    /// Where that can't be told, they all stay.
    pub async fn purge_table(&self, name: &TableName, catalogs: &[&Self]) -> Result<(), LakeError> {
        let location = self.metadata_location(name).await?;
        self.drop_table(name).await?;
        match tokio::time::timeout(DEADLINE, self.unshared_files(&location, catalogs)).await {
            Ok(Ok(files)) => {
                stream::iter(&files).for_each_concurrent(FILES_AT_ONCE, |file| self.storage.discard(file)).await;
            }
            Ok(Err(error)) => tracing::warn!(%error, table = %name, "kept the files of a dropped table"),
            Err(_) => tracing::warn!(table = %name, "kept the files of a dropped table: too many others to check"),
        }
        Ok(())
    }

    async fn unshared_files(&self, location: &str, catalogs: &[&Self]) -> Result<Vec<String>, LakeError> {
        let dropped = self.file(location).await?;
        let metadata = dropped.outline();
        if metadata.properties().get("gc.enabled").is_some_and(|enabled| !enabled.eq_ignore_ascii_case("true")) {
            return Ok(Vec::new());
        }
        let is_own =
            |file: &String| is_within(file, metadata.location()) && SUFFIXES.iter().any(|end| file.ends_with(end));
        let mut files: Vec<_> = self.files_of(&dropped).await?.into_iter().filter(is_own).collect();
        for catalog in catalogs {
            for location in catalog.rows.pointers(Duration::ZERO).await?.values() {
                let shared = catalog.files_of(&*catalog.file(location).await?).await?;
                // By path alone, because one file has many spellings.
                let shared: HashSet<Path> = shared.iter().filter_map(|file| object_path(file).ok()).collect();
                files.retain(|file| object_path(file).is_ok_and(|path| !shared.contains(&path)));
            }
        }
        Ok(files)
    }

    /// Every file that any snapshot names, and the metadata files.
    async fn files_of(&self, file: &MetadataFile) -> Result<HashSet<String>, LakeError> {
        let metadata = file.outline();
        let lists = metadata.snapshots().map(|snapshot| snapshot.manifest_list().to_owned()).collect();
        let manifests = self.named_in(&lists, &["manifest_path"]).await?;
        let mut files = self.named_in(&manifests, &["data_file", "file_path"]).await?;
        files.extend(lists.into_iter().chain(manifests).chain([file.location().into()]));
        files.extend(metadata.metadata_log().iter().map(|entry| entry.metadata_file.clone()));
        files.extend(metadata.statistics_iter().map(|file| file.statistics_path.clone()));
        files.extend(metadata.partition_statistics_iter().map(|file| file.statistics_path.clone()));
        Ok(files)
    }

    /// The values of one field in every record of some Avro files.
    async fn named_in(&self, files: &HashSet<String>, field: &[&str]) -> Result<HashSet<String>, LakeError> {
        let reads: Vec<_> = files.iter().map(|location| self.read_field(location, field)).collect();
        let (mut reads, mut named) = (stream::iter(reads).buffer_unordered(FILES_AT_ONCE), HashSet::new());
        while let Some(values) = reads.try_next().await? {
            named.extend(values);
        }
        Ok(named)
    }

    async fn read_field(&self, location: &str, field: &[&str]) -> Result<Vec<String>, LakeError> {
        let contents = self.storage.read(location).await?;
        let corrupt = |cause| LakeError::corrupt(location, cause);
        let records = apache_avro::Reader::new(&contents[..]).map_err(corrupt)?;
        let text = |record: Value| match field.iter().try_fold(record, |record, name| member(record, name)) {
            Some(Value::String(text)) => Ok(text),
            _ => Err(LakeError::corrupt(location, format!("a record has no {}", field.join(".")))),
        };
        records.map(|record| text(record.map_err(corrupt)?)).collect()
    }
}

/// Whether `location` is `folder` or lies under it, with no `..` to lead out again.
pub fn is_within(location: &str, folder: &str) -> bool {
    fn bucket(location: &str) -> Vec<&str> {
        location.split('/').take(if local_path(location).is_some() { 0 } else { 3 }).collect()
    }
    let paths = object_path(location).ok().zip(object_path(folder).ok());
    bucket(location) == bucket(folder) && paths.is_some_and(|(path, folder)| path.prefix_matches(&folder))
}

fn member(record: Value, name: &str) -> Option<Value> {
    let Value::Record(fields) = record else { return None };
    fields.into_iter().find(|(field, _)| field == name).map(|(_, value)| value)
}
