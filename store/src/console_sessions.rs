//! Logins to the console. Each is a bearer token, encrypted under its cookie, so that the store alone gives none away.

use chrono::{DateTime, Utc};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

use crate::database::{Row, sql};
use crate::{Store, StoreError};

/// Random, and used for one token only.
pub type Cookie = [u8; 32];

impl Store {
    pub async fn open_console_session(
        &self,
        cookie: &Cookie,
        token: &str,
        expires_at: DateTime<Utc>,
    ) -> Result<(), StoreError> {
        let mut sealed = token.as_bytes().to_vec();
        let sealing =
            cipher(cookie).and_then(|(key, nonce)| key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok());
        sealing.ok_or_else(|| sqlx::Error::Encode("a token could not be sealed".into()))?;
        let mut transaction = self.begin_write().await?;
        sql!("DELETE FROM console_sessions WHERE expires_at <= $1", Utc::now()).run(&mut transaction).await?;
        let text = "INSERT INTO console_sessions VALUES ($1, $2, $3)";
        sql!(text, self.name_of(cookie), hex::encode(sealed), expires_at).run(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Its token, unless it has ended.
    pub async fn console_session(&self, cookie: &Cookie) -> Result<Option<String>, StoreError> {
        let text = "SELECT sealed FROM console_sessions WHERE digest = $1 AND expires_at > $2";
        let sealed: Option<String> = sql!(text, self.name_of(cookie), Utc::now()).first(self, Row::only).await?;
        Ok(sealed.and_then(|sealed| {
            let ((key, nonce), mut bytes) = (cipher(cookie)?, hex::decode(sealed).ok()?);
            String::from_utf8(key.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?.into()).ok()
        }))
    }

    pub async fn close_console_session(&self, cookie: &Cookie) -> Result<(), StoreError> {
        sql!("DELETE FROM console_sessions WHERE digest = $1", self.name_of(cookie)).run(self).await?;
        Ok(())
    }

    /// What a page must send beside the cookie, to show that it is the console's own.
    pub fn csrf_token(&self, cookie: &Cookie) -> String {
        self.key.digest("csrf", &[Some(cookie)])
    }

    fn name_of(&self, cookie: &Cookie) -> String {
        self.key.digest("session", &[Some(cookie)])
    }
}

fn cipher(cookie: &Cookie) -> Option<(LessSafeKey, Nonce)> {
    let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, cookie).ok()?);
    Some((key, Nonce::assume_unique_for_key(Default::default())))
}
