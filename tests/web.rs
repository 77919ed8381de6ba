//! The web tools, against servers of the test's own on loopback.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::home::Home;
use crate::loopback::read_head;
use crate::scripted::{Scripted, calls, says};

const PAGE: &str =
    "200 OK\r\ncontent-type: text/html\r\n\r\n<nav>Menu</nav><h1>Kites</h1><p>Box kites fly in a gale.</p>";

/// Gives every request the same reply. Returns its address, and the requests' heads.
fn site(reply: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, shared, reply) = (format!("http://{}", listener.local_addr().unwrap()), seen.clone(), reply.to_owned());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            shared.lock().unwrap().push(read_head(&mut stream).join("\n"));
            drop(write!(stream, "HTTP/1.1 {reply}").and_then(|()| stream.shutdown(std::net::Shutdown::Write)));
            drop(std::io::copy(&mut stream, &mut std::io::sink()));
        }
    });
    (url, seen)
}

/// The step of a turn in which the model makes one call.
fn step(settings: &str, request: &str, tool: &str, arguments: Value) -> Value {
    let (home, lab) = (Home::new(), Scripted::new([calls(tool, arguments), says("Done.")]));
    home.write("home/config.toml", &format!("{settings}\n{}", lab.table("lab")));
    home.json(&["ask", "--model", "@lab", "--approvals", "auto", request]).json["tool_calls"][0].take()
}

#[test]
fn a_page_that_the_user_names_is_read_as_text_or_as_it_is() {
    let (url, _) = site(PAGE);
    let [text, raw] = ["web_fetch", "http_get"]
        .map(|tool| step("", &format!("read {url}"), tool, json!({ "url": url }))["result"].to_string());
    assert!(text.contains("Box kites fly") && !text.contains("Menu") && raw.contains("<nav>"), "{text} {raw}");
}

#[test]
fn the_model_reaches_no_local_address_of_its_own_choice_or_by_a_redirect() {
    let (inner, seen) = site(PAGE);
    let (outer, _) = site(&format!("302 Found\r\nlocation: {inner}\r\n\r\n"));
    for url in [&inner, &outer] {
        let step = step("", &format!("read {outer}"), "http_get", json!({ "url": url }));
        assert!(step["outcome"] != "ok" && step["result"].is_string(), "{step}");
    }
    assert!(seen.lock().unwrap().is_empty());
    let listed = "[network]\nallowed_hosts = [\"127.0.0.1\"]";
    assert_eq!(step(listed, &format!("read {outer}"), "http_get", json!({ "url": outer }))["outcome"], "ok");
}

#[test]
fn both_search_engines_are_asked_in_their_own_way() {
    let result = json!([{ "title": "Kites", "url": "http://kites.test", "content": "Box", "description": "Box" }]);
    for (engine, reply, request) in [
        ("searxng", json!({ "results": result }), "GET /search?q=a+%26+b&format=json "),
        ("firecrawl", json!({ "data": { "web": result } }), "POST /v2/search "),
    ] {
        let (url, seen) = site(&format!("200 OK\r\n\r\n{reply}"));
        let settings = format!("[web]\nsearch = \"{engine}\"\nsearch_url = \"{url}\"");
        let step = step(&settings, "search the web", "web_search", json!({ "query": "a & b" }));
        assert!(
            step["result"] == "Kites\nhttp://kites.test\nBox" && seen.lock().unwrap()[0].starts_with(request),
            "{step}"
        );
    }
}

#[test]
fn a_page_is_kept_for_offline_use() {
    let (home, (url, seen)) = (Home::new(), site(PAGE));
    home.json(&["library", "add", "--offline", &url]).fails(1, "ffline");
    home.json(&["library", "add", &url]).done();
    let hits = home.json(&["library", "search", "--offline", "gale"]).done();
    assert!(hits[0]["text"].as_str().unwrap().contains("Box kites") && seen.lock().unwrap().len() == 1);
    assert_eq!(home.json(&["library", "remove", &url]).done()["removed"], 1);
}

#[test]
fn headers_are_sent_and_do_not_follow_a_redirect_elsewhere() {
    let (other, there) = site(PAGE);
    let (url, here) = site(&format!("302 Found\r\nlocation: {other}\r\n\r\n"));
    let arguments = json!({ "url": url, "headers": { "X-Tide": "neap" } });
    assert_eq!(step("", &format!("read {url} or {other}"), "http_get", arguments)["outcome"], "ok");
    assert_eq!([here, there].map(|seen| seen.lock().unwrap()[0].contains("neap")), [true, false]);
}
