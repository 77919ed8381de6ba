//! Messages as HTTP requests both ways, signed as the Standard Webhooks specification has it.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Sha256;

use super::intake::Mailbox;
use super::platform::{Platform, checked, id};
use crate::base::net::Api;
use crate::base::store::{Incoming, Seat};

/// Seconds by which a request's time may differ from this machine's.
const TOLERANCE: u64 = 300;
const LONGEST: usize = 60_000;

pub struct Webhook {
    pub api: Api,
    pub url: String,
    pub key: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    user: Value,
    /// For one that others read too.
    chat: Option<Value>,
    text: String,
}

pub fn key(secret: &str) -> Result<Vec<u8>> {
    let key = secret.strip_prefix("whsec_").map_or(Ok(secret.into()), |coded| BASE64_STANDARD.decode(coded));
    key.ok()
        .filter(|key| key.len() >= 16)
        .context("gateway.webhook.token needs 16 bytes or more, in base64 if it starts with whsec_")
}

fn signer(key: &[u8], id: &str, time: &str, body: &[u8]) -> Result<Hmac<Sha256>> {
    Ok(Hmac::<Sha256>::new_from_slice(key)?.chain_update(format!("{id}.{time}.")).chain_update(body))
}

/// Takes the headers `webhook-id`, `webhook-timestamp` and `webhook-signature`.
pub fn verify(key: &[u8], [id, time, signatures]: [&str; 3], body: &[u8]) -> Result<()> {
    let (signer, given) =
        (signer(key, id, time, body)?, signatures.split(' ').filter_map(|one| one.strip_prefix("v1,")));
    let is_signed =
        given.filter_map(|one| BASE64_STANDARD.decode(one).ok()).any(|one| signer.clone().verify_slice(&one).is_ok());
    ensure!(
        is_signed && !id.is_empty(),
        "The signature does not fit. Send webhook-id, webhook-timestamp and webhook-signature"
    );
    let is_fresh = time.parse::<i64>().is_ok_and(|time| time.abs_diff(jiff::Timestamp::now().as_second()) <= TOLERANCE);
    ensure!(is_fresh, "webhook-timestamp has to be within {TOLERANCE} seconds of now");
    Ok(())
}

pub fn incoming(remote: &str, body: &[u8]) -> Result<Incoming> {
    let Body { user, chat, text } =
        serde_json::from_slice(body).context("The body has to be JSON with user, text and perhaps chat")?;
    let (sender, chat) = (id(&user), id(chat.as_ref().unwrap_or(&user)));
    ensure!(!text.trim().is_empty() && !sender.is_empty() && !chat.is_empty(), "user, chat and text may not be empty");
    let seat = Seat { platform: "webhook".into(), direct: chat == sender, chat, sender };
    Ok(Incoming { remote: remote.to_owned(), seat, text, ..Incoming::default() })
}

impl Platform for Webhook {
    fn identify(&self) -> Result<String> {
        Ok("POST /webhook".into())
    }

    /// The server's own listener takes its messages.
    fn listen(&self, mailbox: &Mailbox) -> Result<()> {
        mailbox.connected(None);
        loop {
            std::thread::park();
        }
    }

    fn fits(&self, text: &str) -> bool {
        text.len() <= LONGEST
    }

    fn send(&self, chat: &str, text: &str, key: &str) -> Result<String> {
        let (body, time) = (json!({ "chat": chat, "text": text }), jiff::Timestamp::now().as_second().to_string());
        let signature =
            BASE64_STANDARD.encode(signer(&self.key, key, &time, body.to_string().as_bytes())?.finalize().into_bytes());
        let headers = [
            ("webhook-id", key.to_owned()),
            ("webhook-timestamp", time),
            ("webhook-signature", format!("v1,{signature}")),
        ];
        checked(self.api.call("POST", &self.url, &headers, Some(&body))?, &Value::Null, None).map(|_| key.to_owned())
    }

    fn edit(&self, _: &str, _: &str, _: &str) -> Result<()> {
        bail!("a webhook's messages cannot be edited")
    }

    fn download(&self, _: &str) -> Result<Vec<u8>> {
        bail!("a webhook takes no files")
    }

    fn can_edit(&self) -> bool {
        false
    }
}
