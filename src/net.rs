//! The one door to the network. Nothing else may make an HTTP client.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
pub use reqwest::blocking::Response;

#[derive(Clone, Copy, Debug)]
pub struct Net {
    pub offline: bool,
}

impl Net {
    /// Sends a GET through the proxy that the environment names, trusting the system's CA roots.
    /// The timeout is on each read, so a slow download goes on and a stalled one fails.
    pub fn get(&self, url: &str, token: Option<&str>, from_byte: u64) -> Result<Response> {
        ensure!(!self.offline, "Hestia is offline (--offline or HESTIA_OFFLINE), so it did not fetch {url}");
        let client = Client::builder()
            .user_agent(concat!("hestia/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .timeout(Duration::from_secs(120))
            .build()?;
        let mut request = client.get(url);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if from_byte > 0 {
            request = request.header("Range", format!("bytes={from_byte}-"));
        }
        request.send().map_err(reqwest::Error::without_url).with_context(|| {
            format!("Cannot reach {url}. Check the connection; behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE")
        })
    }
}
