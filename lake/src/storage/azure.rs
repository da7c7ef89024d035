//! Azure Data Lake Storage and Blob Storage, both through the Blob API.
//!
//! Without a key or token, `object_store` tries the `AZURE_*` variables, workload identity and managed identity.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::azure::{AzureAccessKey, AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use percent_encoding::percent_decode_str;

use super::location::{Bucket, is_host_name};
use super::{Properties, Scope, network};

/// A location may name any host, and only these may be sent a token unasked.
const DOMAINS: [&str; 4] =
    ["core.windows.net", "core.usgovcloudapi.net", "core.chinacloudapi.cn", "fabric.microsoft.com"];
const ACCOUNT_KEY: [&str; 2] = ["adls.account-key", "adls.auth.shared-key.account.key"];
const PRINCIPAL: [(&str, AzureConfigKey); 3] = [
    ("adls.tenant-id", AzureConfigKey::AuthorityId),
    ("adls.client-id", AzureConfigKey::ClientId),
    ("adls.client-secret", AzureConfigKey::ClientSecret),
];

pub(super) fn open(bucket: &Bucket, properties: &Properties, scope: Scope) -> Result<Arc<dyn ObjectStore>, String> {
    let named = properties.any(&["adls.account-name", "adls.auth.shared-key.account.name"]);
    let host = bucket.host.clone().or_else(|| named.map(|account| format!("{account}.dfs.{}", DOMAINS[0])));
    let host = host.filter(|host| is_host_name(host)).ok_or("neither it nor adls.account-name names an account")?;
    let mut labels = host.splitn(3, '.');
    let (account, domain) = (labels.next().unwrap_or_default(), labels.nth(1).unwrap_or_default());
    let endpoint = match properties.url("adls.endpoint")? {
        Some(endpoint) => endpoint.as_str().trim_end_matches('/').to_owned(),
        None if DOMAINS.contains(&domain) => format!("https://{account}.blob.{domain}"),
        None => return Err("its host is not one of Azure's; set adls.endpoint to reach it".into()),
    };
    let mut builder = MicrosoftAzureBuilder::from_env()
        .with_account(account)
        .with_container_name(&bucket.name)
        .with_endpoint(endpoint)
        .with_http_connector(network::Connector)
        .with_retry(network::retries());
    for (property, key) in PRINCIPAL {
        if let Some(value) = properties.get(property) {
            builder = builder.with_config(key, value);
        }
    }
    let sas_keys = [format!("adls.sas-token.{host}"), format!("adls.sas-token.{account}"), "adls.sas-token".into()];
    if sas_keys
        .iter()
        .map(String::as_str)
        .chain(ACCOUNT_KEY)
        .chain(["adls.token"])
        .any(|key| properties.get(key).is_some())
    {
        builder = builder.with_credentials(scope.provider(move |properties| credential(properties, &sas_keys)));
    }
    Ok(Arc::new(builder.build().map_err(|cause| cause.to_string())?))
}

fn credential(properties: &Properties, sas_keys: &[String]) -> Option<AzureCredential> {
    if let Some(signature) = sas_keys.iter().find_map(|key| properties.get(key)) {
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        let pairs = signature.trim_start_matches('?').split('&').map(|pair| {
            let (name, value) = pair.split_once('=')?;
            decode(name).zip(decode(value))
        });
        return pairs.collect::<Option<_>>().map(AzureCredential::SASToken);
    }
    match properties.get("adls.token") {
        Some(token) => {
            token.bytes().all(|byte| byte.is_ascii_graphic()).then(|| AzureCredential::BearerToken(token.into()))
        }
        None => AzureAccessKey::try_new(properties.any(&ACCOUNT_KEY)?).ok().map(AzureCredential::AccessKey),
    }
}
