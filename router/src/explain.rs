//! The lines of `EXPLAIN`: the estimate, the guards' verdicts, and why each engine won or lost.

use bytesize::ByteSize;
use icepilot_lake::Volume;

use crate::{Decision, Group, Guarded, Ineligible, ScanEstimate, Shape};

pub fn explain(query: &Guarded, group: &Group, decision: &Decision) -> Vec<String> {
    let estimate = &query.estimate;
    let Shape { joins, aggregates, sorts } = estimate.shape;
    let mut lines = vec![
        format!("group: {}", group.name),
        format!(
            "estimate: {} files, {} delete files, {}",
            estimate.files(),
            estimate.delete_files(),
            volume(estimate.read())
        ),
        format!("shape: {joins} joins, {aggregates} aggregates, {sorts} sorts"),
    ];
    lines.extend(estimate.scans.iter().map(scan));

    let guards = &group.guards;
    lines.extend(guards.read_only.then(|| "guard read_only: passed".into()));
    lines.extend(query.masked.iter().map(|(column, mask)| format!("guard mask: {column} reads as {mask}")));
    let refusal = &query.refusal;
    lines.extend(guards.max_scan_bytes.map(|limit| match refusal {
        Some(refusal) => format!("guard max_scan: refused, {refusal}"),
        None => format!("guard max_scan: passed, {} of {}", ByteSize(estimate.file_bytes()), ByteSize(limit)),
    }));

    for (place, (engine, predicted_ms)) in decision.ranked.iter().enumerate() {
        let prediction = format!("predicted {} {predicted_ms:.2} ms", decision.measure());
        lines.push(match (place, refusal) {
            (_, Some(_)) => format!("engine {}: not run, {prediction}", engine.name),
            (0, None) if decision.ranked.len() > 1 => format!("engine {}: chosen, {}", engine.name, decision.reason()),
            (0, None) => format!("engine {}: chosen, {}, {prediction}", engine.name, decision.reason()),
            _ => format!("engine {}: lost, {prediction}", engine.name),
        });
    }
    lines.extend(decision.ineligible.iter().map(|(name, Ineligible(why))| format!("engine {name}: ineligible, {why}")));
    lines
}

fn scan(estimate: &ScanEstimate) -> String {
    let (scan, table) = (&estimate.scan, &estimate.scan.table);
    let (kept, all) = (scan.files.len(), table.data_files().len());
    let mut line = format!("scan {}: {kept} of {all} files, {}", table.name(), volume(estimate.files));
    if estimate.row_groups != estimate.files {
        line += &format!("; after skipping row groups {}", volume(estimate.row_groups));
    }
    if !estimate.filters.is_empty() {
        let columns: Vec<_> = estimate.filters.iter().map(|filter| filter.column.name.as_str()).collect();
        line += &format!("; filtered on {}", columns.join(", "));
    }
    line
}

fn volume(Volume { rows, bytes }: Volume) -> String {
    format!("{rows} rows, {}", ByteSize(bytes))
}
