use serde_json::{Value, json};

use super::*;
use crate::testing::{Folder, assert_has, failure};

fn tool(folder: &Folder, name: &str) -> Box<dyn Tool> {
    enabled(&folder.cx, &config::Tools::default()).into_iter().find(|tool| tool.spec().name == name).unwrap()
}

pub fn call(folder: &Folder, name: &str, arguments: Value) -> Result<String> {
    let action = tool(folder, name).plan(&arguments)?;
    let access = folder.cx.gate.survey(&action.effects).access;
    (action.run)(&crate::base::protocol::Permit {
        access,
        time: std::time::Duration::from_secs(30),
        ..Default::default()
    })
}

#[test]
fn an_edit_keeps_every_other_byte_however_the_file_was_saved() {
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    type Saver<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let savers: [Saver; 6] = [
        &|text| text.into(),
        &|text| text.trim_end().into(),
        &|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        &|text| text.replacen('\n', "\r\n", 1).into(),
        &|text| encoding_rs::WINDOWS_1252.encode(text).0.into(),
        &utf16,
    ];
    let text = |port: u16| format!("# le café est fermé\nkey = sk-live-0123456789abcdef\t\nport = {port}\n");
    for save in savers {
        let folder = Folder::new(&[]);
        folder.write("a.ini", save(&text(80)));
        call(&folder, "edit_file", json!({ "path": "a.ini", "old": "port = 80", "new": "port = 81" })).unwrap();
        assert_eq!(std::fs::read(folder.path("a.ini")).unwrap(), save(&text(81)));
        assert_eq!(call(&folder, "read_file", json!({ "path": "a.ini" })).unwrap().trim_end(), text(81).trim_end());
    }
}

#[test]
fn a_doubtful_edit_changes_nothing_and_says_why() {
    let folder = Folder::new(&[("a.ini", "[web]\nport = 1\n[db]\nport = 1\n")]);
    let edit = |old: &str| json!({ "path": "a.ini", "old": old, "new": "port = 2" });
    assert_has(&failure(call(&folder, "edit_file", edit("port = 1"))), "2 times");
    assert_has(&failure(call(&folder, "edit_file", edit("prot = 1"))), "the nearest is \"port = 1\"");
    assert_has(&failure(call(&folder, "edit_file", json!({ "path": "a.ini" }))), "do not fit");
    call(&folder, "edit_file", json!({ "path": "a.ini", "old": "port = 1", "new": "port = 2", "under": "[db]" }))
        .unwrap();
    assert_eq!(folder.read("a.ini"), "[web]\nport = 1\n[db]\nport = 2\n");
}

