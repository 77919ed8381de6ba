//! `hestia bench`, on SmolLM2-135M.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::home::Home;

const BRIEF: [&str; 11] = [
    "bench",
    "quant",
    "smollm2-135m",
    "--quick",
    "--repeats=1",
    "--chunks=1",
    "--depths=0",
    "--calls=1",
    "--out",
    "out",
    "--json",
];

#[test]
fn divergence_rises_from_the_reference_and_a_cell_that_cannot_run_is_a_row() {
    let home = Home::new();
    home.write("work/broken.gguf", "not a model");
    let run =
        crate::home::run(home.command(&BRIEF).args(["--quants", "F16,q8_0,Q4_K_M,Q2_K,broken.gguf", "--apply"])).done();
    let of = |key: &str| (0..4).map(|row| run["rows"][row][key].as_f64().unwrap()).collect::<Vec<_>>();
    assert!(of("kl_divergence")[0] == 0.0 && of("kl_divergence").is_sorted_by(|a, b| a < b), "{run}");
    assert!(of("same_top_token")[0] == 1.0 && of("same_top_token")[3] < 0.95, "{run}");
    assert!(of("perplexity")[0] < 40.0 && of("peak_bytes")[1] > of("file_bytes")[1], "{run}");
    assert!(run["rows"][4]["error"].as_str().unwrap().contains("not a GGUF file"));
    assert!(home.read("home/config.toml").contains(run["recommended"]["model"].as_str().unwrap()));
    assert_eq!(home.read("work/out/results.csv").lines().count(), 6);
    let compared = home.json(&["bench", "compare", "out", "out/results.json"]).done();
    assert!(
        compared["rows"]
            .as_array()
            .is_some_and(|rows| rows.len() > 20 && rows.iter().all(|row| row["verdict"] == "tie"))
    );
}

#[test]
fn a_run_that_is_killed_goes_on_from_where_it_was() {
    use std::io::BufRead;
    let home = Home::new();
    let command = || {
        let mut command = home.command(&BRIEF);
        command.args(["--quants=Q8_0", "--kv=f16,q8_0", "--flash-attention=off"]);
        command
    };
    let mut child = command().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let first = std::io::BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .find(|line| line.contains("1/2 "));
    child.kill().and_then(|()| child.wait()).unwrap();
    let again = crate::home::run(&mut command());
    assert!(again.stderr.contains("Going on") && again.stderr.contains(&first.unwrap()), "{again:?}");
    assert!(again.done()["rows"][1]["error"].as_str().unwrap().contains("needs flash attention"));
}

#[test]
fn bad_input_is_refused_before_anything_is_measured() {
    let home = Home::new();
    home.write("work/short.txt", "Too short.");
    let quant = |more: &[&str]| home.json(&[&["bench", "quant", "smollm2-135m"], more].concat());
    quant(&["--quants", "Q4_KM"]).fails(1, "cannot make Q4_KM");
    quant(&["--quants", "gone.gguf"]).fails(1, "no file gone.gguf");
    quant(&["--text", "short.txt"]).fails(1, "too short");
    quant(&["--max-memory", "8"]).fails(2, "with its unit");
    assert!(quant(&["--dry-run"]).done()["seconds"].as_u64() > Some(0) && !home.path("home/bench").exists());
    home.json(&["bench", "compare", "short.txt", "short.txt"]).fails(1, "is not the results.json");
    home.json(&["bench", "tools", "short.txt"]).fails(1, "is not a BFCL file");
}

#[test]
fn a_user_s_own_calls_and_tasks_are_scored() {
    let home = Home::new();
    let tool = json!({ "name": "ring.bell", "description": "Ring the bell.", "parameters": { "type": "dict", "properties": {} } });
    let case = |id: &str, truth: Value| json!({ "id": id, "question": [[{ "role": "user", "content": "Ring the bell." }]], "function": [tool], "ground_truth": truth });
    home.write(
        "work/calls.json",
        &format!("{}\n{}", case("yes_1", json!([{ "ring.bell": {} }])), case("no_1", json!([]))),
    );
    let scored = home.json(&["bench", "tools", "calls.json", "--model", "smollm2-135m"]).done();
    assert!(scored["right"] == 1 && scored["categories"]["no"]["total"] == 1, "{scored}");
    let task = |id: &str| {
        format!("[[task]]\nid = '{id}'\nturns = ['What is the capital of France?']\nanswer.matches = ['{id}']\n")
    };
    home.write("work/tasks.toml", &(task("paris") + &task("zanzibar")));
    let scored = home.json(&["bench", "tasks", "tasks.toml", "--model", "smollm2-135m"]).done();
    assert!(scored["tasks"][0]["fault"].is_null() && scored["right"] == 1, "{scored}");
    assert_eq!(home.json(&["session", "list"]).done(), json!([]));
}
