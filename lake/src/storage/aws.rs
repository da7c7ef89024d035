//! AWS credentials and regions: from properties, else from where the AWS SDKs look.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, Profile, RequestSigner, SharedConfig};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Signer};
use ring::{digest, hmac};

use super::location::is_host_name;
use super::{Properties, network};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads `FAMILY.access-key-id` and the like, else `client.access-key-id`, else asks the chain.
pub(crate) async fn credential(properties: &Properties, family: &str) -> Result<AwsCredential, String> {
    let credential = match [family, "client"].into_iter().find_map(|family| given(properties, family).transpose()) {
        Some(given) => given?,
        None => {
            let found = chain(profile_name(properties)).credential_for(None).await.map_err(|_| {
                format!(
                    "no AWS credentials were found in {family}.access-key-id, the environment, the profile, \
                     or the role of this container or instance"
                )
            })?;
            AwsCredential {
                key_id: found.access_key_id,
                secret_key: found.secret_access_key,
                token: found.session_token,
            }
        }
    };
    // They become headers, and the signer panics on what can't.
    if !credential.token.iter().chain([&credential.key_id]).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err("the AWS access key id or session token holds a space or a control character".into());
    }
    Ok(credential)
}

/// Reads `key`, else `client.region`, else the environment and the profile.
pub(crate) fn region(properties: &Properties, key: &str) -> Result<Option<String>, String> {
    let given = properties.any(&[key, "client.region"]).map(String::from);
    match given.or_else(|| profile(properties)?.region().map(String::from)) {
        Some(region) if !is_host_name(&region) => Err(format!("\"{region}\" is not the name of a region")),
        region => Ok(region),
    }
}

pub(super) fn profile(properties: &Properties) -> Option<Profile> {
    let config = profile_name(properties).into_iter().fold(SharedConfig::new(), SharedConfig::with_profile);
    config.load(&context()).now_or_never()?.ok()
}

fn profile_name(properties: &Properties) -> Option<&str> {
    properties.any(&["s3.profile-name", "client.profile-name"])
}

fn given(properties: &Properties, family: &str) -> Result<Option<AwsCredential>, String> {
    let get = |name: &str| properties.get(&format!("{family}.{name}")).map(String::from);
    match (get("access-key-id"), get("secret-access-key")) {
        (Some(key_id), Some(secret_key)) => Ok(Some(AwsCredential { key_id, secret_key, token: get("session-token") })),
        (None, None) => Ok(None),
        _ => Err(format!("{family}.access-key-id and {family}.secret-access-key must be set together")),
    }
}

/// One for each profile. The signer is used only for its cache, which renews credentials before they expire.
fn chain(profile: Option<&str>) -> Arc<Signer<Credential>> {
    type Chains = HashMap<Option<String>, Arc<Signer<Credential>>>;
    static CHAINS: LazyLock<Mutex<Chains>> = LazyLock::new(Mutex::default);
    let new = || {
        let provider = match profile {
            Some(profile) => DefaultCredentialProvider::builder().no_env().with_profile(profile).build(),
            None => DefaultCredentialProvider::new(),
        };
        Arc::new(Signer::new(context(), provider, RequestSigner::new("s3", "")))
    };
    CHAINS.lock().entry(profile.map(String::from)).or_insert_with(new).clone()
}

fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(Host)
        .with_http_send(Host)
        .with_command_execute(Host)
        .with_crypto(Host)
}

/// What reqsign leaves to its user.
#[derive(Debug)]
struct Host;

impl FileRead for Host {
    /// Never pending, which [`profile`] relies on. The files are a few lines long.
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|cause| Error::unexpected(format!("could not read {path}")).with_source(cause))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        network::call(request, CALL_TIMEOUT).await.map_err(|cause| Error::unexpected(cause.to_string()))
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let output = tokio::process::Command::new(program).args(arguments).kill_on_drop(true).output();
        let output = tokio::time::timeout(6 * CALL_TIMEOUT, output).await.unwrap_or_else(|late| Err(late.into()));
        let output = output.map_err(|cause| Error::unexpected(format!("could not run {program}: {cause}")))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn array<const N: usize>(hash: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}
