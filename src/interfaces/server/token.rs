//! The token that every request has to carry.

use anyhow::{Context, Result};

use crate::base::config::{self, KeySource, Paths};

/// Makes one if there is none.
pub fn read(paths: &Paths) -> Result<String> {
    if !paths.token().exists() {
        let lock = paths.lock("token")?;
        lock.lock()?;
        (!paths.token().exists()).then(|| renew(paths)).transpose()?;
    }
    KeySource::File(paths.token()).read().context("The server's token is damaged. Run `hestia serve token --new`")
}

/// The old one stops working at once.
pub fn renew(paths: &Paths) -> Result<String> {
    let token = format!("hestia-{}", crate::base::text::random_secret(24)?);
    config::replace(&paths.token(), token.as_bytes()).map(|()| token)
}
