//! Files, by the locations that Iceberg's metadata gives them.

mod access;
pub(crate) mod aws;
mod azure;
mod failure;
mod gcs;
mod location;
pub(crate) mod network;
mod place;
mod properties;
mod s3;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::GzDecoder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, ObjectStore, ObjectStoreExt, coalesce_ranges};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::LakeError;
use access::{Access, Scope};
pub(crate) use access::{Grant, Grantor, StorageCredential};
pub(crate) use failure::failure;
pub(crate) use location::object_path;
use location::{Bucket, Cloud};
pub use location::{check_location, is_s3, local_path};
pub use place::{Place, StoredFile};
pub(crate) use properties::Properties;
pub use properties::{Kind as PropertyKind, STORAGE_PROPERTIES, storage_property};
pub use s3::S3Settings;

/// Picks an object store by a location's scheme and bucket. Nothing is contacted until a file is asked for.
#[derive(Clone)]
pub struct Storage {
    access: Arc<Access>,
    /// By bucket and the prefix of its credentials. They are kept for the tokens that they hold.
    stores: Arc<Mutex<HashMap<(Bucket, String), Opened>>>,
    refusal: Option<Arc<LakeError>>,
}

struct Opened {
    properties: Arc<Properties>,
    store: Arc<dyn ObjectStore>,
}

impl Storage {
    /// `properties` have the names of Iceberg's `FileIO`, such as `s3.endpoint`.
    pub fn new(properties: BTreeMap<String, String>) -> Self {
        Self { access: Arc::new(Access::new(properties.into())), stores: Arc::default(), refusal: None }
    }

    /// The storage of one table, with what its catalog vends for it. `grantor` is asked again when that expires.
    pub(crate) fn granted(&self, grant: Grant, grantor: impl Grantor) -> Self {
        if grant.is_empty() {
            return self.clone();
        }
        Self { access: Arc::new(self.access.granted(grant, grantor)), stores: Arc::default(), refusal: None }
    }

    /// The storage of a table that has no place for files yet.
    pub(crate) fn refusing(error: LakeError) -> Self {
        Self { refusal: Some(Arc::new(error)), ..Self::default() }
    }

