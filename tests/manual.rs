//! The commands, flags and settings that the manual names are the program's.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;

use crate::home::Home;

fn manual() -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        root.join("docs").read_dir().unwrap().flatten().map(|entry| entry.path()).chain([root.join("README.md")]);
    pages.filter(|path| path.extension().is_some_and(|end| end == "md")).flat_map(std::fs::read_to_string).collect()
}

#[test]
fn every_command_and_flag_exists() {
    let (home, manual, mut wrong) = (Home::new(), manual(), BTreeSet::new());
    let help = |words: &[&str]| String::from_utf8(home.command(words).arg("--help").output().unwrap().stdout).unwrap();
    let line = Regex::new(r"(?m)(?:`|^(?:\$ )?)hestia ([^`\n#;]+)").unwrap();
    let flag = Regex::new(r"(?:^|[ \[])(--[a-z][a-z-]*)").unwrap();
    let lines: BTreeSet<_> = line.captures_iter(&manual).map(|found| found.extract::<1>().1[0]).collect();
    for line in &lines {
        let line = line.split(" -- ").next().unwrap().split(" | ").next().unwrap();
        let (mut words, mut own) = (Vec::new(), help(&[]));
        for word in line.split(' ').take_while(|word| word.starts_with(|c: char| c.is_ascii_lowercase())) {
            let takes_command = own.contains("\nCommands:") && !own.contains("\nArguments:");
            if own.contains(&format!("\n  {word} ")) {
                words.push(word);
                own = help(&words);
            } else {
                wrong.extend(takes_command.then(|| format!("{line}: {word}")));
                break;
            }
        }
        let flags = flag.captures_iter(line).map(|found| found.extract::<1>().1[0]);
        wrong.extend(flags.filter(|flag| !own.contains(flag)).map(|flag| format!("{line}: {flag}")));
    }
    assert!(lines.len() > 80 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_setting_exists() {
    let (home, manual) = (Home::new(), manual());
    let settings = home.json(&["config", "show"]).done();
    let known: Vec<_> = settings.as_object().unwrap().keys().collect();
    let key = Regex::new(r"`([a-z]+\.)([a-z_]+)[` ]").unwrap();
    let named = key.captures_iter(&manual).map(|found| found.extract::<2>().1);
    let is_file = |end: &str| ["md", "toml", "json", "log", "rs", "py", "db"].contains(&end);
    let named: BTreeSet<_> = named
        .filter(|[table, name]| !is_file(name) && known.iter().any(|own| own.starts_with(table)))
        .map(|parts| parts.concat())
        .collect();
    let wrong: Vec<_> = named.iter().filter(|key| !known.iter().any(|own| own.starts_with(*key))).collect();
    assert!(named.len() > 40 && wrong.is_empty(), "{wrong:?}");
}
