//! Bearer tokens. Each carries its user and its end, signed, so that the server has none to keep.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;

pub const LIFETIME: Duration = Duration::from_secs(3600);
const TAG_BYTES: usize = 32;

pub struct Tokens(hmac::Key);

impl Tokens {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// The signature covers the password, so changing that ends the token.
    pub fn issue(&self, user: &str, password: &str, now: SystemTime) -> String {
        let claims = [&seconds(now + LIFETIME).to_be_bytes(), user.as_bytes()].concat();
        let tag = hmac::sign(&self.key_of(password), &claims);
        BASE64_URL_SAFE_NO_PAD.encode([tag.as_ref(), &claims].concat())
    }

    /// The user of a token that is genuine and hasn't expired.
    pub fn user(&self, token: &str, password: impl Fn(&str) -> Option<String>, now: SystemTime) -> Option<String> {
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (tag, claims) = decoded.split_at_checked(TAG_BYTES)?;
        let (expiry, user) = claims.split_first_chunk()?;
        let user = str::from_utf8(user).ok()?;
        hmac::verify(&self.key_of(&password(user)?), claims, tag).ok()?;
        (seconds(now) < u64::from_be_bytes(*expiry)).then(|| user.to_owned())
    }

    fn key_of(&self, password: &str) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0, password.as_bytes()).as_ref())
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_ends_with_its_lifetime_its_password_or_the_key() {
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
        let token = Tokens::new(b"key").issue("ana", "secret", start);
        let user =
            |key: &[u8], password: &str, age| Tokens::new(key).user(&token, |_| Some(password.into()), start + age);
        assert_eq!(user(b"key", "secret", LIFETIME / 2).as_deref(), Some("ana"));
        assert_eq!(user(b"key", "secret", LIFETIME), None);
        assert_eq!(user(b"key", "changed", Duration::ZERO), None);
        assert_eq!(user(b"other", "secret", Duration::ZERO), None);
    }
}
