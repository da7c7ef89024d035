//! The HTTP listener's connections, and what is asked of a request before any route sees it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use icepilot_access::Caller;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::accept::accept;
use crate::iceberg::RestError;
use crate::tls::{self, Stream};
use crate::{Backend, Tls};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(60);

/// Among the extensions of each request, within a `ConnectInfo`.
#[derive(Clone, Copy, Debug)]
pub struct HttpCaller(pub Caller);

struct Connections {
    socket: TcpListener,
    tls: Box<dyn Fn() -> Option<Tls> + Send>,
    handshakes: JoinSet<Option<(Stream, HttpCaller)>>,
}

/// Serves `public` to anyone, and `private` only over TLS if that is required.
pub async fn serve_http<B: Backend>(
    socket: TcpListener,
    backend: Arc<B>,
    public: Router,
    private: Router,
) -> io::Result<()> {
    let private = private.layer(from_fn_with_state(backend.clone(), require_tls::<B>));
    let routes = private.merge(public).layer(from_fn_with_state(backend.clone(), check_origin::<B>));
    let tls = Box::new(move || backend.tls().map(|tls| tls.with_alpn(b"http/1.1")));
    let connections = Connections { socket, tls, handshakes: JoinSet::new() };
    axum::serve(connections, routes.into_make_service_with_connect_info::<HttpCaller>()).await
}

async fn require_tls<B: Backend>(
    State(backend): State<Arc<B>>,
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    request: Request,
    next: Next,
) -> Response {
    if !caller.is_encrypted && backend.tls().is_some_and(|tls| tls.required) {
        return RestError::forbidden("the server requires TLS: use https://").into_response();
    }
    next.run(request).await
}

/// With no users, all that keeps others out is that the port is on loopback, and a web page can reach that too.
async fn check_origin<B: Backend>(State(backend): State<Arc<B>>, request: Request, next: Next) -> Response {
    if backend.logins().is_open() && !is_local(request.headers()) {
        let message = "with no users configured, icepilot answers only at localhost or a loopback address, and to no \
                       web page; add [users] to the config to reach it by another name";
        return RestError::forbidden(message).into_response();
    }
    next.run(request).await
}

fn is_local(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()))
        && text(header::ORIGIN)
            .is_none_or(|origin| matches!(origin.split_once("://"), Some(("http" | "https", own)) if own == host))
}

impl axum::serve::Listener for Connections {
    type Io = Stream;
    type Addr = HttpCaller;

    async fn accept(&mut self) -> (Stream, HttpCaller) {
        loop {
            let socket = tokio::select! {
                socket = accept(&self.socket) => socket,
                Some(ended) = self.handshakes.join_next() => match ended {
                    Ok(Some(ready)) => return ready,
                    _ => continue,
                },
            };
            let tls = (self.tls)();
            self.handshakes.spawn(async move {
                let stream =
                    tokio::time::timeout(HANDSHAKE_DEADLINE, tls::detect(socket, tls.as_ref())).await.ok()?.ok()?;
                let caller = Caller { is_per_call: true, ..tls::caller("http", &stream) };
                Some((stream, HttpCaller(caller)))
            });
        }
    }

    fn local_addr(&self) -> io::Result<HttpCaller> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Connected<IncomingStream<'_, Connections>> for HttpCaller {
    fn connect_info(stream: IncomingStream<'_, Connections>) -> Self {
        *stream.remote_addr()
    }
}
