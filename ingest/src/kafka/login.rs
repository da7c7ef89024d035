//! SASL: PLAIN (RFC 4616) and SCRAM (RFC 5802). Kafka takes a password as it is, without SASLprep.

use std::fmt;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use serde::Deserialize;

use super::connection::{Connection, check};

/// Kafka's own bounds.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16_384;

#[derive(Clone)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::IntoStaticStr)]
pub enum Mechanism {
    #[default]
    #[serde(rename = "plain")]
    #[strum(serialize = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    #[strum(serialize = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    #[strum(serialize = "SCRAM-SHA-512")]
    ScramSha512,
}

impl Login {
    pub(super) async fn log_in(&self, connection: &mut Connection) -> anyhow::Result<()> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(<&str>::from(self.mechanism).into());
        check(connection.ask(&handshake, 1).await?.error_code)?;
        match self.mechanism {
            Mechanism::Plain => say(connection, format!("\0{}\0{}", self.user, self.password)).await.map(drop),
            Mechanism::ScramSha256 => self.scram(connection, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256).await,
            Mechanism::ScramSha512 => self.scram(connection, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512).await,
        }
    }

    async fn scram(
        &self,
        connection: &mut Connection,
        signing: hmac::Algorithm,
        salting: pbkdf2::Algorithm,
    ) -> anyhow::Result<()> {
        let nonce = hex::encode(rand::random::<[u8; 18]>());
        let first = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let challenge = say(connection, format!("n,,{first}")).await?;
        let part = |name| {
            challenge.split(',').find_map(|part| part.strip_prefix(name)).context("its challenge is not SCRAM's")
        };
        let (both_nonces, salt, iterations) = (part("r=")?, BASE64_STANDARD.decode(part("s=")?)?, part("i=")?.parse()?);
        ensure!(both_nonces.starts_with(&nonce) && ITERATIONS.contains(&iterations), "its challenge can't be trusted");

        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        pbkdf2::derive(salting, iterations.try_into()?, &salt, self.password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(signing, key), text.as_bytes());
        let (client_key, answer) = (sign(&salted, "Client Key"), format!("c=biws,r={both_nonces}"));
        let transcript = format!("{first},{challenge},{answer}");
        let signature = sign(digest::digest(signing.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof = Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
        let outcome = say(connection, format!("{answer},p={}", BASE64_STANDARD.encode(proof))).await?;
        let expected = BASE64_STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript));
        ensure!(outcome.split(',').next() == Some(&format!("v={expected}")), "the broker doesn't know the password");
        Ok(())
    }
}

async fn say(connection: &mut Connection, text: String) -> anyhow::Result<String> {
    let answer = connection.ask(&SaslAuthenticateRequest::default().with_auth_bytes(text.into()), 1).await?;
    check(answer.error_code).map(|()| String::from_utf8_lossy(&answer.auth_bytes).into())
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {:?}", self.user, self.mechanism)
    }
}
