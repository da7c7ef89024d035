//! Logging in by SCRAM-SHA-256.

use icepilot_types::{QueryError, SqlState};
use moka::future::Cache;
use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password};
use pgwire::error::PgWireError;
use pgwire::messages::startup::Authentication;
use ring::hmac;

use super::codec::{Failure, Input, Output, Phase, Reader, violation};

const MECHANISM: &str = "SCRAM-SHA-256";
const SALT_BYTES: usize = 16;
const CACHED_PASSWORDS: u64 = 4096;

pub struct Scram {
    /// Salts derive from it, so that a name has the same one every time, whether or not the user exists.
    salt_key: hmac::Key,
    /// By salt and password. Salting is slow by design, and pools log in often.
    salted: Cache<(Vec<u8>, String), Vec<u8>>,
}

impl Scram {
    pub fn new() -> Self {
        let salt_key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { salt_key, salted: Cache::new(CACHED_PASSWORDS) }
    }

    /// With no `password` the exchange looks the same, and then fails.
    pub async fn authenticate(
        &self,
        user: &str,
        password: Option<String>,
        input: &mut Input,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let user_exists = password.is_some();
        let refusal = || SqlState::InvalidPassword.error(format!("password authentication failed for user \"{user}\""));
        let explain = |error| match error {
            PgWireError::InvalidPassword(_) => refusal(),
            _ => violation("malformed SCRAM message"),
        };

        let initial = ask(Authentication::SASL(vec![MECHANISM.to_owned()]), input, output).await?;
        let client_first = read_initial_response(&initial)?;
        let expected = self.salt(user, password.unwrap_or_default()).await?;
        let (server_first, exchange) =
            ScramServerAuth::new().on_client_first_message(client_first, expected).map_err(explain)?;
        let client_final = ask(Authentication::SASLContinue(server_first.into()), input, output).await?;
        let server_final = exchange.on_client_final_message(&client_final).map_err(explain)?;
        if !user_exists {
            return Err(refusal().into());
        }
        output.send(Authentication::SASLFinal(server_final.into()));
        Ok(())
    }

    async fn salt(&self, user: &str, password: String) -> Result<Password, QueryError> {
        let salt = hmac::sign(&self.salt_key, user.as_bytes()).as_ref()[..SALT_BYTES].to_vec();
        let key = (salt.clone(), password);
        let salted = self.salted.try_get_with(key.clone(), async move {
            tokio::task::spawn_blocking(move || gen_salted_password(&key.1, &key.0, SCRAM_ITERATIONS)).await
        });
        let salted = salted.await.map_err(|_| SqlState::InternalError.error("could not check the password"))?;
        Ok(Password::new(Some(salt), salted))
    }
}

async fn ask(challenge: Authentication, input: &mut Input, output: &mut Output) -> Result<bytes::Bytes, Failure> {
    output.send(challenge);
    output.flush().await?;
    let frame = input.next(Phase::Login).await?;
    match frame.tag {
        b'p' => Ok(frame.body),
        b'X' => Err(Failure::Disconnected),
        other => Err(violation(format!("expected SASL response, got message type {other}")).into()),
    }
}

fn read_initial_response(body: &[u8]) -> Result<&[u8], QueryError> {
    let mut body = Reader(body);
    if body.string()? != MECHANISM {
        return Err(violation("client selected an invalid SASL authentication mechanism"));
    }
    let message = body.value()?.unwrap_or_default();
    body.finish()?;
    if message.starts_with(b"p=") {
        return Err(violation("channel binding needs TLS, which this connection does not use"));
    }
    Ok(message)
}
