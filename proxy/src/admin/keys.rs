//! `icepilot keys`

use clap::Subcommand;
use icepilot_access::Scope;

use super::{Target, moment, table};
use crate::api::Nothing;
use crate::api::keys::{CreatedKey, DEFAULT_LIFETIME, Key, KeyList, KeyRequest, id_of, lifetime, scope};
use crate::report;

#[derive(Subcommand)]
pub enum Action {
    /// Make a key for a user. It is printed once, and can't be shown again
    Create {
        /// The user that it stands for, from the config
        user: String,
        /// What it may do, within what its user may. Repeat it, or put commas between
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',', default_value = "tables:read", value_parser = scope)]
        scopes: Vec<Scope>,
        /// How long it lasts, such as 12h or 30d, or never
        #[arg(long, value_name = "TIME", default_value = DEFAULT_LIFETIME, value_parser = |text: &str| lifetime(text).map(|_| text.to_owned()))]
        expires: String,
        /// A note on what it is for
        #[arg(long)]
        label: Option<String>,
    },
    /// List the keys [default]
    List,
    /// End a key, and within a second its open sessions
    Revoke {
        /// Its id, as the list shows it
        id: String,
    },
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    match action.unwrap_or(Action::List) {
        Action::Create { user, scopes, expires, label } => {
            let scopes = Some(scopes.iter().map(Scope::to_string).collect());
            let request = KeyRequest { user_name: user, scopes, expires: Some(expires), label };
            let created: CreatedKey = target.new_store().await?.post(&["keys"], &request).await?;
            let Key { id, scopes, expires_at, .. } = &created.key;
            let until = expires_at.map_or("until it is revoked".into(), |at| format!("until {}", moment(at)));
            if !report::is_json() {
                report::tell(format_args!("{id} has {} {until}. It won't be shown again:", scopes.join(", ")));
            }
            report::show(created, |created| created.secret.clone())
        }
        Action::List => report::show(target.store().await?.get(&["keys"], &Nothing {}).await?, list),
        Action::Revoke { id } => {
            let revoked: Key = target.store().await?.post(&["keys", &id_of(&id), "revoke"], &Nothing {}).await?;
            report::show(revoked, |key| format!("revoked {}", key.id))
        }
    }
}

fn list(KeyList { keys }: &KeyList) -> String {
    let row = |key: &Key| {
        let (expires, label) = (key.expires_at.map_or("never".into(), moment), key.label.clone().unwrap_or_default());
        [key.id.clone(), key.user_name.clone(), key.status.to_string(), key.scopes.join(","), expires, label]
    };
    table(["ID", "USER", "STATUS", "SCOPES", "EXPIRES", "LABEL"], keys.iter().map(row))
}
