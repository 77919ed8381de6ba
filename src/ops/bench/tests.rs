use serde_json::{Value, json};

use super::results::Row;
use super::stats::Figure;
use super::*;
use crate::base::protocol::ToolCall;
use crate::testing::{assert_has, failure};

fn row(quant: &str, megabytes: u64, speed: f64, divergence: f64, right: usize) -> Row {
    let calls = Share { right, total: 40 };
    Row {
        quant: quant.into(),
        file_bytes: Some(megabytes * 1_000_000),
        peak_bytes: Some((megabytes + 100) * 1_000_000),
        decode_tps: Some(speed),
        decode_spread: Some(0.5),
        kl_divergence: Some(divergence),
        tool_accuracy: Some(calls.value()),
        tool_interval: Some(calls.interval()),
        ..Row::default()
    }
}

fn judged(max_memory: Option<u64>) -> Run {
    let rows = vec![
        row("Q8_0", 800, 20.0, 0.001, 36),
        row("Q5_K_M", 550, 30.0, 0.01, 35),
        row("Q5_0", 560, 29.0, 0.02, 35),
        row("Q4_K_M", 480, 30.8, 0.04, 34),
        row("Q4_0", 450, 40.0, 0.045, 20),
        row("Q2_K", 300, 50.0, 0.5, 30),
        Row { quant: "=<b>|x".into(), error: Some("It was killed.".into()), ..Row::default() },
    ];
    let mut run = Run { rows, max_memory, reference: Some("F16".into()), ..Run::default() };
    verdict::judge(&mut run);
    run
}

#[test]
fn the_fastest_sound_setting_is_recommended_and_a_tie_goes_to_quality() {
    let run = judged(None);
    assert_eq!((run.recommended.unwrap().quant.as_str(), &run.ties[..]), ("Q5_K_M", &["Q4_K_M".to_owned()][..]));
    assert_eq!(run.rows.iter().map(|row| row.pareto).collect::<Vec<_>>(), [true, true, false, true, true, true, false]);
    assert_eq!(judged(Some(600_000_000)).recommended.unwrap().quant, "Q4_K_M");
    let none = judged(Some(1_000_000));
    assert!(none.recommended.is_none() && none.reason.contains("the least is 400 MB"), "{}", none.reason);
}

#[test]
fn a_name_stays_text_in_every_report() {
    let (folder, mut run) = (tempfile::tempdir().unwrap(), judged(None));
    (run.model, run.rows[0].quant) = ("<script>".into(), "<script>".into());
    report::write(&run, folder.path()).unwrap();
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let page = read("report.html");
    assert!(!page.contains("<script") && !page.contains("<b>") && page.matches("<svg").count() == 3);
    assert_has(&read("report.md"), r"| =\<b\>\|x |");
    assert_has(&read("results.csv"), "\n'=<b>|x,");
    assert_eq!(Run::parse(folder.path(), &read("results.json")).unwrap().rows.len(), 7);
}

#[test]
fn a_comparison_calls_noise_a_tie() {
    let (first, mut second) = (judged(None), judged(None));
    (second.rows[0].decode_tps, second.rows[1].decode_tps) = (Some(20.9), Some(25.0));
    second.rows.pop();
    let comparison = compare::compare(&first, &second);
    let changed: Vec<_> =
        comparison.rows.iter().filter(|row| row.verdict != "tie").map(|row| (&*row.setting, row.verdict)).collect();
    assert_eq!(changed, [("Q5_K_M", "worse")]);
    assert_has(&comparison.notes[0], "only in the first");
}

#[test]
fn intervals_and_divergence_match_worked_figures() {
    let [low, high] = Share { right: 8, total: 10 }.interval();
    assert!((low - 0.4902).abs() < 1e-4 && (high - 0.9433).abs() < 1e-4);
    assert_eq!(Figure::median(vec![9.0, 1.0, 4.0, 2.0]), Figure { value: 3.0, spread: 4.0 });
    let (even, skewed) = (quality::log_softmax(&[5.0, 5.0]), quality::log_softmax(&[0.0, 3f32.ln()]));
    assert!((quality::divergence(&even, &skewed) - 0.1438).abs() < 1e-4);
}

