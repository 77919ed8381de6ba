//! Who gets in, and what a page may do once it is in a browser.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::super::guard::{Fault, bears, is_same, text};
use super::super::{Server, token};
use super::render::Look;
use crate::base::config::{self, Paths};

const LINK_LIFE: Duration = Duration::from_secs(600);
const PASS: &str = "hestia-pass";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      media-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

fn link_file(paths: &Paths, code: &str) -> PathBuf {
    paths.running().join("links").join(hex::encode(Sha256::digest(code)))
}

/// The path and query of a link that lets one browser in.
pub fn invite(paths: &Paths) -> Result<String> {
    let code = crate::base::text::random_secret(16)?;
    config::replace(&link_file(paths, &code), b"").map(|()| format!("/enter?code={code}"))
}

/// What a browser shows with each request. It opens only the dashboard, does not give the token away, and ends with that.
/// A cookie would go to every port of the host, so the browser keeps it in its storage, which is this port's alone.
fn pass(token: &str) -> String {
    hex::encode(Sha256::digest(format!("browser {token}")))
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let mut pairs = text(headers, header::COOKIE).split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(own, _)| *own == name).map_or("", |(_, value)| value)
}

fn locked(headers: &HeaderMap) -> Result<Response, Fault> {
    Ok((StatusCode::UNAUTHORIZED, Html(Look::of(headers).render("locked", serde_json::json!({}))?)).into_response())
}

/// A browser shows nothing as it goes to an address. It gets this, whose script keeps any new pass and asks again with it.
fn porch(pass: &str) -> Response {
    Html(format!(r#"<!doctype html><meta charset="utf-8"><script src="/assets/enter.js" data-pass="{pass}"></script>"#))
        .into_response()
}

fn is_arriving(headers: &HeaderMap) -> bool {
    text(headers, header::ACCEPT).contains("text/html") && !headers.contains_key(PASS)
}

pub async fn enter(
    State(server): State<Arc<Server>>,
    Query(given): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Response, Fault> {
    let paths = &server.host.first.paths;
    let file = link_file(paths, given.get("code").map_or("", String::as_str));
    let is_fresh = file
        .metadata()
        .and_then(|facts| facts.modified())
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < LINK_LIFE);
    match std::fs::remove_file(&file).is_ok() && is_fresh {
        true => Ok(porch(&pass(&token::read(paths)?))),
        false if is_arriving(&headers) => Ok(porch("")),
        false => locked(&headers),
    }
}

pub async fn admitted(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response, Fault> {
    let (token, headers) = (token::read(&server.host.first.paths)?, request.headers());
    // An event stream can have no header.
    let mut pairs =
        request.uri().query().filter(|_| request.uri().path() == "/events").into_iter().flat_map(|own| own.split('&'));
    let shown = pairs.find_map(|pair| pair.strip_prefix("pass=")).unwrap_or(text(headers, PASS));
    match bears(headers, &token) || is_same(shown, &pass(&token)) {
        true => Ok(next.run(request).await),
        false if request.method() == Method::GET && is_arriving(headers) => Ok(porch("")),
        false if request.method() == Method::GET => locked(headers),
        false => Err(Fault::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "This browser needs a new link.")),
    }
}

pub async fn confine(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    headers
        .into_iter()
        .for_each(|(name, value)| drop(response.headers_mut().insert(name, HeaderValue::from_static(value))));
    response
}
