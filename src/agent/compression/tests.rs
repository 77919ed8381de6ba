use super::*;

#[test]
fn the_user_s_entities_come_first_and_the_lines_of_a_log_last() {
    let log: String = (0..500).map(|line| format!("request r{line}x done in {line} ms\n")).collect();
    let messages = [
        Message::new(Role::User, "Ask Ines Faro about port 4471, src/main.rs and v2.10.3. The rest can wait."),
        Message::new(Role::Tool, format!("{log}panic in parse_header at https://a.example/b?c=1\n{log}")),
    ];
    let ranked: Vec<_> =
        entities::ranked(&[&messages[0], &messages[1]]).into_iter().map(|(_, entity)| entity).collect();
    assert_eq!(
        ranked[..6],
        ["src/main.rs", "v2.10.3", "Ask Ines Faro", "port 4471", "parse_header", "https://a.example/b?c=1"]
    );
}

#[test]
fn code_and_tables_are_told_from_other_output() {
    let text = "noise, more noise, and more\n```\nlet x = 1;\n```\nlog\n| a | b |\n|---|---|\n| 1 | 2 |\nend";
    assert_eq!(rules::code_and_tables(text).join("\n"), "```\nlet x = 1;\n```\n| a | b |\n|---|---|\n| 1 | 2 |");
}
