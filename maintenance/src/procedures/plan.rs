//! Which files a call of `rewrite_data_files` rewrites. The rules are Spark's, and not the healer's more sparing ones.

use std::sync::Arc;

use icepilot_lake::{DeleteLoads, LiveFile, Scan, Sizing, SortKey, Table};
use icepilot_store::OperationKind;

use super::options::Options;
use crate::{MaintenanceError, Plan, RewriteGroup, RewriteRequest, Strategy, planner};

pub(super) fn plan(
    table: &Arc<Table>,
    sizing: Sizing,
    request: &RewriteRequest,
    user: &str,
) -> Result<Option<Plan>, MaintenanceError> {
    let options = Options::parse(&request.options, sizing.target_bytes)?;
    let (kind, sort_order) = order(table, request)?;
    table.check_writable()?;
    let (loads, matching) = (DeleteLoads::of(table), Scan::plan(table, None, &request.filters)?.files);
    let groups = choose(table, &matching, &loads, &options);
    if groups.is_empty() && !(options.remove_dangling_deletes && loads.dangling_files() > 0) {
        return Ok(None);
    }
    let reason = format!("called by {user}");
    Ok(Some(Plan { table: table.clone(), kind, reason, sort_order, target_bytes: options.target_bytes, groups }))
}

fn choose(table: &Table, matching: &[Arc<LiveFile>], loads: &DeleteLoads, options: &Options) -> Vec<RewriteGroup> {
    let matching = planner::locations(matching);
    let is_wanted_alone = |file: &LiveFile| {
        let load = loads.on(file);
        options.rewrite_all
            || file.bytes() > options.max_bytes
            || load.delete_files >= options.delete_file_threshold
            || load.deleted_share >= options.delete_ratio_threshold
    };
    let is_wanted = |file: &LiveFile| {
        matching.contains(file.location()) && (file.bytes() < options.min_bytes || is_wanted_alone(file))
    };
    let is_worth_it = |RewriteGroup { files }: &RewriteGroup| {
        let is_enough = files.len() >= options.min_input_files || planner::bytes(files) > options.target_bytes;
        (files.len() > 1 && is_enough) || files.iter().any(|file| is_wanted_alone(file))
    };
    let groups = planner::group(table, is_wanted, options.max_group_bytes).into_iter().filter(is_worth_it);
    let within_limit = groups.scan(options.max_files, |files_left, mut group| {
        group.files.truncate(*files_left);
        *files_left -= group.files.len();
        (!group.files.is_empty()).then_some(group)
    });
    within_limit.collect()
}

/// Bin-packing keeps the table's declared order, as any write does.
fn order(table: &Table, request: &RewriteRequest) -> Result<(OperationKind, Vec<SortKey>), MaintenanceError> {
    let invalid = |problem: String| Err(MaintenanceError::InvalidOption(problem));
    let keys = match (request.strategy, &request.sort_order) {
        (None | Some(Strategy::Binpack), None) => return Ok((OperationKind::Compact, table.sort_order())),
        (Some(Strategy::Binpack), Some(_)) => return invalid("strategy \"binpack\" takes no sort_order".into()),
        (Some(Strategy::Sort), None) => table.sort_order(),
        (None | Some(Strategy::Sort), Some(keys)) => keys.clone(),
    };
    if keys.is_empty() {
        return invalid(format!(
            "strategy \"sort\" needs a sort_order, as \"{}\" is sorted by no column",
            table.name()
        ));
    }
    for (position, SortKey { column, .. }) in keys.iter().enumerate() {
        let problem = match table.column(column).map(|column| &column.data_type) {
            None => "does not exist",
            Some(Ok(data_type)) if data_type.is_nested() => "has a nested type",
            Some(_) if keys[..position].iter().any(|key| key.column == *column) => "is named twice",
            Some(_) => continue,
        };
        return invalid(format!("column \"{column}\" of the sort_order {problem}"));
    }
    Ok((OperationKind::Sort, keys))
}
