//! Amazon S3, and stores that speak its protocol.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{CredentialProvider, ObjectStore};
use url::Url;

use super::location::Bucket;
use super::properties::http_url;
use super::{Properties, Scope, aws, failure, network};
use crate::LakeError;

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Debug, PartialEq, Eq)]
pub struct S3Settings {
    /// `None` is AWS itself.
    pub endpoint: Option<Url>,
    pub region: String,
    /// Whether the bucket goes in the path, rather than in the host's name.
    pub path_style: bool,
    /// `None` is anonymous. Its `Debug` shows no secret.
    pub credential: Option<AwsCredential>,
}

impl S3Settings {
    fn without_credential(bucket: &Bucket, properties: &Properties) -> Result<Self, String> {
        let from_environment = || {
            let text = std::env::var("AWS_ENDPOINT_URL_S3").ok();
            let text = text.or_else(|| aws::profile(properties)?.endpoint_url().map(String::from))?;
            Some(http_url("AWS_ENDPOINT_URL", &text))
        };
        let endpoint = properties.url("s3.endpoint").transpose().or_else(from_environment).transpose()?;
        let region = aws::region(properties, "s3.region")?.unwrap_or_else(|| DEFAULT_REGION.into());
        let is_virtual = properties.flag("s3.force-virtual-addressing");
        let asked = properties.flag("s3.path-style-access").or(is_virtual.map(|is_virtual| !is_virtual));
        let is_address = endpoint.as_ref().is_some_and(|url| url.domain().is_none_or(|name| name == "localhost"));
        // No certificate covers a bucket with a dot as a host name.
        let path_style = is_address || asked.unwrap_or(endpoint.is_some() || bucket.name.contains(['.', '_']));
        Ok(Self { endpoint, region, path_style, credential: None })
    }
}

pub(super) async fn settings(scope: &Scope) -> Result<S3Settings, LakeError> {
    let unusable = |cause: String| LakeError::Storage { location: scope.location.clone(), cause };
    let bucket = Bucket::of(&scope.location)?.ok_or_else(|| unusable("it is not on S3".into()))?;
    let properties = scope.properties().await?;
    let mut settings = S3Settings::without_credential(&bucket, &properties).map_err(unusable)?;
    if !is_anonymous(&properties) {
        settings.credential = Some(aws::credential(&properties, "s3").await.map_err(|cause| scope.denied(cause))?);
    }
    Ok(settings)
}

pub(super) fn open(bucket: &Bucket, properties: &Properties, scope: Scope) -> Result<Arc<dyn ObjectStore>, String> {
    let settings = S3Settings::without_credential(bucket, properties)?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(&bucket.name)
        .with_region(settings.region)
        .with_virtual_hosted_style_request(!settings.path_style)
        .with_skip_signature(is_anonymous(properties))
        .with_credentials(Arc::new(scope))
        .with_http_connector(network::Connector)
        .with_retry(network::retries());
    if let Some(mut endpoint) = settings.endpoint {
        if !settings.path_style {
            let host = format!("{}.{}", bucket.name, endpoint.host_str().unwrap_or_default());
            endpoint.set_host(Some(&host)).map_err(|cause| cause.to_string())?;
        }
        builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/'));
    }
    let store = with_encryption(builder, properties)?.build().map_err(|cause| cause.to_string())?;
    Ok(Arc::new(store))
}

fn with_encryption(builder: AmazonS3Builder, properties: &Properties) -> Result<AmazonS3Builder, String> {
    let (algorithm, key_name) = match properties.get("s3.sse.type") {
        None | Some("none") => return Ok(builder),
        Some("s3") => ("AES256", None),
        Some("kms") => ("aws:kms", Some("sse_kms_key_id")),
        Some("dsse-kms") => ("aws:kms:dsse", Some("sse_kms_key_id")),
        Some(_) => return Err("s3.sse.type must be none, s3, kms or dsse-kms".into()),
    };
    let mut settings =
        key_name.zip(properties.get("s3.sse.key")).into_iter().chain([("server_side_encryption", algorithm)]);
    let configured = settings.try_fold(builder, |builder, (name, value)| Ok(builder.with_config(name.parse()?, value)));
    configured.map_err(|cause: object_store::Error| cause.to_string())
}

fn is_anonymous(properties: &Properties) -> bool {
    properties.flag("s3.anonymous") == Some(true)
}

#[async_trait]
impl CredentialProvider for Scope {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let properties = self.properties().await.map_err(failure::carry)?;
        aws::credential(&properties, "s3").await.map(Arc::new).map_err(|cause| failure::carry(self.denied(cause)))
    }
}
