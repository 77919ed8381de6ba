//! WebSockets. They go straight to their host, whatever proxy is set.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Error, Message, WebSocket};

use super::Net;

const CONNECTING: Duration = Duration::from_secs(20);
/// How long `next` waits.
const TICK: Duration = Duration::from_millis(500);
/// After this much silence the other end is pinged, and after three times as much it is given up.
const QUIET: Duration = Duration::from_secs(40);

pub struct Socket {
    inner: WebSocket<MaybeTlsStream<TcpStream>>,
    heard: Instant,
    is_pinged: bool,
}

pub enum Frame {
    Data(Vec<u8>),
    /// Nothing has come for a moment.
    Quiet,
    Closed(u16),
}

impl Net {
    /// No error quotes the address, since it may hold a ticket.
    pub fn socket(&self, url: &str) -> Result<Socket> {
        let url = self.check(url.parse::<url::Url>().context("the service gave no address to connect to")?.as_str())?;
        let unreachable = || format!("cannot reach {}", url.host_str().unwrap_or_default());
        let addresses = url.socket_addrs(|| None).with_context(unreachable)?;
        let stream = addresses.iter().find_map(|address| TcpStream::connect_timeout(address, CONNECTING).ok());
        let stream = stream.with_context(unreachable)?;
        stream.set_read_timeout(Some(CONNECTING)).and_then(|()| stream.set_write_timeout(Some(CONNECTING)))?;
        let opened = tungstenite::client_tls(url.as_str(), stream.try_clone()?);
        let (inner, _) = opened.map_err(|error| anyhow!("{}: {error}", unreachable()))?;
        stream.set_read_timeout(Some(TICK))?;
        Ok(Socket { inner, heard: Instant::now(), is_pinged: false })
    }
}

impl Socket {
    pub fn next(&mut self) -> Result<Frame> {
        let message = match self.inner.read() {
            Err(Error::Io(error)) if [ErrorKind::WouldBlock, ErrorKind::TimedOut].contains(&error.kind()) => {
                ensure!(self.heard.elapsed() < 3 * QUIET, "the connection has fallen silent");
                if self.heard.elapsed() > QUIET && !std::mem::replace(&mut self.is_pinged, true) {
                    self.inner.send(Message::Ping(Default::default()))?;
                }
                return Ok(Frame::Quiet);
            }
            read => read.context("the connection broke")?,
        };
        (self.heard, self.is_pinged) = (Instant::now(), false);
        Ok(match message {
            Message::Text(_) | Message::Binary(_) => Frame::Data(message.into_data().into()),
            Message::Close(frame) => Frame::Closed(frame.map_or(1005, |frame| frame.code.into())),
            _ => Frame::Quiet,
        })
    }

    pub fn send(&mut self, value: serde_json::Value) -> Result<()> {
        Ok(self.inner.send(Message::text(value.to_string()))?)
    }

    pub fn send_bytes(&mut self, bytes: Vec<u8>) -> Result<()> {
        Ok(self.inner.send(Message::binary(bytes))?)
    }
}
