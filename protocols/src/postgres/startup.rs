//! From a new socket to an open session.

use std::sync::Arc;

use icepilot_access::{Caller, Principal};
use icepilot_types::{QueryError, SqlState};
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion};

use super::cancel::CancelKey;
use super::codec::{Failure, Input, Output, Phase, Reader};
use super::{Server, password};
use crate::{Backend, Cancel, Client, Protocol};

const VERSION_3_0: i32 = 3 << 16;
const CANCEL_REQUEST: (u16, u16) = (1234, 5678);

/// What a startup packet says.
#[derive(Default)]
struct Greeting {
    user: String,
    database: Option<String>,
    settings: Vec<(String, String)>,
}

pub async fn log_in<B: Backend>(
    server: &Server<B>,
    caller: Caller,
    refusal: Option<QueryError>,
    input: &mut Input,
    output: &mut Output,
) -> Result<(B::Session, Arc<Principal>), Failure> {
    let Greeting { user, database, settings } = greet(server, input, output).await?;
    refusal.map_or(Ok(()), Err)?;
    let principal = password::authenticate(&server.backend.logins(), caller, &user, input, output).await?;
    output.send(Authentication::Ok);
    let client = Client { principal: principal.clone(), protocol: Protocol::Postgres, database, settings };
    Ok((server.backend.open(client)?, principal))
}

async fn greet<B: Backend>(server: &Server<B>, input: &mut Input, output: &mut Output) -> Result<Greeting, Failure> {
    let frame = input.next(Phase::Startup).await?;
    let mut body = Reader(&frame.body);
    match (body.u16()?, body.u16()?) {
        CANCEL_REQUEST => {
            let (process_id, secret) = (body.i32()?, body.i32()?);
            if !server.cancellations.cancel(CancelKey { process_id, secret })
                && let Some(relay) = server.backend.relay()
            {
                relay.pass_on(Cancel::Postgres { process_id, secret }).await;
            }
            Err(Failure::Disconnected)
        }
        (3, minor) => {
            let (client, extensions) = read_parameters(body)?;
            if minor > 0 || !extensions.is_empty() {
                output.send(NegotiateProtocolVersion::new(VERSION_3_0, extensions));
            }
            Ok(client)
        }
        (major, minor) => {
            let message = format!("unsupported frontend protocol {major}.{minor}: server supports 3.0");
            Err(SqlState::FeatureNotSupported.error(message).into())
        }
    }
}

/// Also returns the protocol extensions asked for, of which we have none.
fn read_parameters(mut body: Reader) -> Result<(Greeting, Vec<String>), QueryError> {
    let mut client = Greeting::default();
    let mut extensions = Vec::new();
    loop {
        let name = body.string()?;
        if name.is_empty() {
            break;
        }
        match (name, body.string()?) {
            ("user", user) => client.user = user.to_owned(),
            ("database", database) => client.database = (!database.is_empty()).then(|| database.to_owned()),
            // These go first because a parameter given by itself overrides them.
            ("options", options) => client.settings = [read_options(options)?, client.settings].concat(),
            ("replication", "false" | "off" | "no" | "0") => {}
            ("replication", _) => return Err(SqlState::FeatureNotSupported.error("replication is not supported")),
            _ if name.starts_with("_pq_.") => extensions.push(name.to_owned()),
            (_, value) => client.settings.push((name.to_owned(), value.to_owned())),
        }
    }
    body.finish()?;
    if client.user.is_empty() {
        return Err(SqlState::InvalidAuthorizationSpecification.error("no user name specified in startup packet"));
    }
    Ok((client, extensions))
}

/// Reads `-c name=value` and `--name=value`.
fn read_options(options: &str) -> Result<Vec<(String, String)>, QueryError> {
    let mut words = split_words(options).into_iter();
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = match word.as_str() {
            "-c" => words.next(),
            _ => word.strip_prefix("-c").or(word.strip_prefix("--")).map(str::to_owned),
        };
        let Some((name, value)) = setting.as_deref().and_then(|setting| setting.split_once('=')) else {
            return Err(SqlState::SyntaxError
                .error(format!("invalid argument \"{}\" in options", setting.unwrap_or(word)))
                .with_hint("Write each setting as -c name=value."));
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

/// Splits at white space, which a backslash escapes.
fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_become_settings() {
        let settings = read_options(r" -c a.b=1  -cc=x\ y --search-path=s").unwrap();
        let settings: Vec<_> = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(settings, [("a.b", "1"), ("c", "x y"), ("search_path", "s")]);
        assert!(["-c", "-c a", "a=b"].iter().all(|options| read_options(options).is_err()));
    }
}
