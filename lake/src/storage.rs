//! Files, by the locations that Iceberg's metadata gives them.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::GzDecoder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::de::DeserializeOwned;

use crate::{Feature, LakeError};

/// The path behind `file:///a`, `file:/a` or `/a`. Iceberg's locations are not percent-decoded.
pub fn local_path(location: &str) -> Option<&str> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:")).unwrap_or(location);
    path.starts_with('/').then_some(path)
}

#[derive(Clone, Debug)]
pub(crate) struct Storage {
    local: Arc<dyn ObjectStore>,
}

impl Storage {
    pub fn new() -> Self {
        Self { local: Arc::new(LocalFileSystem::new()) }
    }

    pub async fn read(&self, location: &str) -> Result<Bytes, LakeError> {
        let path = object_path(location)?;
        async { self.local.get(&path).await?.bytes().await }.await.map_err(|cause| failure(location, cause))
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
        let outcome = self.local.get_ranges(&object_path(location)?, ranges).await;
        let is_whole = |(part, range): (&Bytes, &Range<u64>)| part.len() as u64 == range.end - range.start;
        match outcome {
            Ok(parts) if parts.iter().zip(ranges).all(is_whole) => Ok(parts),
            Ok(_) => {
                self.check_size(location, expected_bytes).await.and(Err(LakeError::corrupt(location, "short read")))
            }
            Err(cause) => self.check_size(location, expected_bytes).await.and(Err(failure(location, cause))),
        }
    }

    pub async fn check_size(&self, location: &str, expected_bytes: u64) -> Result<(), LakeError> {
        let found = self.local.head(&object_path(location)?).await.map_err(|cause| failure(location, cause))?;
        if found.size < expected_bytes {
            return Err(LakeError::TruncatedFile {
                location: location.into(),
                found_bytes: found.size,
                expected_bytes,
            });
        }
        Ok(())
    }

    /// Writes a whole file, durably.
    pub async fn write(&self, location: &str, contents: Bytes) -> Result<(), LakeError> {
        self.local.put(&object_path(location)?, contents.into()).await.map_err(|cause| failure(location, cause))?;
        self.sync(location).await
    }

    /// Streams a file, which appears on shutdown. Call [`Self::sync`] before a commit names it.
    pub fn writer(&self, location: &str) -> Result<BufWriter, LakeError> {
        Ok(BufWriter::new(self.local.clone(), object_path(location)?))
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
        let Ok(path) = object_path(location) else { return };
        match self.local.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => tracing::warn!(%error, location, "could not delete an uncommitted file"),
        }
    }
}

pub(crate) fn object_path(location: &str) -> Result<Path, LakeError> {
    let path = local_path(location).ok_or_else(|| LakeError::unsupported(location, Feature::RemoteStorage))?;
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    Path::parse(parts.join("/")).map_err(|cause| failure(location, cause.into()))
}

fn failure(location: &str, cause: object_store::Error) -> LakeError {
    match cause {
        object_store::Error::NotFound { .. } => LakeError::MissingFile(location.into()),
        cause => LakeError::Storage { location: location.into(), cause: cause.to_string() },
    }
}
