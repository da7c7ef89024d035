//! A `SELECT` that nodes are folded into for as long as their clauses come in SQL's order.
//!
//! Engines keep an `ORDER BY` only in the outermost query or beside a limit, and DuckDB reorders joins only within
//! one `FROM`.

use std::fmt::{self, Display};

#[derive(Default)]
pub struct Select {
    pub items: Option<Vec<String>>,
    pub from: String,
    pub filter: Option<String>,
    pub group_keys: usize,
    pub order_by: Option<String>,
    pub limit: Option<String>,
}

impl Select {
    pub fn from(from: String) -> Self {
        Self { from, ..Self::default() }
    }

    pub fn only_filters(&self) -> bool {
        self.items.is_none() && self.order_by.is_none() && self.limit.is_none()
    }

    pub fn nested(self) -> Self {
        Self::from(format!("({self})"))
    }

    pub fn into_from_item(self) -> String {
        if self.only_filters() && self.filter.is_none() { self.from } else { self.nested().from }
    }
}

impl Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SELECT {}\nFROM {}", self.items.as_ref().map_or("*".into(), |items| items.join(", ")), self.from)?;
        let positions: Vec<_> = (1..=self.group_keys).map(|position| position.to_string()).collect();
        let group_by = (self.group_keys > 0).then(|| positions.join(", "));
        for (keyword, clause) in
            [("WHERE ", &self.filter), ("GROUP BY ", &group_by), ("ORDER BY ", &self.order_by), ("", &self.limit)]
        {
            clause.iter().try_for_each(|clause| write!(f, "\n{keyword}{clause}"))?;
        }
        Ok(())
    }
}