#[test]
fn calls_are_scored_by_bfcl_s_rules() {
    let wanted = json!([
        { "trip": { "city": ["New York, NY", "NYC"], "days": [2.0], "unit": ["", "km"], "with": [{ "pets": [true], "bags": ["", 1] }] } },
        { "pay": { "sums": [[1, 2]] } },
    ]);
    let is_right = |trip: Value, pay: Value| {
        let calls = [("pay", pay), ("trip", trip)].map(|(name, arguments)| ToolCall {
            id: String::new(),
            name: name.into(),
            arguments,
        });
        bfcl::are_right(&calls, &serde_json::from_value::<Vec<_>>(wanted.clone()).unwrap())
    };
    let (trip, pay) =
        (json!({ "city": "new york ny", "days": 2, "with": { "pets": true } }), json!({ "sums": [1, 2] }));
    assert!(is_right(trip.clone(), pay.clone()));
    assert!(!is_right(trip.clone(), json!({ "sums": [2, 1] })) && !is_right(trip.clone(), json!({})));
    for (key, value) in [("unit", json!("miles")), ("days", json!("2")), ("extra", json!(1)), ("with", json!({}))] {
        let mut trip = trip.clone();
        trip[key] = value;
        assert!(!is_right(trip, pay.clone()), "{key}");
    }
    let schema = json!({ "type": "dict", "properties": { "type": { "type": "tuple", "items": { "type": "float" } } } });
    assert_eq!(
        bfcl::json_schema(&schema)["properties"]["type"],
        json!({ "type": "array", "items": { "type": "number" } })
    );
    assert_eq!(bfcl::built_in().unwrap().len(), Effort::FULL.calls);
}

#[test]
fn a_bfcl_file_without_its_answers_is_refused() {
    let read = |id: &str| {
        let line = json!({ "id": id, "question": [[{ "role": "user", "content": "Hi" }]], "function": [] });
        bfcl::read("cases.json".as_ref(), None, |_| Ok(line.to_string()))
    };
    assert_eq!(read("live_irrelevance_3-1-0").unwrap()[0].category(), "live_irrelevance");
    assert_has(&failure(read("simple_0")), "possible_answer/cases.json, or give --answers");
}

#[test]
fn a_task_checks_its_answer_and_every_file() {
    let text = "[[task]]\nid = 't'\nturns = ['go']\nfiles = { 'a' = '1', 'b' = '2' }\nanswer.matches = ['(?<!un)done']\nexpect.b.equals = '3'";
    let (task, folder) = (tasks::parse(text).unwrap().remove(0), tempfile::tempdir().unwrap());
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("a", "1");
    assert_has(&failure(task.check("Done", folder.path())), "b is missing");
    write("b", "3\n");
    task.check("Done", folder.path()).unwrap();
    assert_has(&failure(task.check("Undone", folder.path())), "answer lacks");
    write(".stray", "");
    assert_has(&failure(task.check("Done", folder.path())), ".stray must not be");
    assert_has(&failure(tasks::parse(&text.replace("'a'", "'../a'"))), "not a plain path");
    assert_has(&failure(tasks::parse(&text.replace("matches", "match"))), "unknown field `match`");
}

#[test]
fn tuning_keeps_only_changes_that_beat_the_noise() {
    let first = tune::Attempt {
        threads: 8,
        batch: 64,
        flash_attention: true,
        prefill_tps: None,
        decode_tps: None,
        turn: None,
        error: None,
    };
    let smallest = tune::search(first.clone(), 8, |attempt| tune::Attempt {
        turn: Some(Figure { value: f64::from(attempt.batch), spread: 0.1 }),
        ..attempt
    });
    assert_eq!(smallest.best.batch, 32);
    let tuning = tune::search(first, 8, |attempt| {
        let value = 10.0 + f64::from(attempt.threads.abs_diff(4)) - f64::from(attempt.batch) / 5000.0;
        tune::Attempt { turn: attempt.flash_attention.then_some(Figure { value, spread: 0.1 }), ..attempt }
    });
    assert_eq!((tuning.best.threads, tuning.best.batch, tuning.best.flash_attention), (4, 64, true));
}
