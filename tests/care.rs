//! `doctor`, `logs` and `debug share`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::home::{Home, run};

fn failed(checks: &Value) -> Vec<&str> {
    let failed = checks["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "fail" && check["fix"].is_string());
    failed.map(|check| check["name"].as_str().unwrap()).collect()
}

#[test]
fn the_doctor_finds_each_fault_and_no_other() {
    let home = Home::new();
    let whole = home.json(&["model", "pull", "smollm2-135m"]).done();
    assert!(home.json(&["doctor"]).done()["checks"].as_array().unwrap().len() >= 12);
    let quiet = home.command(&["doctor", "--quiet"]).output().unwrap();
    assert!(quiet.status.success() && quiet.stdout.is_empty());
    let cut = &std::fs::read(whole["path"].as_str().unwrap()).unwrap()[..5_000_000];
    std::fs::write(home.path("work/cut.gguf"), cut).unwrap();
    home.write("work/key", "open-to-all");
    let settings = format!(
        "model = './cut.gguf'\n[gateway.telegram]\ntoken = 'file://{}'\napi_url = 'http://127.0.0.1:1'",
        home.path("work/key").display()
    );
    home.write("home/config.toml", &settings);
    home.write("home/mcp.json", r#"{"mcpServers": {"gone": {"command": "no-such-program"}}}"#);
    let sick =
        run(home.command(&["doctor", "--json", "--offline"]).env("TZ", "Mars/Olympus").env("HTTPS_PROXY", "ftp://x"));
    assert_eq!(
        (sick.code, failed(&sick.json)),
        (1, vec!["model files", "fit", "permissions", "proxy", "time zone", "mcp", "platforms"])
    );
    home.write("home/config.toml", "");
    home.write("home/state.db", "This is no database, though it is long enough to have a header.");
    assert!(failed(&home.json(&["doctor"]).json).contains(&"database"));
    home.write("home/config.toml", "model = ");
    assert_eq!(failed(&home.json(&["doctor", "--quiet"]).json), ["settings"]);
}

#[test]
fn logs_are_filtered_and_followed_and_a_report_gives_nothing_away() {
    let home = Home::new();
    std::fs::create_dir(home.path("home/logs")).unwrap();
    home.write(
        "home/logs/server.2020-01-01.log",
        "2020-01-01T09:00:00Z  INFO Loaded it.\n2020-01-01T10:00:00Z  WARN telegram:778899 sent sk-abcdefghij0123456789 from ann@lab.org\n2020-01-01T11:00:00Z ERROR gpu7.lab is down\n",
    );
    let count = |flags: &[&str]| home.json(&[&["logs"], flags].concat()).done().as_array().unwrap().len();
    let cases = [
        &[][..],
        &["--level", "warn"],
        &["--grep", "LOADED"],
        &["--since", "2020-01-01T10:30:00Z"],
        &["--since", "1h"],
        &["-n", "2"],
    ];
    assert_eq!(cases.map(count), [3, 2, 1, 1, 0, 2]);
    let mut following = home.command(&["logs", "-f", "-n", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().ends_with("is down"));
    writeln!(
        std::fs::File::create(home.path("home/logs/server.2020-01-02.log")).unwrap(),
        "2020-01-02T09:00:00Z  INFO Next day."
    )
    .unwrap();
    assert!(lines.next().unwrap().unwrap().ends_with("Next day."));
    following.kill().and_then(|()| following.wait()).unwrap();
    home.write("home/config.toml", "[providers.lab]\nbase_url = 'http://gpu7.lab/v1'\n[agent]\nmax_steps = 7");
    home.json(&["debug", "share", "--out", "report.txt"]).done();
    let report = home.read("work/report.txt");
    assert!(["agent.max_steps = 7", "is down", "sandbox"].iter().all(|text| report.contains(text)), "{report}");
    let private =
        ["778899", "abcdefghij", "ann@", "gpu7", home.path("home").to_str().unwrap()].map(|text| report.contains(text));
    assert_eq!(private, [false; 5], "{report}");
}
