//! Table properties. One that steers our writes is checked when it is set, not at the write that it would spoil.

use std::collections::HashMap;

use iceberg::spec::FormatVersion;

use crate::LakeError;

/// Those that say where files are written.
pub const PATH_PROPERTIES: [&str; 4] =
    ["write.metadata.path", "write.data.path", "write.object-storage.path", "write.folder-storage.path"];

/// Takes `format-version` out, which is set like a property and stored apart.
pub(super) fn checked(
    given: &HashMap<String, String>,
) -> Result<(Option<FormatVersion>, HashMap<String, String>), LakeError> {
    for (key, value) in given {
        let one_of = |choices: &[&str]| {
            (!choices.contains(&&*value.to_ascii_lowercase())).then(|| format!("one of {}", choices.join(", ")))
        };
        let wanted = match key.split('.').collect::<Vec<_>>()[..] {
            ["format-version"] => one_of(&["1", "2", "3"]),
            ["write", "delete" | "update" | "merge", "mode"] => one_of(&["copy-on-write", "merge-on-read"]),
            ["write", "delete" | "update" | "merge", "isolation-level"] => one_of(&["serializable", "snapshot"]),
            ["write", "format", "default"] => one_of(&["parquet", "orc", "avro"]),
            ["write", "target-file-size-bytes"] => {
                (!value.parse::<u64>().is_ok_and(|bytes| bytes > 0)).then(|| "a number of bytes".into())
            }
            ["location"] => Some("left to the catalog".into()),
            _ => None,
        };
        if let Some(wanted) = wanted {
            return Err(LakeError::Invalid(format!("property \"{key}\" must be {wanted}, not \"{value}\"")));
        }
    }
    let mut properties = given.clone();
    let version = properties.remove("format-version").map(|version| match version.as_str() {
        "1" => FormatVersion::V1,
        "2" => FormatVersion::V2,
        _ => FormatVersion::V3,
    });
    Ok((version, properties))
}
