//! From a store's errors to ours.

use std::error::Error;

use object_store::Error as StoreError;

use super::network;
use crate::LakeError;

/// Takes an `object_store` error, or any error that has one among its sources, such as a writer's.
pub(crate) fn failure(location: &str, error: &(dyn Error + 'static)) -> LakeError {
    if let Some(ours) = network::sources(error).find_map(|source| source.downcast_ref::<LakeError>()) {
        return ours.clone();
    }
    let root = network::root_cause(error);
    // `object_store` keeps the type of an HTTP answer private.
    let cause = root.strip_prefix("Server returned non-2xx status code: ").unwrap_or(&root);
    let (location, cause) = (location.to_owned(), cause.trim_end_matches([':', ' ']).to_owned());
    let is_missing =
        network::sources(error).any(|source| matches!(source.downcast_ref(), Some(StoreError::NotFound { .. })));
    match cause.split_once(' ').map(|(status, _)| status) {
        Some("401" | "403") => LakeError::Denied { subject: location, cause },
        Some("416") => LakeError::CorruptFile { location, cause },
        _ if is_missing && !cause.contains("NoSuchBucket") && !cause.contains("ContainerNotFound") => {
            LakeError::MissingFile(location)
        }
        _ => LakeError::Storage { location, cause },
    }
}

/// Passes an error of ours through `object_store`, for [`failure`] to find.
pub(super) fn carry(error: LakeError) -> StoreError {
    StoreError::Generic { store: "credentials", source: Box::new(error) }
}
