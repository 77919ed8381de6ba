use std::collections::BTreeSet;
use std::path::Path;

use super::*;

/// The source whose messages can reach a page.
const REACHING: &str = "agent/compression agent/hooks.rs agent/mcp/mod.rs agent/mcp/connection.rs agent/schedule \
    agent/skills agent/turn app base/config base/net/fetch.rs base/net/hub.rs base/net/mod.rs base/prompt base/protocol \
    base/store base/text inference/cloud inference/embed inference/engine inference/fallback.rs inference/llama \
    inference/model_host inference/models inference/senses inference/side_query.rs interfaces/server/dashboard \
    knowledge ops/bench safety/undo";

/// Each file, up to any tests.
fn sources() -> Vec<String> {
    let (root, tests) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Regex::new(r"\n#\[test]|mod tests \{"));
    let files = REACHING.split(' ').flat_map(|part| ignore::Walk::new(root.join(part))).map(Result::unwrap);
    let names = files.map(|file| file.path().strip_prefix(&root).unwrap().display().to_string());
    let texts = names.filter(|name| name.ends_with(".rs") && !name.contains("tests"));
    let (texts, tests) = (texts.map(|name| std::fs::read_to_string(root.join(name)).unwrap()), tests.unwrap());
    texts.map(|text| tests.split(&text).next().unwrap().to_owned()).collect()
}

/// The strings up to the bracket that closes, each with `{}` for its values.
fn strings(source: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r##"(?s)//[^\n]*|r#".*?"#|\br"[^"]*"|"((?:[^"\\]|\\.)*)"|'(?:[^'\\]|\\.)'|[()]"##).unwrap()
    });
    static CHANGES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [(r"\\\n\s*", ""), (r"\\n", "\n"), (r#"\\""#, "\""), (r"\{[^{}]*\}", "{}")]
            .map(|(from, to)| (Regex::new(from).unwrap(), to))
    });
    let mut depth = 1;
    let inside = TOKEN.captures_iter(source).take_while(|token| {
        depth += i32::from(&token[0] == "(") - i32::from(&token[0] == ")");
        depth > 0
    });
    let plain =
        |text: &str| CHANGES.iter().fold(text.to_owned(), |text, (from, to)| from.replace_all(&text, *to).into());
    inside.filter_map(|token| Some(plain(token.get(1)?.as_str()))).collect()
}

fn messages() -> Vec<String> {
    let start = Regex::new(r"(?:bail!|ensure!|anyhow!|context|Notice|#\[error)\(").unwrap();
    let of = |source: &String| start.find_iter(source).flat_map(|at| strings(&source[at.end()..])).collect::<Vec<_>>();
    sources().iter().flat_map(of).collect()
}

#[test]
fn no_message_names_a_command_or_a_flag_on_a_page() {
    let commands =
        sources().iter().flat_map(|source| strings(source)).filter(|text| text.contains("`hestia ")).collect();
    let shown: Vec<_> = [messages(), commands].concat().iter().map(|text| for_page(text)).collect();
    let flag = Regex::new(" --[a-z]").unwrap();
    let left: Vec<_> = shown.iter().filter(|text| text.contains("`hestia ") || flag.is_match(text)).collect();
    assert!(shown.len() > 500 && left.is_empty(), "web/messages/advice.toml lacks {left:#?}");
}

#[test]
fn the_catalogue_has_every_message_and_no_other() {
    let shown: Vec<_> = messages().iter().map(|text| for_page(text)).collect();
    let is_prose = |clause: &&str| clause.split(' ').filter(|word| word.contains(char::is_alphabetic)).count() > 1;
    let used: BTreeSet<_> = shown.iter().flat_map(|text| clauses(text)).map(|[clause, _]| clause.trim()).collect();
    let lacking: Vec<_> =
        used.iter().copied().filter(is_prose).filter(|own| !CHINESE.written.contains_key(*own)).collect();
    let stale: Vec<_> = CHINESE.written.keys().filter(|english| !used.contains(english.as_str())).collect();
    assert!(
        lacking.is_empty() && stale.is_empty(),
        "web/messages/zh.toml lacks {lacking:#?}, and need not have {stale:#?}"
    );
}

#[test]
fn a_translation_shows_each_value_once() {
    for (english, chinese) in CHINESE.written.iter().chain(&CHINESE.composed) {
        let marks = &['①', '②', '③', '④', '⑤', '⑥'][..english.matches("{}").count()];
        let filled = marks.iter().fold(english.clone(), |text, mark| text.replacen("{}", &mark.to_string(), 1));
        let shown = phrase_in_chinese(&filled);
        assert!(marks.iter().all(|mark| shown.matches(*mark).count() == 1), "{chinese} gives {shown}");
    }
}

#[test]
fn a_page_gets_the_cause_with_advice_of_its_own_and_other_texts_whole() {
    assert_eq!(for_page("There is no run 4. `hestia cron history` shows them"), "There is no run 4.");
    assert_eq!(
        for_page("sum is archived. `hestia skill approve sum` brings it back."),
        "sum is archived. Accept it on the Skills page."
    );
    let result = "Done. Run `hestia doctor` with --json. To go on: press Enter.";
    assert_eq!(for_page(result), result);
}

#[test]
fn a_chain_of_causes_is_in_chinese_and_a_name_stays_as_it_is() {
    assert_eq!(
        message_in_chinese("Cannot read Reading: it is empty. Tea time. That session has 3 turns."),
        "无法读取 Reading：它是空的。Tea time. 那个对话只有 3 轮。"
    );
    assert_eq!(phrase_in_chinese("It deletes 3 turns"), "它会删除 3 turns");
    assert_eq!(phrase_in_chinese("Download {1}: a from {}"), "从 {} 下载 {1}: a");
}
