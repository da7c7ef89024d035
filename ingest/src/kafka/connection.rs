//! One connection to a broker, with one request at a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::Subscription;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 128 << 20;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    last_id: i32,
}

impl Connection {
    pub async fn open(address: &str, subscription: &Subscription) -> anyhow::Result<Self> {
        let open = async {
            let plain = TcpStream::connect(address).await?;
            plain.set_nodelay(true)?;
            let socket: Box<dyn Socket> = match subscription.uses_tls {
                true => {
                    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                    Box::new(connector(subscription)?.connect(ServerName::try_from(host.to_owned())?, plain).await?)
                }
                false => Box::new(plain),
            };
            let mut connection = Self { socket, last_id: 0 };
            if let Some(login) = &subscription.login {
                login.log_in(&mut connection).await.context("could not log in")?;
            }
            Ok(connection)
        };
        let outcome = timeout(CONNECT_WITHIN, open).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        outcome.with_context(|| format!("broker {address}"))
    }

    pub async fn ask<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        self.last_id = self.last_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_id)
            .with_client_id(Some("icepilot".into()));
        let mut frame = BytesMut::zeroed(4);
        header.encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let length = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(length);
        let answer = timeout(ANSWER_WITHIN, self.exchange(&frame)).await.context("the broker does not answer")?;
        let mut answer = answer.context("the broker hung up, as it does if TLS or the login is not what it expects")?;
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.last_id, "the broker answered another request");
        R::Response::decode(&mut answer, version)
    }

    async fn exchange(&mut self, frame: &[u8]) -> anyhow::Result<Bytes> {
        self.socket.write_all(frame).await?;
        self.socket.flush().await?;
        let length = self.socket.read_u32().await? as usize;
        ensure!(length <= MAX_ANSWER_BYTES, "its answer is not Kafka's, or too large");
        let mut answer = vec![0; length];
        self.socket.read_exact(&mut answer).await?;
        Ok(answer.into())
    }
}

pub fn check(code: i16) -> anyhow::Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(anyhow!("the broker answered {error}")))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which is documented")]
fn connector(subscription: &Subscription) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &subscription.authorities {
        Some(pem) => CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let config = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}
