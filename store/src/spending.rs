//! What each user has spent on each day, so that neither a restart nor another replica renews a budget.

use chrono::NaiveDate;

use crate::database::{Row, sql};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spending {
    pub user_name: String,
    pub bytes: u64,
    /// In millionths.
    pub cost: u64,
}

impl Store {
    pub async fn spending(&self, day: NaiveDate) -> Result<Vec<Spending>, StoreError> {
        let read = |row: &Row| {
            Ok(Spending { user_name: row.get("user_name")?, bytes: row.count("bytes")?, cost: row.count("cost")? })
        };
        Ok(sql!("SELECT * FROM spending WHERE day = $1", day.to_string()).all(self, read).await?)
    }

    /// Adds to those users' totals for the day. Days before yesterday are forgotten, as replicas' clocks differ.
    pub async fn add_spending(&self, day: NaiveDate, amounts: &[Spending]) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        for Spending { user_name, bytes, cost } in amounts {
            let add = sql!(
                "INSERT INTO spending VALUES ($1, $2, $3, $4)
                 ON CONFLICT (day, user_name) DO UPDATE SET bytes = spending.bytes + $3, cost = spending.cost + $4",
                day.to_string(),
                user_name,
                *bytes,
                *cost
            );
            add.run(&mut transaction).await?;
        }
        let yesterday = day.pred_opt().unwrap_or(day).to_string();
        sql!("DELETE FROM spending WHERE day < $1", yesterday).run(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }
}