#[test]
fn a_file_that_changes_while_the_user_is_asked_is_not_overwritten() {
    let folder = Folder::new(&[("a.txt", "one\n")]);
    let action = tool(&folder, "write_file").plan(&json!({ "path": "a.txt", "content": "two" })).unwrap();
    folder.write("a.txt", "theirs\n");
    assert_has(&failure((action.run)(&Default::default())), "changed by something else");
    assert_eq!(folder.read("a.txt"), "theirs\n");
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = Folder::new(&[("docs/notes.txt", "x")]);
    folder.write("a.dat", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01");
    for (path, cause) in [
        ("a.dat", "binary data"),
        ("docs", "is a folder"),
        ("notes.txt", "nearest name is docs/notes.txt"),
        ("../x", "outside"),
    ] {
        assert_has(&failure(call(&folder, "read_file", json!({ "path": path }))), cause);
    }
}

#[test]
fn a_guess_at_a_line_or_a_wording_still_finds_the_text() {
    let folder = Folder::new(&[("a.txt", "Ladders lean.\nTwo copper kettles boil.\nOne kettle leaks.\n")]);
    for line in [2, 40] {
        assert_has(&call(&folder, "read_file", json!({ "path": "a.txt", "from_line": line })).unwrap(), "Ladders");
    }
    let search = |pattern: &str| call(&folder, "search_files", json!({ "pattern": pattern })).unwrap();
    assert_eq!(
        search("kettle of copper"),
        "No line matches \"kettle of copper\". These have some of its words:\n\
         a.txt:2: Two copper kettles boil.\na.txt:3: One kettle leaks."
    );
    assert_eq!(search("teapot"), "No line matches \"teapot\".");
}

#[test]
fn python_gets_json_as_a_value_and_other_input_as_text() {
    let folder = Folder::new(&[]);
    let run = |code: &str, input: &str| call(&folder, "python", json!({ "code": code, "input": input })).unwrap();
    assert_eq!([run("print(input[1])", "[4, 5]"), run("print(input())", "a word")], ["5", "a word"]);
}

#[test]
fn a_long_file_can_be_paged_through_to_its_end() {
    let whole: String = (1..=900).map(|n| format!("line {n}\n")).collect();
    let (folder, mut seen, mut from) = (Folder::new(&[("a.txt", &whole)]), String::new(), 1);
    loop {
        let page = call(&folder, "read_file", json!({ "path": "a.txt", "from_line": from })).unwrap();
        assert!(page.len() <= folder.cx.result_bytes);
        seen += page.split("[Lines").next().unwrap();
        let Some((_, next)) = page.split_once("from_line=") else { break };
        from = next.trim_end_matches(".]").parse().unwrap();
    }
    assert_eq!(seen, whole);
}

#[test]
fn a_long_result_keeps_what_matters_and_the_rest_stays_reachable() {
    let folder = Folder::new(&[]);
    let result: String = (0..5000)
        .map(|n| if n == 2500 { "the gasket failed\n".into() } else { format!("step {n} passed\n") })
        .collect();
    let short = folder.cx.shorten(result, "what happened to the gasket?");
    assert!(short.len() < 2200);
    assert_has(&short, "the gasket failed");
    let saved = short.split(' ').find(|word| word.starts_with("saved:")).unwrap();
    assert_has(
        &call(&folder, "search_files", json!({ "pattern": "step 3777 ", "path": saved })).unwrap(),
        ":3778: step 3777 passed",
    );
}

#[test]
fn a_new_line_joins_the_list_in_its_own_style() {
    for (before, after) in
        [("a", "a\nb\n"), ("- [x] a\n", "- [x] a\n- [ ] b\n"), ("1. a\n\n", "1. a\n2. b\n\n"), ("", "b\n")]
    {
        let folder = Folder::new(&[("list.md", before)]);
        call(&folder, "add_line", json!({ "path": "list.md", "text": "b" })).unwrap();
        assert_eq!(folder.read("list.md"), after);
    }
}

#[test]
fn moving_and_copying_never_overwrite() {
    let folder = Folder::new(&[("a.txt", "a"), ("b.txt", "b")]);
    for name in ["move_file", "copy_file"] {
        assert_has(&failure(call(&folder, name, json!({ "from": "a.txt", "to": "b.txt" }))), "already exists");
    }
    call(&folder, "move_file", json!({ "from": "a.txt", "to": "old/" })).unwrap();
    assert_eq!([folder.read("old/a.txt"), folder.read("b.txt")], ["a", "b"]);
}

#[test]
fn arithmetic_is_as_at_school() {
    let folder = Folder::new(&[]);
    let work = |expression: &str| call(&folder, "calculate", json!({ "expression": expression }));
    for (expression, value) in [("0.1 + 0.2", "0.3"), ("-2^2", "-4"), ("2 ** 10 / (3 + 1)", "256"), ("sqrt(81)", "9")] {
        assert_eq!(work(expression).unwrap(), value);
    }
    assert_has(&failure(work("1 / 0")), "division by zero");
    assert_has(&failure(work(&"(".repeat(100_000))), "cannot be worked out");
}

#[test]
fn toolsets_and_the_allow_list_choose_the_tools() {
    let folder = Folder::new(&[]);
    let names = |settings: &config::Tools| {
        enabled(&folder.cx, settings).iter().map(|tool| tool.spec().name.clone()).collect::<Vec<_>>().join(" ")
    };
    let all = names(&config::Tools::default());
    let unready = super::names().into_iter().filter(|name| !all.split(' ').any(|own| own == *name));
    assert_eq!(
        unready.collect::<Vec<_>>(),
        ["library_search", "web_search", "upload_file", "download_file", "send_message", "send_file", "send_voice"]
    );
    let mut settings = config::Tools {
        toolsets: Some(vec!["read".into()]),
        allow: Some(vec!["read_file".into(), "terminal".into()]),
        ..Default::default()
    };
    assert_eq!(names(&settings), "read_file");
    settings.allow = Some(vec!["red_file".into()]);
    assert_has(&failure(check(&settings)), "Choose from read_file");
}

#[test]
fn an_edit_keeps_line_ends_and_a_removed_line_or_row_goes_whole() {
    let mixed = "oats\r\nfigs\r\nrice\r\ntea\n";
    for (before, old, new, after) in [
        (mixed, "oats\nfigs", "rye", "rye\r\nrice\r\ntea\n"),
        (mixed, "figs", "figs\nplums", "oats\r\nfigs\r\nplums\r\nrice\r\ntea\n"),
        ("oats\r\nfigs\r\n", "oats", "oats\r\nplums", "oats\r\nplums\r\nfigs\r\n"),
        ("a\nb\nc\n", "b", "", "a\nc\n"),
        ("a b\nc\n", "b", "", "a \nc\n"),
    ] {
        let folder = Folder::new(&[("a.txt", before)]);
        call(&folder, "edit_file", json!({ "path": "a.txt", "old": old, "new": new })).unwrap();
        assert_eq!(folder.read("a.txt"), after);
    }
    let folder = Folder::new(&[("a.csv", "n,note\n1,\"a leak\nin the roof\"\n2,dry\n")]);
    call(&folder, "remove_lines", json!({ "path": "a.csv", "with": ["leak"] })).unwrap();
    assert_eq!(folder.read("a.csv"), "n,note\n2,dry\n");
}

#[test]
fn a_blank_place_for_a_line_is_the_file_s_end() {
    let folder = Folder::new(&[("a.txt", "x\n\ny\n")]);
    call(&folder, "add_line", json!({ "path": "a.txt", "text": "z", "after": "\n", "before": "" })).unwrap();
    assert_eq!(std::fs::read_to_string(folder.path("a.txt")).unwrap(), "x\n\ny\nz\n");
}
