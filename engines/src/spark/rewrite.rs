//! The call of [`rewrite_data_files`](https://iceberg.apache.org/docs/latest/spark-procedures/#rewrite_data_files).

use icepilot_lake::{Order, SortKey, TableName};

use super::Spark;
use super::render::{identifier, quoted};

impl Spark {
    /// For [`icepilot_router::Engine::native`].
    pub fn rewrite_statement(
        &self,
        (table, branch): (&TableName, Option<&str>),
        order: &Order,
        takes_all: bool,
        target_bytes: u64,
    ) -> String {
        let TableName { catalog, namespace, table } = &self.endpoint.remote_name(table);
        let parts = [catalog.as_str()].into_iter().chain(namespace.split('.')).chain([table.as_str()]);
        let key = |SortKey { column, descending, nulls_first }: &SortKey| {
            let (direction, nulls) =
                (if *descending { "DESC" } else { "ASC" }, if *nulls_first { "FIRST" } else { "LAST" });
            format!("{} {direction} NULLS {nulls}", identifier(column))
        };
        let order = match order {
            Order::Arrival => None,
            Order::Keys(keys) => Some(keys.iter().map(key).collect::<Vec<_>>().join(", ")),
            Order::Z(columns) => {
                Some(format!("zorder({})", columns.iter().map(|it| identifier(it)).collect::<Vec<_>>().join(", ")))
            }
        };
        format!(
            "CALL {}.system.rewrite_data_files(table => {}, {}{}options => \
             map('rewrite-all', '{takes_all}', 'target-file-size-bytes', '{target_bytes}'))",
            identifier(catalog),
            quoted(&parts.map(identifier).collect::<Vec<_>>().join(".")),
            branch.map(|branch| format!("branch => {}, ", quoted(branch))).unwrap_or_default(),
            order.map(|order| format!("strategy => 'sort', sort_order => {}, ", quoted(&order))).unwrap_or_default(),
        )
    }
}