    /// As configured, secrets included.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        self.access.configured.as_map()
    }

    pub async fn read(&self, location: &str) -> Result<Bytes, LakeError> {
        self.with_store(location, |store, path| async move { store.get(&path).await?.bytes().await }).await
    }

    /// Table metadata may be gzipped, whatever its name.
    pub async fn read_json<T: DeserializeOwned>(&self, location: &str) -> Result<T, LakeError> {
        let contents = self.read(location).await?;
        let parsed = if contents.starts_with(&[0x1f, 0x8b]) {
            serde_json::from_reader(BufReader::new(GzDecoder::new(&contents[..])))
        } else {
            serde_json::from_slice(&contents)
        };
        parsed.map_err(|cause| LakeError::corrupt(location, cause))
    }

    /// Reads parts of a file that the metadata says has `expected_bytes`.
    pub async fn read_ranges(
        &self,
        location: &str,
        expected_bytes: u64,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>, LakeError> {
        let is_whole = |(part, range): (&Bytes, &Range<u64>)| part.len() as u64 == range.end - range.start;
        let short_read = || LakeError::corrupt(location, "it ends before the part that its metadata names");
        if ranges.iter().any(|range| range.start > range.end) {
            return Err(LakeError::corrupt(location, "its metadata names a part of negative length"));
        }
        let outcome = if local_path(location).is_some() {
            let parts = self.with_store(location, |store, path| async move { store.get_ranges(&path, ranges).await });
            parts.await.and_then(|parts| parts.iter().zip(ranges).all(is_whole).then_some(parts).ok_or_else(short_read))
        } else {
            let fetch = |range: Range<u64>| async move {
                if range.is_empty() {
                    return Ok(Bytes::new());
                }
                let range = &range;
                let get =
                    |store: Arc<dyn ObjectStore>, path| async move { store.get_range(&path, range.clone()).await };
                let part = self.with_store(location, get).await?;
                is_whole((&part, range)).then_some(part).ok_or_else(short_read)
            };
            coalesce_ranges(ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await
        };
        let may_be_short = match &outcome {
            Err(LakeError::Storage { .. }) => local_path(location).is_some(),
            Err(error) => matches!(error, LakeError::CorruptFile { .. }),
            Ok(_) => false,
        };
        if may_be_short {
            self.check_size(location, expected_bytes).await?;
        }
        outcome
    }

    pub async fn check_size(&self, location: &str, expected_bytes: u64) -> Result<(), LakeError> {
        let found_bytes = self.with_store(location, |store, path| async move { store.head(&path).await }).await?.size;
        if found_bytes < expected_bytes {
            return Err(LakeError::TruncatedFile { location: location.into(), found_bytes, expected_bytes });
        }
        Ok(())
    }

    /// Writes a whole file, durably.
    pub async fn write(&self, location: &str, contents: Bytes) -> Result<(), LakeError> {
        let contents = &contents;
        self.with_store(location, |store, path| async move { store.put(&path, contents.clone().into()).await }).await?;
        self.sync(location).await
    }

    /// Streams a file, which appears on shutdown. Call [`Self::sync`] before a commit names it.
    pub fn writer(&self, location: &str) -> Result<BufWriter, LakeError> {
        Ok(BufWriter::new(self.store(location)?, object_path(location)?).with_max_concurrency(4))
    }

    /// Flushes a file and its name, so that a power cut can't leave a commit that points at nothing.
    pub async fn sync(&self, location: &str) -> Result<(), LakeError> {
        let Some(path) = local_path(location) else { return Ok(()) };
        for path in std::path::Path::new(path).ancestors().take(2) {
            let synced = async { tokio::fs::File::open(path).await?.sync_all().await }.await;
            synced.map_err(|cause| LakeError::Storage { location: location.into(), cause: cause.to_string() })?;
        }
        Ok(())
    }

    /// Deletes a file that no commit names. One that stays is only an orphan, so failure is just logged.
    pub async fn discard(&self, location: &str) {
        if let Err(error) = self.delete(location).await {
            tracing::warn!(%error, "could not delete an uncommitted file");
        }
    }

    /// For reading a file's contents from memory. Fails once vended credentials have expired for good.
    pub(crate) async fn check_granted(&self, location: &str) -> Result<(), LakeError> {
        if self.access.is_vended() {
            Scope::new(&self.access, location).properties().await?;
        }
        Ok(())
    }

    /// What another S3 client needs in order to read `location` now.
    pub async fn s3_settings(&self, location: &str) -> Result<S3Settings, LakeError> {
        s3::settings(&Scope::new(&self.access, location)).await
    }

    /// Vended credentials may be revoked before their time, so a refusal gets one more try with new ones.
    async fn with_store<T, F>(
        &self,
        location: &str,
        act: impl Fn(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T, LakeError>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let attempt = || async {
            act(self.store(location)?, object_path(location)?).await.map_err(|cause| failure(location, &cause))
        };
        let term = self.access.term();
        match attempt().await {
            Err(LakeError::Denied { .. }) if self.access.is_vended() => {
                self.access.renew(&term).await;
                attempt().await
            }
            outcome => outcome,
        }
    }

    fn store(&self, location: &str) -> Result<Arc<dyn ObjectStore>, LakeError> {
        if let Some(refusal) = &self.refusal {
            return Err(LakeError::clone(refusal));
        }
        let Some(bucket) = Bucket::of(location)? else { return Ok(Arc::new(LocalFileSystem::new())) };
        let (prefix, properties) = self.access.term().scope_of(location);
        let key = (bucket, prefix);
        let mut stores = self.stores.lock();
        if let Some(opened) = stores.get(&key).filter(|opened| Arc::ptr_eq(&opened.properties, &properties)) {
            return Ok(opened.store.clone());
        }
        let open = match key.0.cloud {
            Cloud::S3 => s3::open,
            Cloud::Gcs => gcs::open,
            Cloud::Azure => azure::open,
        };
        let store = open(&key.0, &properties, Scope::new(&self.access, location))
            .map_err(|cause| LakeError::Storage { location: location.into(), cause })?;
        stores.insert(key, Opened { properties, store: store.clone() });
        Ok(store)
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self::new(BTreeMap::new())
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}
