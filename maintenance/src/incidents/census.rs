//! How many tables had each status at their last check, as a metric.

use std::collections::HashMap;

use icepilot_lake::TableName;
use metrics::Gauge;
use parking_lot::Mutex;

use crate::Status;

pub(super) struct Census(Mutex<HashMap<TableName, Status>>);

impl Default for Census {
    fn default() -> Self {
        metrics::describe_gauge!("icepilot_tables", "Tables by their health, on the replica that leads");
        [Status::Healthy, Status::Warning, Status::Critical].into_iter().for_each(|status| gauge(status).set(0));
        Self(Mutex::default())
    }
}

impl Census {
    /// `None` leaves it out.
    pub fn note(&self, table: &TableName, status: Option<Status>) {
        let mut all = self.0.lock();
        all.remove(table).into_iter().for_each(|before| gauge(before).decrement(1));
        if let Some(status) = status {
            all.insert(table.clone(), status);
            gauge(status).increment(1);
        }
    }
}

fn gauge(status: Status) -> Gauge {
    metrics::gauge!("icepilot_tables", "status" => <&str>::from(status))
}
