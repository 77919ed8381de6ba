//! Requests about jobs, as code reads them: "every morning at 8, send me the news on Telegram".

use std::sync::LazyLock;

use jiff::ZonedDateTime;
use regex::Regex;
use serde_json::{Value, json};

use super::phrase;
use crate::search::{speech, words};

const LONGEST: usize = 2000;

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

/// A text without the platform that it says to send to, and that platform.
pub fn destination(text: &str) -> (String, Option<String>) {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?i),? (?:to me )?(?:on|via|over|through|by|to|in) (?:my |the )?(telegram|discord|slack|feishu|matrix|webhook)(?:$|[.,!:]| (?:at|every|each|to|in|that|saying|with|please)\b)",
        )
    });
    let is_outside = |found: &regex::Captures| !is_quoted(text, found.get_match().start());
    let Some(found) = PLACE.captures_iter(text).find(is_outside).filter(|_| words::says(text, "conveying")) else {
        return (text.to_owned(), None);
    };
    let (start, name) = (found.get_match().start(), found.get(1).map_or(0..0, |name| name.range()));
    (format!("{}{}", &text[..start], &text[name.end..]), Some(text[name].to_lowercase()))
}

fn is_quoted(text: &str, at: usize) -> bool {
    words::quoted(text).iter().any(|inner| inner.as_bytes().as_ptr_range().contains(&text[at..].as_ptr()))
}

fn trim(text: &str) -> &str {
    text.trim_matches([' ', ',', ':', ';', '.', '!'])
}

/// What is to be delivered as it is, if that is all that a task asks for.
pub fn reminder(task: &str) -> Option<&str> {
    static REMINDER: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?is)^(?:please )?remind me\b[ ,:]*(?:(?:to|that|of|about) )?(.+)"));
    Some(trim(REMINDER.captures(task)?.get(1)?.as_str()))
}

/// The arguments of the call to `schedule` that a request plainly asks for, if it does.
pub fn wish(text: &str, now: &ZonedDateTime) -> Option<Value> {
    static CANCEL: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"^(?:cancel|remove|delete|stop) (?:the |my |that )?(?:(?:scheduled |cron )?job ([a-z0-9]{6})|(?:(.{1,60}) )?(?:reminder|scheduled job|cron job)(?: (?:to|about|for) (.{1,60}))?)$",
        )
    });
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"^(?:(?:list|show|what are|which are)(?: me)?(?: all)?(?: my| the)? (?:scheduled jobs|scheduled tasks|cron jobs|reminders|schedules)|(?:what|which) (?:jobs|reminders) (?:do i have|are scheduled|are set)|what(?:'s| is| have i| do i have) scheduled)$",
        )
    });
    let substance = words::substance(Some(text).filter(|text| text.len() <= LONGEST)?);
    if LIST.is_match(&substance) {
        return Some(json!({ "action": "list" }));
    }
    if let Some(found) =
        CANCEL.captures(&substance).filter(|_| !text.split(' ').any(|word| words::is_path(words::bare(word))))
    {
        let which: Vec<_> = found.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        return Some(json!({ "action": "remove", "task": which.join(" ") }));
    }
    let (text, deliver) = destination(text);
    let mut phrases = phrase::find(&text, now);
    phrases.retain(|found| !is_quoted(&text, found.range.start));
    phrases.sort_by_key(|found| (!found.repeats, !found.is_exact));
    let read = |found: &phrase::Found| {
        let (before, after) = (trim(&text[..found.range.start]), trim(&text[found.range.end..]));
        let is_first = words::substance(before).is_empty();
        let task = if is_first { after.to_owned() } else { format!("{before} {after}").trim_end().to_owned() };
        let asked = words::after_opening(&words::substance(&task), words::list("alerting"));
        let is_alert = asked.is_some_and(|rest| !rest.is_empty() && (is_first || !speech::asks(&rest)));
        // Elsewhere than at the start, a time is likelier to be part of the task: "write a script that runs every day".
        let is_errand =
            is_first && (found.repeats || found.is_exact) && words::opens_with(&task, words::list("errand"));
        // "Send me the daily report" is for now.
        let is_adjective =
            !is_first && !after.is_empty() && text[found.range.clone()].ends_with("ly") && reminder(&task).is_none();
        let is_vague = !found.repeats && !found.is_exact && reminder(&task).is_none();
        ((is_alert || is_errand) && !is_adjective && !is_vague).then(|| (text[found.range.clone()].to_owned(), task))
    };
    let (when, task) = phrases.iter().find_map(read)?;
    let mut arguments = json!({ "action": "add", "when": when, "task": without_courtesy(&task) });
    deliver.into_iter().for_each(|deliver| arguments["deliver"] = deliver.into());
    Some(arguments)
}

fn without_courtesy(task: &str) -> String {
    let tokens: Vec<_> = task.trim_end_matches('?').split(' ').collect();
    let start = (0..tokens.len()).find(|at| words::plain(&tokens[*at..].join(" ")) == words::substance(task));
    tokens[start.unwrap_or(0)..].join(" ")
}

/// The arguments of the call to `send_message` that a request spells out, if it does. "That" is the `last` answer.
pub fn message(text: &str, last: Option<&str>) -> Option<Value> {
    static POINTING: LazyLock<Regex> =
        LazyLock::new(|| compile(r"^(?:send|forward)(?: me)? (?:that|this|it)(?: to me)?$"));
    let (rest, to) = destination(
        Some(text).filter(|text| text.len() <= LONGEST && words::opens_with(text, words::list("conveying")))?,
    );
    let (quoted, said) = (words::quoted(&rest), words::around(&rest, "dictating"));
    let spelled = quoted.first().copied().or(said.first().map(|(_, after)| *after));
    let spelled = spelled.or(Some(words::instruction_and_payload(text).1).filter(|payload| !payload.is_empty()));
    Some(json!({ "to": to?, "text": spelled.or(last.filter(|_| POINTING.is_match(&words::substance(&rest))))? }))
}
