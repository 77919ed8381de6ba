use super::sessions::{Row, visible};
use crate::base::protocol::{Message, Role};

/// Each word is a row, by turns of its first letter's case. `-` marks an undone one, and `|` is a summary.
fn seen(rows: &str) -> String {
    let row = |word: &str| {
        let (text, role) = (
            word.trim_start_matches('-'),
            if word.contains(char::is_uppercase) { Role::Assistant } else { Role::User },
        );
        let content = match text.strip_prefix('|') {
            Some("") => "[CONTEXT COMPACTION — REFERENCE ONLY] So far.\n--- END OF CONTEXT SUMMARY ---".into(),
            Some(own) => {
                format!("[PRIOR CONTEXT — for reference]\n{own}\n\n[END OF PRIOR CONTEXT]\n[CONTEXT SUMMARY]: So far.")
            }
            None => text.to_owned(),
        };
        Row { message: Message::new(role, content), is_undone: word.starts_with('-'), ..Row::default() }
    };
    visible(rows.split(' ').map(row).collect()).into_iter().map(|row| row.message.content).collect::<Vec<_>>().join(" ")
}

#[test]
fn compaction_doubles_nothing_and_drops_no_true_repeat() {
    for (rows, wanted) in [
        ("a A b B c C a A | c C d D", "a A b B c C d D"),
        ("a A b B c C a A |c C d D", "a A b B c C d D"),
        ("a A b B c C a | c C d D e E a | e E f", "a A b B c C d D e E f"),
        ("a A b B c C | c C d D | d D", "a A b B c C d D"),
        ("ok OK ok OK x X", "ok OK ok OK x X"),
        ("a A b B c C a A | c C b B", "a A b B c C b B"),
        ("a A -x -X b B a | b B", "a A b B"),
        ("a A b B c C a | -c -C d D", "a A b B d D"),
    ] {
        assert_eq!(seen(rows), wanted, "{rows}");
    }
}
