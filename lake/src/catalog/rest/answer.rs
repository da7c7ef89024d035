//! What a catalog said, and the error that stands for it.

use bytes::Bytes;
use http::header::ETAG;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::LakeError;

const LONGEST_MESSAGE_CHARS: usize = 400;

pub(super) struct Answer {
    pub status: StatusCode,
    pub etag: Option<HeaderValue>,
    /// The first line of an error's message, without secrets.
    pub message: String,
    exception: String,
    catalog: String,
    body: Bytes,
}

impl Answer {
    /// `secrets` are those that the request carried, which a server may quote.
    pub fn new(catalog: &str, response: http::Response<Bytes>, secrets: &[&str]) -> Self {
        let (parts, body) = response.into_parts();
        let error: Value =
            if parts.status.is_success() { Value::Null } else { serde_json::from_slice(&body).unwrap_or_default() };
        let text = |pointer: &str| error.pointer(pointer).and_then(Value::as_str);
        // Iceberg's spelling, OAuth's two, and AWS's.
        let message = ["/error/message", "/error_description", "/error", "/message"].into_iter().find_map(text);
        let message = message.and_then(|message| message.lines().next()).unwrap_or_default().to_owned();
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        let message = secrets.fold(message, |message, secret| message.replace(secret, "<secret>"));
        Self {
            status: parts.status,
            etag: parts.headers.get(ETAG).cloned(),
            message: message.chars().filter(|c| !c.is_control()).take(LONGEST_MESSAGE_CHARS).collect(),
            exception: text("/error/type").unwrap_or_default().into(),
            catalog: catalog.into(),
            body,
        }
    }

    pub fn is(&self, exception: &str) -> bool {
        self.exception == exception
    }

    /// Whether it is the table or namespace that is missing.
    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && !self.is("NoSuchWarehouseException")
    }

    /// The spec's 419 means that the token has expired.
    pub fn is_unauthenticated(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 419)
    }

    /// Whether the server doesn't do what was asked, whoever asks and whenever.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 405 | 406 | 501)
    }

    pub fn done(&self) -> Result<(), LakeError> {
        if self.status.is_success() { Ok(()) } else { Err(self.error()) }
    }

    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, LakeError> {
        self.done()?;
        // Serde's own message may quote a credential.
        serde_json::from_slice(&self.body).map_err(|cause| LakeError::Catalog {
            catalog: self.catalog.clone(),
            cause: format!(
                "its answer is not that of an Iceberg catalog (line {}, column {})",
                cause.line(),
                cause.column()
            ),
        })
    }

    pub fn error(&self) -> LakeError {
        let (catalog, cause) = (self.catalog.clone(), self.cause());
        match self.status.as_u16() {
            401 | 403 | 419 => LakeError::Denied { subject: catalog, cause },
            400 | 405 | 406 | 409 | 413 | 422 => {
                LakeError::Invalid(format!("catalog \"{catalog}\" refused the request: {cause}"))
            }
            _ => LakeError::Catalog { catalog, cause },
        }
    }

    pub fn cause(&self) -> String {
        let reason = self.status.canonical_reason().unwrap_or("no reason given");
        format!("HTTP {}: {}", self.status.as_u16(), if self.message.is_empty() { reason } else { &self.message })
    }
}
