//! What a cluster is reading for us. It reports those scans to the catalog like anyone's, and nothing in a report
//! names its query, so this is how they are told from those of the cluster's own users.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Estimate;

/// Reports are sent in the background, and may arrive after a short query's last row.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct RoutedScans(Mutex<Vec<Arc<Query>>>);

struct Query {
    /// Each table's UUID, with the field ids of the columns read.
    tables: Vec<(String, Vec<i32>)>,
    ended: OnceLock<Instant>,
}

/// The query has ended when this is dropped.
pub(crate) struct Scanning(Arc<Query>);

impl RoutedScans {
    pub fn start(&self, estimate: &Estimate) -> Scanning {
        let tables = estimate.scans.iter().map(|estimate| {
            (estimate.scan.table.uuid(), estimate.scan.columns.iter().map(|column| column.field_id).collect())
        });
        let query = Arc::new(Query { tables: tables.collect(), ended: OnceLock::new() });
        let mut queries = self.0.lock();
        queries.retain(|query| query.is_recent());
        queries.push(query.clone());
        Scanning(query)
    }

    pub fn cover(&self, table_uuid: &str, field_ids: &[i32]) -> bool {
        let queries = self.0.lock();
        let mut tables = queries.iter().filter(|query| query.is_recent()).flat_map(|query| &query.tables);
        tables.any(|(uuid, read)| uuid == table_uuid && field_ids.iter().all(|id| read.contains(id)))
    }
}

impl Query {
    fn is_recent(&self) -> bool {
        self.ended.get().is_none_or(|ended| ended.elapsed() < LINGER)
    }
}

impl Drop for Scanning {
    fn drop(&mut self) {
        self.0.ended.get_or_init(Instant::now);
    }
}
