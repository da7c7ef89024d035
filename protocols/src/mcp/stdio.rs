//! Standard I/O, as a relay to a server's `/mcp`.

use rmcp::ServiceExt;
use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio_util::sync::CancellationToken;

use super::{Server, failure};

#[derive(Clone)]
pub(super) struct Remote {
    url: String,
    key: Option<String>,
}

/// Returns when the client closes its end.
pub async fn relay_stdio(url: String, key: Option<String>) -> Result<(), String> {
    // It fails only if there is one already.
    let _ = crate::tls::provider().install_default();
    let running = Server::Elsewhere(Remote { url, key }).serve(rmcp::transport::stdio()).await;
    running.map_err(|cause| cause.to_string())?.waiting().await.map(drop).map_err(|cause| cause.to_string())
}

impl Remote {
    /// Each call connects anew. So the server may restart in between, and hanging up cancels just this one.
    pub async fn call(&self, request: CallToolRequestParams, cancel: CancellationToken) -> CallToolResult {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.auth_header.clone_from(&self.key);
        // What the client says of itself is about its own connection.
        let request = CallToolRequestParams::new(request.name).with_arguments(request.arguments.unwrap_or_default());
        let call = async {
            let client = ().serve(StreamableHttpClientTransport::from_config(config)).await.map_err(|cause| {
                let advice = "Ask a person whether `icepilot serve` runs there, and ICEPILOT_KEY holds a valid key";
                format!("could not log in to {}: {cause}. {advice}.", self.url)
            })?;
            client.call_tool(request).await.map_err(|cause| {
                format!(
                    "the server's answer was lost: {cause}. A change may have been made; look before calling again."
                )
            })
        };
        cancel.run_until_cancelled(call).await.unwrap_or(Err("the call was cancelled".into())).unwrap_or_else(failure)
    }
}
