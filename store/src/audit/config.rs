//! Changes of the config, found by comparing keyed hashes of its sections, so that no value is stored.

use std::collections::BTreeMap;

use super::{Event, EventKind};
use crate::database::sql;
use crate::{Store, StoreError};

impl Store {
    /// Records which of `sections`, given by name with their text, differ from those of the last call.
    pub async fn audit_config(&self, sections: &BTreeMap<String, String>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        let taken = sql!("DELETE FROM config_sections RETURNING name, digest");
        let taken = taken.all(&mut transaction, |row| Ok((row.get("name")?, row.get("digest")?))).await?;
        let mut before: BTreeMap<String, String> = taken.into_iter().collect();
        let mut events = Vec::new();
        for (name, text) in sections {
            let digest = self.key.digest("config", &[Some(name.as_bytes()), Some(text.as_bytes())]);
            sql!("INSERT INTO config_sections VALUES ($1, $2)", name, &digest).run(&mut transaction).await?;
            match before.remove(name) {
                Some(old) if old == digest => {}
                Some(_) => events.push(Event::new(EventKind::Config, format!("changed {name}"))),
                None => events.push(Event::new(EventKind::Config, format!("added {name}"))),
            }
        }
        events.extend(before.keys().map(|name| Event::new(EventKind::Config, format!("removed {name}"))));
        self.append(&mut transaction, &events).await?;
        Ok(transaction.commit().await?)
    }
}
