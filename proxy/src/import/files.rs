//! The files that the arguments stand for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use glob::MatchOptions;

use super::input::{STANDARD_INPUT, extension};
use super::problem::{in_file, note};

/// Hive gives its files no extension.
const DATA_EXTENSIONS: [&str; 10] = ["csv", "tsv", "tab", "psv", "json", "jsonl", "ndjson", "parquet", "pq", ""];

/// In the order given, and by name within a pattern or a folder.
pub fn expand(arguments: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for argument in arguments {
        files.extend(files_of(argument).map_err(|error| in_file(argument, error))?);
    }
    let mut seen = HashSet::new();
    for file in &files {
        let is_first = seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone()));
        ensure!(is_first, "{}: the file is named twice, which would double its rows", file.display());
    }
    Ok(files)
}

fn files_of(argument: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let pattern = argument.to_str().filter(|text| text.contains(['*', '?', '[']) && !argument.exists());
    if let Some(pattern) = pattern {
        let like_a_shell = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        for path in glob::glob_with(pattern, like_a_shell).context("the pattern is not valid")? {
            add(path?, &mut files)?;
        }
        // `**/*` matches a folder and its files too.
        files.sort();
        files.dedup();
        ensure!(!files.is_empty(), "no file with any data matches the pattern");
    } else if argument != STANDARD_INPUT && argument.is_dir() {
        add_folder(argument, &mut files)?;
        ensure!(!files.is_empty(), "the folder has no CSV, TSV, JSON or Parquet files");
    } else {
        files.push(argument.into());
    }
    Ok(files)
}

/// Spark and Hive leave empty files for tasks that had no rows.
fn add(path: PathBuf, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let metadata = path.metadata().with_context(|| format!("could not read {}", path.display()))?;
    if metadata.is_dir() {
        add_folder(&path, files)?;
    } else if metadata.len() == 0 {
        note(&path, "skipped, because it is empty");
    } else {
        files.push(path);
    }
    Ok(())
}

fn add_folder(folder: &Path, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("could not read {}", folder.display()))?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        ensure!(
            !matches!(&*name, "_delta_log" | ".hoodie") && !name.ends_with(".metadata.json"),
            "{} belongs to a table, whose files may hold deleted rows; export the table's rows instead",
            path.display()
        );
        if name.starts_with(['.', '_']) && !name.contains('=') {
            continue;
        }
        if path.is_dir() || DATA_EXTENSIONS.contains(&extension(&path).as_str()) {
            add(path, files)?;
        } else {
            note(&path, "skipped, because of its extension; name it to import it");
        }
    }
    Ok(())
}

/// Hive and Spark keep a partition's values only in the names of its folders, as in `day=2024-01-31/`.
pub fn folder_values(file: &Path) -> Vec<(String, Option<String>)> {
    let value = |folder: &str| {
        // Only percent signs are escapes here.
        let escaped = folder.replace('+', "%2B").replace('&', "%26");
        let (name, value) = url::form_urlencoded::parse(escaped.as_bytes()).into_owned().next()?;
        Some((name, Some(value).filter(|value| value != "__HIVE_DEFAULT_PARTITION__")))
    };
    let folders = file.parent().into_iter().flatten().filter_map(|folder| folder.to_str());
    folders.filter(|folder| folder.find('=').is_some_and(|at| at > 0)).filter_map(value).collect()
}
