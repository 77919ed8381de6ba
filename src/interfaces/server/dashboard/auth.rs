//! Who gets in, and what a page may do once it is in a browser.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use sha2::{Digest, Sha256};

use super::super::guard::{Fault, bears, is_same, text};
use super::super::{Server, token};
use super::render::Look;
use crate::base::config::{self, Paths};

const LINK_LIFE: Duration = Duration::from_secs(600);
const COOKIE_SECONDS: u32 = 30 * 86_400;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

fn link_file(paths: &Paths, code: &str) -> PathBuf {
    paths.running().join("links").join(hex::encode(Sha256::digest(code)))
}

/// The path and query of a link that lets one browser in.
pub fn invite(paths: &Paths) -> Result<String> {
    let code = crate::base::text::random_secret(16)?;
    config::replace(&link_file(paths, &code), b"").map(|()| format!("/enter?code={code}"))
}

/// The cookie's name and value. It opens only the dashboard, does not give the token away, and ends with that.
fn pass(server: &Server, token: &str) -> (String, String) {
    (format!("hestia-{}", server.port), hex::encode(Sha256::digest(format!("dashboard {token}"))))
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let mut pairs = text(headers, header::COOKIE).split(';').filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(own, _)| *own == name).map_or("", |(_, value)| value)
}

fn has_pass(server: &Server, headers: &HeaderMap) -> Result<bool> {
    let token = token::read(&server.host.first.paths)?;
    let (name, value) = pass(server, &token);
    // A cookie goes to every port of a host, so a page on another port must not be able to borrow it.
    let is_borrowed = ["same-site", "cross-site"].contains(&text(headers, "sec-fetch-site"));
    Ok(bears(headers, &token) || is_same(cookie(headers, &name), &value) && !is_borrowed)
}

fn locked(headers: &HeaderMap) -> Result<Response, Fault> {
    Ok((StatusCode::UNAUTHORIZED, Html(Look::of(headers).render("locked", serde_json::json!({}))?)).into_response())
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
    if !(std::fs::remove_file(&file).is_ok() && is_fresh || has_pass(&server, &headers)?) {
        return locked(&headers);
    }
    let (name, value) = pass(&server, &token::read(paths)?);
    let cookie = format!("{name}={value}; HttpOnly; SameSite=Strict; Path=/; Max-Age={COOKIE_SECONDS}");
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

pub async fn admitted(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response, Fault> {
    match has_pass(&server, request.headers())? {
        true => Ok(next.run(request).await),
        false if request.method() == Method::GET => locked(request.headers()),
        false => Err(Fault::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "Run `hestia dashboard` for a new link.")),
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
