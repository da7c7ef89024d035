//! The server's certificate, and connections that may be encrypted with it.

use std::io;
use std::sync::Arc;

use icepilot_access::Caller;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig, crypto};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// A client's connection, in the clear or encrypted.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The first byte of TLS's first record. HTTP in the clear starts with a letter.
pub(crate) const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone)]
pub struct Tls {
    config: Arc<ServerConfig>,
    /// Whether a client that doesn't start TLS is refused.
    pub required: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate file holds no certificate in PEM form")]
    NoCertificate,
    #[error("the key file holds no private key in PEM form, or it has a passphrase")]
    NoKey,
    #[error("the key does not belong to the first certificate")]
    Mismatch,
    #[error("the certificate and key can't be used: {0}")]
    Unusable(rustls::Error),
}

impl Tls {
    /// `chain` has the server's own certificate first.
    pub fn from_pem(chain: &[u8], key: &[u8], required: bool) -> Result<Self, TlsError> {
        let chain = CertificateDer::pem_slice_iter(without_bom(chain)).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(TlsError::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(|_| TlsError::NoKey)?;
        let config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| match cause {
                rustls::Error::InconsistentKeys(_) => TlsError::Mismatch,
                other => TlsError::Unusable(other),
            })?;
        Ok(Self { config: Arc::new(config), required })
    }

    /// Offers `protocol` by ALPN. A client that asks only for others is refused.
    pub fn with_alpn(&self, protocol: &[u8]) -> Self {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![protocol.into()];
        Self { config: Arc::new(config), required: self.required }
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> io::Result<TlsStream<S>> {
        TlsAcceptor::from(self.config.clone()).accept(socket).await
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").field("required", &self.required).finish_non_exhaustive()
    }
}

/// One port serves both kinds of client.
pub(crate) async fn detect(socket: TcpStream, tls: Option<&Tls>) -> io::Result<Stream> {
    let mut first = [0];
    match tls {
        Some(tls) if socket.peek(&mut first).await? == 1 && first == [TLS_HANDSHAKE] => {
            Ok(Stream::Right(Box::new(tls.accept(socket).await?)))
        }
        _ => Ok(Stream::Left(socket)),
    }
}

pub(crate) fn caller(protocol: &'static str, stream: &Stream) -> Caller {
    let (socket, is_encrypted) = match stream {
        Stream::Left(socket) => (socket, false),
        Stream::Right(encrypted) => (encrypted.get_ref().0, true),
    };
    Caller { protocol, address: socket.peer_addr().ok().map(|peer| peer.ip()), is_encrypted, is_per_call: false }
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(pem)
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but every other crate here is built on ring")]
pub(crate) fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}
