//! The bearer tokens that icepilot grants. Each carries an account and its end, signed, so that there is none to keep.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use ring::hmac;

use crate::Verifier;
use crate::credential::sign;

pub const TICKET_LIFETIME: Duration = Duration::from_secs(3600);
const TAG_BYTES: usize = 32;

pub(crate) struct Ticket {
    /// A user's name, or a key's id.
    pub account: String,
    expires_at: i64,
    tag: Vec<u8>,
}

impl Ticket {
    /// The signature covers the verifier, so changing the password ends the ticket.
    pub fn issue(secret: &[u8], account: &str, verifier: &Verifier, until: DateTime<Utc>) -> String {
        let claims = claims(until.timestamp(), account);
        BASE64_URL_SAFE_NO_PAD.encode([hmac::sign(&key(secret, verifier), &claims).as_ref(), &claims].concat())
    }

    pub fn read(token: &str) -> Option<Self> {
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (tag, claims) = decoded.split_at_checked(TAG_BYTES)?;
        let (expires_at, account) = claims.split_first_chunk()?;
        let account = str::from_utf8(account).ok()?.into();
        Some(Self { account, expires_at: i64::from_be_bytes(*expires_at), tag: tag.into() })
    }

    pub fn is_valid(&self, secret: &[u8], verifier: &Verifier, now: DateTime<Utc>) -> bool {
        hmac::verify(&key(secret, verifier), &claims(self.expires_at, &self.account), &self.tag).is_ok()
            && now.timestamp() < self.expires_at
    }
}

fn claims(expires_at: i64, account: &str) -> Vec<u8> {
    [&expires_at.to_be_bytes(), account.as_bytes()].concat()
}

fn key(secret: &[u8], verifier: &Verifier) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &sign(secret, &format!("ticket {}", String::from(verifier.clone()))))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;

    #[test]
    fn a_ticket_ends_with_its_lifetime_its_password_or_the_secret() {
        let (start, verifier) = (Utc::now(), |password| Verifier::new(password, b"salt", NonZeroU32::MIN));
        let ticket = Ticket::read(&Ticket::issue(b"key", "ana", &verifier("secret"), start + TICKET_LIFETIME)).unwrap();
        assert_eq!(ticket.account, "ana");
        assert!(ticket.is_valid(b"key", &verifier("secret"), start + TICKET_LIFETIME / 2));
        assert!(!ticket.is_valid(b"key", &verifier("secret"), start + TICKET_LIFETIME));
        assert!(!ticket.is_valid(b"key", &verifier("changed"), start));
        assert!(!ticket.is_valid(b"other", &verifier("secret"), start));
    }
}
