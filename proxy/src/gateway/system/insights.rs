//! `icepilot.insights`

use icepilot_maintenance::Insight;
use icepilot_types::QueryError;

use super::{Columns, Request, floats, tables, texts};

/// With its table's name.
type Row = (String, Insight);

/// They count rows and name columns, so a user sees those on the tables that they may read whole.
pub(super) async fn read(request: Request) -> Result<Vec<Row>, QueryError> {
    let tables = tables::read(request).await?.into_iter();
    Ok(tables.flat_map(|table| table.insights.into_iter().map(move |insight| (table.name.clone(), insight))).collect())
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    vec![
        ("table_name", texts(rows, |(name, _)| Some(name))),
        ("dimension", texts(rows, |(_, insight)| Some(<&str>::from(insight.dimension)))),
        ("severity", texts(rows, |(_, insight)| Some(<&str>::from(insight.severity)))),
        ("finding", texts(rows, |(_, insight)| Some(&insight.finding))),
        ("figure", floats(rows, |(_, insight)| Some(insight.figure))),
        ("threshold", floats(rows, |(_, insight)| Some(insight.threshold))),
        ("cause", texts(rows, |(_, insight)| Some(&insight.cause))),
        ("action", texts(rows, |(_, insight)| Some(&insight.action))),
    ]
}
