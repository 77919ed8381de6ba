//! The numbers that Word puts before paragraphs, and that its file does not hold as text.

use std::collections::HashMap;

use roxmltree::Node;

use super::package::{attribute, child, is, named, setting};

const LEVELS: usize = 9;
const ROMAN: [(usize, &str); 9] =
    [(100, "c"), (90, "xc"), (50, "l"), (40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")];

#[derive(Clone, Default)]
struct Level {
    start: usize,
    format: String,
    /// Such as `%1.%2.`
    pattern: String,
}

#[derive(Default)]
pub struct Numbering {
    /// By a list's id: the id of its counters, which lists may share, and its levels.
    lists: HashMap<String, (String, [Level; LEVELS])>,
    /// The list and level of each style that has one.
    styles: HashMap<String, (String, usize)>,
    counters: HashMap<String, [Option<usize>; LEVELS]>,
}

/// The list and level that a paragraph or a style names.
fn place(node: Node) -> Option<(String, usize)> {
    let own = child(child(node, "pPr")?, "numPr")?;
    Some((setting(own, "numId")?.to_owned(), setting(own, "ilvl").and_then(|level| level.parse().ok()).unwrap_or(0)))
}

fn spelled(number: usize, format: &str) -> String {
    let text = match format {
        "lowerLetter" | "upperLetter" if (1..400).contains(&number) => {
            char::from(b'a' + ((number - 1) % 26) as u8).to_string().repeat(number.div_ceil(26))
        }
        "lowerRoman" | "upperRoman" if (1..400).contains(&number) => {
            let step = |(text, left): (String, usize), (worth, sign): &(usize, &str)| {
                (text + &sign.repeat(left / worth), left % worth)
            };
            ROMAN.iter().fold((String::new(), number), step).0
        }
        _ if (format.starts_with("chinese") || format.starts_with("japaneseCounting"))
            && (1..100).contains(&number) =>
        {
            let digit = |digit: usize| "一二三四五六七八九".chars().nth(digit.wrapping_sub(1));
            let tens = [digit(number / 10).filter(|_| number > 19), (number > 9).then_some('十')];
            tens.into_iter().chain([digit(number % 10)]).flatten().collect()
        }
        _ => number.to_string(),
    };
    if format.starts_with("upper") { text.to_uppercase() } else { text }
}

impl Numbering {
    pub fn new(numbering: Node, styles: Node) -> Self {
        let depth = |node: Node| attribute(node, "ilvl")?.parse::<usize>().ok().filter(|depth| *depth < LEVELS);
        let kinds: HashMap<_, _> =
            named(numbering, "abstractNum").map(|own| (attribute(own, "abstractNumId"), own)).collect();
        let list = |list: Node| {
            let (id, kind) = (attribute(list, "numId")?, setting(list, "abstractNumId")?);
            let (mut levels, mut counters) = (<[Level; LEVELS]>::default(), format!("kind {kind}"));
            for level in named(*kinds.get(&Some(kind))?, "lvl").chain(named(list, "lvl")) {
                let [start, format, pattern] =
                    ["start", "numFmt", "lvlText"].map(|name| setting(level, name).unwrap_or_default());
                levels[depth(level)?] =
                    Level { start: start.parse().unwrap_or(1), format: format.into(), pattern: pattern.into() };
            }
            for change in list.children().filter(|own| is(own, "lvlOverride")) {
                if let Some(start) = setting(change, "startOverride").and_then(|start| start.parse().ok()) {
                    (levels[depth(change)?].start, counters) = (start, id.to_owned());
                }
            }
            Some((id.to_owned(), (counters, levels)))
        };
        let style = |style: Node| Some((attribute(style, "styleId")?.to_owned(), place(style)?));
        Self {
            lists: named(numbering, "num").filter_map(list).collect(),
            styles: named(styles, "style").filter_map(style).collect(),
            counters: HashMap::new(),
        }
    }

    /// Counts a paragraph, and gives what stands before it.
    pub fn next(&mut self, paragraph: Node) -> Option<String> {
        let by_style = || self.styles.get(setting(child(paragraph, "pPr")?, "pStyle")?).cloned();
        let (id, depth) = place(paragraph).or_else(by_style)?;
        let (counters, levels) = self.lists.get(&id)?;
        let own = levels.get(depth).filter(|own| own.format != "bullet" && !own.pattern.is_empty())?;
        let counters = self.counters.entry(counters.clone()).or_default();
        counters[depth] = Some(counters[depth].map_or(own.start, |last| last.saturating_add(1)));
        counters[depth + 1..].fill(None);
        let fill = |text: String, (at, level): (usize, &Level)| {
            text.replace(&format!("%{}", at + 1), &spelled(counters[at].unwrap_or(level.start), &level.format))
        };
        Some(levels.iter().enumerate().fold(own.pattern.clone(), fill) + " ")
    }
}
