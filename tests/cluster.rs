//! Workers, back ends for commands, and batches.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::home::Home;
use crate::scripted::{Act, Scripted, calls, runs, says};

/// A server on a port that was free. It ends with this.
struct Listening(Child, u16);

impl Listening {
    fn new(command: impl FnOnce(&str) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self(command(&port.to_string()).spawn().unwrap(), port);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(server.0.try_wait().unwrap().is_none(), "it did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn two_workers_give_the_same_text_and_losing_one_loses_no_session() {
    let home = Home::new();
    let [first, second] =
        [0, 1].map(|_| Listening::new(|port| home.command(&["worker", "--port", port, "--threads", "1"])));
    let both = format!("127.0.0.1:{},127.0.0.1:{}", first.1, second.1);
    let question = ["--no-tools", "--max-tokens", "12", "--threads", "1", "What is the capital of France?"];
    let split = home.ask(&[&question[..], &["--rpc", &both]].concat());
    assert!(split.stderr.contains(&both.replace(',', " + ")), "{split:?}");
    assert_eq!(split.json["answer"], home.ask(&question).json["answer"]);
    let session = split.json["session"].as_str().unwrap();
    let mut chat =
        home.asking(&["--rpc", &both, "--session", session, "--no-tools", "Write a very long story, in ten chapters."]);
    let mut asking = chat.stdout(Stdio::piped()).spawn().unwrap();
    while home.json(&["session", "show", session]).done()["messages"].as_array().unwrap().len() < 3 {
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(second);
    let mut said = String::new();
    asking.stdout.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(asking.wait().unwrap().code() == Some(1) && said.contains("was lost") && said.contains(session), "{said}");
    home.ask(&["--rpc", &both, "Hello"]).fails(1, "Cannot reach the worker");
    home.ask(&["--rpc", &both, "--offline", "Hello"]).fails(1, "allowed_hosts");
    home.ask(&["--rpc", "nowhere", "Hello"]).fails(2, "HOST:PORT");
    assert_ne!(home.ask(&["--session", session, "--no-tools", "--max-tokens", "2", "Go on"]).code, 1);
    assert!(home.json(&["session", "show", session]).done().to_string().contains("ten chapters"));
}

fn results(home: &Home, mode: &str) -> Vec<(String, String)> {
    let answer = home.json(&["ask", "--model", "@lab", "--approvals", mode, "go"]);
    let text = |call: &Value, key: &str| call[key].as_str().unwrap().to_owned();
    answer.json["tool_calls"]
        .as_array()
        .unwrap_or_else(|| panic!("{answer:?}"))
        .iter()
        .map(|call| (text(call, "outcome"), text(call, "result")))
        .collect()
}

#[test]
fn commands_go_through_a_real_sshd_under_the_gate_and_end_with_their_connection() {
    let home = Home::new();
    let path = |name: &str| home.path(name).display().to_string();
    for key in ["host", "user"] {
        assert!(
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f", &path(key)])
                .status()
                .unwrap()
                .success()
        );
    }
    std::fs::create_dir(home.path("far away")).unwrap();
    home.write("far away/it's.txt", "remote");
    let sshd = Listening::new(|port| {
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args([
            "-D",
            "-e",
            "-f",
            "/dev/null",
            "-p",
            port,
            "-h",
            &path("host"),
            "-o",
            "ListenAddress=127.0.0.1",
            "-o",
            "StrictModes=no",
        ]);
        sshd.args([
            "-o",
            "UsePAM=yes",
            "-o",
            "PidFile=none",
            "-o",
            &format!("AuthorizedKeysFile={}", path("user.pub")),
        ]);
        sshd
    });
    let python = calls(
        "python",
        json!({ "code": "import os; print(input['a'], 'SSH_CONNECTION' in os.environ)", "input": "{\"a\": \"$HOME\"}" }),
    );
    let slow = runs("echo $$ > pid; sleep 60");
    let lab = Scripted::new([
        runs("cat \"it's.txt\""),
        runs("touch new"),
        python,
        runs("sleep 60 & exit 7"),
        slow,
        says("Done."),
    ]);
    let options = json!([
        "-F",
        "/dev/null",
        "-o",
        "StrictHostKeyChecking=accept-new",
        "-o",
        format!("UserKnownHostsFile={}", path("known"))
    ]);
    let terminal = format!(
        "backend = 'ssh'\nhost = '127.0.0.1'\nport = {}\nkey = '{}'\nfolder = '{}'\noptions = {options}",
        sshd.1,
        path("user"),
        path("far away")
    );
    home.write(
        "home/config.toml",
        &format!("{}[tools]\ntimeout_seconds = 5\n[terminal]\n{terminal}", lab.table("lab")),
    );
    let careful = results(&home, "auto");
    assert!(
        careful[0] == ("ok".into(), "remote".into()) && careful[1].0 == "held" && !home.path("far away/new").exists(),
        "{careful:?}"
    );
    let free = results(&home, "off");
    assert!(
        free[0].1 == "$HOME True" && free[1].1.contains("exit status 7") && free[2].1.contains("stopped after 5 s"),
        "{free:?}"
    );
    let is_running = || {
        let state =
            Command::new("ps").args(["-o", "stat=", "-p", home.read("far away/pid").trim()]).output().unwrap().stdout;
        state.trim_ascii().first().is_some_and(|state| *state != b'Z')
    };
    assert!((0..200).any(|_| !is_running() || (std::thread::sleep(Duration::from_millis(100)), false).1));
    assert_eq!(home.json(&["--offline", "approvals", "check", "ls"]).done()["verdict"], "block");
}

#[test]
fn a_container_gets_only_the_access_that_the_gate_gives() {
    let home = Home::new();
    home.write("engine", "#!/bin/sh\nprintf '%s|' \"$@\"");
    std::fs::set_permissions(home.path("engine"), PermissionsExt::from_mode(0o755)).unwrap();
    for backend in ["docker", "apptainer"] {
        let lab = Scripted::new([runs("ls 'a b'"), runs("touch new"), runs("curl example.org"), says("Done.")]);
        let terminal =
            format!("[terminal]\nbackend = '{backend}'\nimage = 'lab'\nprogram = '{}'", home.path("engine").display());
        home.write("home/config.toml", &(lab.table("lab") + &terminal));
        let given = results(&home, "off");
        let closed: Vec<_> = given
            .iter()
            .map(|(_, line)| ["work\",readonly", "--network=none"].map(|text| line.contains(text)))
            .collect();
        assert!(
            closed[..2] == [[true, true], [false, true]] && !closed[2][1] && given[0].1.ends_with("|sh|ls 'a b'|"),
            "{given:?}"
        );
    }
}

fn written(home: &Home, name: &str) -> Vec<Value> {
    home.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_batch_is_resumed_after_a_failure_and_a_cut_line() {
    let home = Home::new();
    let lab = Scripted::new([
        calls("calculate", json!({ "expression": "6*7" })),
        says("42"),
        Act::Fail(400, ""),
        says("b"),
        says("c"),
        says("again"),
    ]);
    home.write("home/config.toml", &lab.table("lab"));
    home.write("work/p.jsonl", "\u{feff}{\"prompt\": \"sum\", \"id\": 7, \"tag\": \"x\"}\r\n\r\n{\"prompt\": \"same\"}\r\n{\"prompt\": \"same\"}");
    let batch = || home.json(&["batch", "p.jsonl", "-m", "@lab", "--parallel", "1"]);
    let first = batch();
    assert_eq!(json!([first.code, first.json["completed"], first.json["failed"][0]["line"]]), json!([1, 2, 3]));
    let entry = &written(&home, "work/p.trajectories.jsonl")[0];
    let speakers: Vec<_> =
        entry["conversations"].as_array().unwrap().iter().map(|turn| turn["from"].as_str().unwrap()).collect();
    assert_eq!(
        json!([speakers, entry["id"], entry["metadata"]]),
        json!([["system", "human", "gpt", "tool", "gpt"], 7, { "tag": "x" }])
    );
    assert!(entry["conversations"][2]["value"].as_str().unwrap().starts_with("<tool_call>\n{\"name\":\"calculate\""));
    home.write("work/p.trajectories.jsonl", &(home.read("work/p.trajectories.jsonl") + "{\"conversations\":[{\"fr"));
    assert_eq!((batch().done()["skipped"].clone(), written(&home, "work/p.trajectories.jsonl").len()), (json!(2), 3));
    assert_eq!(home.json(&["session", "list"]).done(), json!([]));
    home.json(&["batch", "p.jsonl", "--out", "p.jsonl"]).fails(1, "other than trajectories");
    home.json(&["batch", "p.jsonl", "--shard", "2/2"]).fails(2, "count from 0");
    home.write("work/p.jsonl", "{\"prompt\": \"a\"}\n{\"text\": \"b\"}");
    batch().fails(1, "Line 2 has no prompt");
}

#[test]
fn shards_share_the_prompts_out_on_the_real_model() {
    let home = Home::new();
    home.write("work/p.jsonl", &(0..5).map(|n| format!("{{\"prompt\": \"Name {n} fruits.\"}}\n")).collect::<String>());
    let lines = [0, 1].map(|index| {
        home.json(&[
            "batch",
            "p.jsonl",
            "-m",
            "smollm2-135m",
            "--no-tools",
            "--max-tokens",
            "3",
            "--shard",
            &format!("{index}/2"),
        ]);
        let mut lines: Vec<_> = written(&home, &format!("work/p.trajectories.{index}-of-2.jsonl"))
            .iter()
            .map(|one| one["line"].as_u64().unwrap())
            .collect();
        lines.sort();
        lines
    });
    assert_eq!(lines, [vec![1, 3, 5], vec![2, 4]]);
}
