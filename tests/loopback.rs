//! A model hub on loopback, with the faults that real ones have.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct State {
    /// Each file's repository, name and bytes.
    pub files: Vec<(String, String, Vec<u8>)>,
    /// Whether the next download breaks off halfway.
    pub cut_once: bool,
    pub ignores_range: bool,
    pub flips_a_byte: bool,
    /// The byte from which each download was asked for.
    pub downloads: Vec<usize>,
}

pub fn read_head(stream: &mut impl Read) -> Vec<String> {
    BufReader::with_capacity(1, stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

pub fn answer(stream: &mut (impl Read + Write), state: &Mutex<State>) {
    let head = read_head(stream);
    let path = head[0].split(' ').nth(1).unwrap();
    let from = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok())
        .unwrap_or(0);
    let mut state = state.lock().unwrap();
    let listed =
        state.files.iter().filter(|(repository, _, _)| path.starts_with(&format!("/api/models/{repository}/tree/")));
    let listed: Vec<_> = listed.map(|(_, name, bytes)| json!({ "path": name, "size": bytes.len(), "lfs": { "oid": hex::encode(Sha256::digest(bytes)) } })).collect();
    let file = state
        .files
        .iter()
        .find(|(repository, name, _)| path == format!("/{repository}/resolve/main/{name}"))
        .map(|file| file.2.clone());
    let (status, body, halved) = match file {
        Some(mut bytes) => {
            state.downloads.push(from);
            *bytes.last_mut().unwrap() ^= u8::from(state.flips_a_byte);
            let from = if state.ignores_range { 0 } else { from };
            (if from > 0 { 206 } else { 200 }, bytes.split_off(from), std::mem::take(&mut state.cut_once))
        }
        None if listed.is_empty() => (403, Vec::new(), false),
        None => (200, json!(listed).to_string().into_bytes(), false),
    };
    write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
    drop(stream.write_all(&body[..body.len() / if halved { 2 } else { 1 }]).and_then(|()| stream.flush()));
}

/// Serves each connection with `serve`, and gives the server's address.
pub fn listen(
    state: State,
    serve: impl Fn(std::net::TcpStream, &Mutex<State>) + Send + 'static,
) -> (String, Arc<Mutex<State>>) {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(state)));
    let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), state.clone());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| serve(stream, &shared)));
    (url, state)
}

pub fn hub(state: State) -> (String, Arc<Mutex<State>>) {
    listen(state, |mut stream, state| answer(&mut stream, state))
}

/// Plain pages, each under its path.
pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new(pages: &[(&'static str, &'static [u8])]) -> Self {
        let pages = pages.to_vec();
        let (url, state) = listen(State::default(), move |mut stream, state| {
            let head = read_head(&mut stream);
            let page = pages.iter().find(|(path, _)| head[0].split(' ').nth(1) == Some(path));
            state.lock().unwrap().downloads.push(0);
            let (status, body) = page.map_or((404, &[][..]), |page| (200, page.1));
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(body).unwrap();
        });
        Self { url, state }
    }

    pub fn requests(&self) -> Vec<usize> {
        self.state.lock().unwrap().downloads.clone()
    }
}
