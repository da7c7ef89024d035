//! Google Cloud Storage. Without a token, `object_store` looks for Application Default Credentials.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use super::location::Bucket;
use super::{Properties, Scope, network};

const TOKEN: &str = "gcs.oauth2.token";

pub(super) fn open(bucket: &Bucket, properties: &Properties, scope: Scope) -> Result<Arc<dyn ObjectStore>, String> {
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(&bucket.name)
        .with_skip_signature(properties.flag("gcs.no-auth") == Some(true))
        .with_http_connector(network::Connector)
        .with_retry(network::retries());
    if let Some(host) = properties.url("gcs.service.host")? {
        builder = builder.with_base_url(host.as_str().trim_end_matches('/'));
    }
    if let Some(path) = properties.get("gcs.credentials-path") {
        builder = builder.with_application_credentials(path);
    }
    if properties.get(TOKEN).is_some() {
        builder = builder.with_credentials(scope.provider(|properties| {
            let token = properties.get(TOKEN).filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))?;
            Some(GcpCredential { bearer: token.into() })
        }));
    }
    Ok(Arc::new(builder.build().map_err(|cause| cause.to_string())?))
}
