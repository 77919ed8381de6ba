//! The paragraphs, formulas, tables and charts in Office's XML, as their reader sees them.

use std::collections::BTreeMap;

use anyhow::Result;
use roxmltree::Node;

use super::Section;
use super::notation::{self, Cell};
use super::numbering::Numbering;
use super::package::{Archive, attribute, child, is, named, setting, xml};
use super::plain::rows;
use crate::base::text;

/// Adobe's Symbol font, from 0x20 and from 0xA0.
const SYMBOL: [&str; 2] = [
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑",
];
const UNKNOWN: char = '\u{fffd}';

/// What a font of signs shows for a character, which may have been moved to the private range.
fn sign(font: &str, code: u32) -> char {
    match (font, code & !0xf000) {
        ("Symbol", own @ 0x20..0x7f) => SYMBOL[0].chars().nth(own as usize - 0x20),
        ("Symbol", own @ 0xa0..0x100) => SYMBOL[1].chars().nth(own as usize - 0xa0),
        ("Wingdings", 0xfc) => Some('✓'),
        ("Wingdings", 0xfb) => Some('✗'),
        ("Wingdings", 0xfe) => Some('☑'),
        ("Wingdings", 0xfd | 0x78) => Some('☒'),
        ("Wingdings", 0xa8 | 0x6f | 0x71) => Some('☐'),
        _ => char::from_u32(code).filter(|_| !(0xf000..0xf100).contains(&code)),
    }
    .unwrap_or(UNKNOWN)
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Look {
    #[default]
    Plain,
    Raised,
    Lowered,
    Struck,
    Hidden,
}

/// Word has a run's settings as children, and a slide has them as attributes.
fn look(run: Node) -> Look {
    let Some(own) = child(run, "rPr").filter(|_| is(&run, "r")) else { return Look::Plain };
    let is_on = |name| child(own, name).is_some() && !matches!(setting(own, name), Some("0" | "false" | "off"));
    let height = own.attribute("baseline").and_then(|height| height.trim_end_matches('%').parse::<f64>().ok());
    match setting(own, "vertAlign") {
        _ if is_on("vanish") => Look::Hidden,
        _ if is_on("strike") || is_on("dstrike") || own.attribute("strike").is_some_and(|it| it != "noStrike") => {
            Look::Struck
        }
        align if align == Some("superscript") || height.is_some_and(|height| height > 0.0) => Look::Raised,
        align if align == Some("subscript") || height.is_some_and(|height| height < 0.0) => Look::Lowered,
        _ => Look::Plain,
    }
}

/// Word cuts a raised "-12" into runs as it likes, so neighbours that look alike are taken together.
fn joined(node: Node) -> String {
    let all = node.children().map(|own| (look(own), words(own))).filter(|(_, text)| !text.is_empty());
    let mut line = String::new();
    for runs in all.collect::<Vec<_>>().chunk_by(|a, b| a.0 == b.0) {
        let text: String = runs.iter().map(|(_, text)| text.as_str()).collect();
        line += &match runs[0].0 {
            Look::Plain => text,
            Look::Raised => notation::raised(&line, &text),
            Look::Lowered => notation::lowered(&line, &text),
            Look::Struck => notation::struck(&text),
            Look::Hidden => String::new(),
        };
    }
    line
}

fn words(node: Node) -> String {
    let part = |name| child(node, name).map(words).unwrap_or_default();
    let script = |mark: &str, name| {
        Some(part(name))
            .filter(|it| !it.is_empty())
            .map_or(String::new(), |it| format!("{mark}{}", notation::grouped(&it)))
    };
    let mark = |name, usual| node.first_element_child().and_then(|own| setting(own, name)).unwrap_or(usual);
    match node.tag_name().name() {
        "t" => {
            let (own, text) = (node.parent().and_then(|run| child(run, "rPr")), node.text().unwrap_or_default());
            let font = |name, key| attribute(child(own?, name)?, key);
            let main = font("rFonts", "ascii").or(font("latin", "typeface")).unwrap_or_default();
            let shown = |c: char| match c {
                '\u{f000}'..='\u{f0ff}' => sign(font("sym", "typeface").unwrap_or(main), c.into()),
                _ => sign(main, c.into()),
            };
            text.chars().map(shown).collect()
        }
        "sym" => {
            let code = attribute(node, "char").and_then(|code| u32::from_str_radix(code, 16).ok());
            code.map(|code| sign(attribute(node, "font").unwrap_or_default(), code)).into_iter().collect()
        }
        "tab" | "ptab" | "br" | "cr" => " ".into(),
        "noBreakHyphen" => "-".into(),
        "pic" => {
            let about =
                node.parent().into_iter().flat_map(|it| it.ancestors().take(3)).find_map(|it| child(it, "docPr"));
            let about = about.into_iter().chain(named(node, "cNvPr")).find_map(|it| it.attribute("descr"));
            notation::picture(about.unwrap_or_default())
        }
        "f" if child(node, "num").is_some() => notation::fraction(&part("num"), &part("den")),
        "sSup" | "sSub" | "sSubSup" | "limLow" => {
            [part("e"), script("_", "sub"), script("_", "lim"), script("^", "sup")].concat()
        }
        "sPre" => [script("_", "sub"), script("^", "sup"), part("e")].concat(),
        "nary" => format!("{}{}{} {}", mark("chr", "∫"), script("_", "sub"), script("^", "sup"), part("e")),
        "rad" => format!("{}√{}", script("^", "deg"), notation::grouped(&part("e"))),
        "d" => {
            let items: Vec<_> = node.children().filter(|own| is(own, "e")).map(words).collect();
            [mark("begChr", "("), &items.join(mark("sepChr", "|")), mark("endChr", ")")].concat()
        }
        "mr" | "eqArr" => node.children().map(|own| words(own) + " ").collect::<String>() + "; ",
        // Properties, text that was moved away, a second copy of a drawing, and the reading above a word.
        "pPr" | "moveFrom" | "Fallback" | "rt" => String::new(),
        "p" => format!(" {} ", joined(node)),
        _ => joined(node),
    }
}

/// The nearest descendants of a name. Content controls and tracked changes may wrap them.
fn nearest<'a, 'x>(node: Node<'a, 'x>, name: &str) -> Vec<Node<'a, 'x>> {
    node.children().flat_map(|own| if is(&own, name) { vec![own] } else { nearest(own, name) }).collect()
}

fn table(node: Node) -> String {
    let count = |node, properties, name| setting(child(node, properties)?, name)?.parse::<usize>().ok();
    let cell = |cell| Cell { text: words(cell), columns: count(cell, "tcPr", "gridSpan").unwrap_or(1), rows: 1 };
    let row = |row| {
        let gap = count(row, "trPr", "gridBefore").map(|columns| Cell { text: String::new(), columns, rows: 1 });
        gap.filter(|gap| gap.columns > 0).into_iter().chain(nearest(row, "tc").into_iter().map(cell)).collect()
    };
    notation::grid(nearest(node, "tr").into_iter().map(row).collect())
}

/// A row for each category, and a column for each series.
fn chart(root: Node) -> String {
    let points = |series: Node, names: &[&str]| {
        let own = names.iter().find_map(|name| child(series, name)).into_iter().flat_map(|own| named(own, "pt"));
        let mut points = BTreeMap::<usize, String>::new();
        for point in own {
            let value = child(point, "v").and_then(|value| value.text()).unwrap_or_default();
            let value = value.parse().ok().filter(|_| value.len() > 12).map_or(value.to_owned(), text::number);
            *points.entry(point.attribute("idx").and_then(|at| at.parse().ok()).unwrap_or(0)).or_default() +=
                &(value + " ");
        }
        points
    };
    let all: Vec<_> = named(root, "ser").collect();
    let mut rows = Vec::new();
    let labels = |series| points(series, &["cat", "xVal"]);
    for alike in all.chunk_by(|a, b| labels(*a) == labels(*b)) {
        let name = |series: &Node| {
            child(*series, "tx").and_then(|own| named(own, "v").next()?.text()).unwrap_or("Value").to_owned()
        };
        rows.push(["Chart".to_owned()].into_iter().chain(alike.iter().map(name)).collect::<Vec<_>>());
        let values = alike.iter().map(|series| points(*series, &["val", "yVal"]));
        let columns: Vec<_> = [labels(alike[0])].into_iter().chain(values).collect();
        let places: std::collections::BTreeSet<_> = columns.iter().flat_map(BTreeMap::keys).collect();
        rows.extend(
            places.into_iter().map(|at| columns.iter().map(|own| own.get(at).cloned().unwrap_or_default()).collect()),
        );
    }
    let cells = |row: Vec<String>| row.into_iter().map(|text| Cell { text, columns: 1, rows: 1 }).collect();
    notation::grid(rows.into_iter().map(cells).collect())
}

pub struct Reader {
    pub sections: Vec<Section>,
    numbering: Numbering,
}

impl Reader {
    pub fn new(numbering: Numbering) -> Self {
        Self { sections: vec![Section::default()], numbering }
    }

    /// Adds a part, with the charts and diagrams that it shows.
    pub fn part(&mut self, archive: &mut Archive, name: &str, is_heading: &dyn Fn(Node) -> bool) -> Result<()> {
        self.blocks(xml(&archive.text(name)?)?.root(), is_heading);
        let is_shown = |[_, kind, _]: &[String; 3]| kind.ends_with("/chart") || kind.ends_with("/diagramData");
        for [_, _, name] in archive.related(name).into_iter().filter(is_shown) {
            let source = archive.text(&name)?;
            let tree = xml(&source)?;
            self.blocks(tree.root(), &|_| false);
            self.add_table(chart(tree.root()));
        }
        Ok(())
    }

    fn add_table(&mut self, text: String) {
        let Some(Section { page, heading, .. }) = self.sections.last() else { return };
        let next = Section { page: *page, heading: heading.clone(), ..Section::default() };
        self.sections.extend([Section { page: *page, ..rows(heading, text) }, next]);
    }

    fn blocks(&mut self, node: Node, is_heading: &dyn Fn(Node) -> bool) {
        match node.tag_name().name() {
            "p" | "pic" => {
                let (own, Some(last)) = (words(node), self.sections.last_mut()) else { return };
                let line = self.numbering.next(node).unwrap_or_default() + own.trim();
                match own.trim() {
                    "" => {}
                    _ if is_heading(node) => {
                        let page = last.page;
                        self.sections.push(Section {
                            page,
                            text: format!("{line}\n\n"),
                            heading: line,
                            ..Section::default()
                        });
                    }
                    _ => last.text += &format!("{line}\n\n"),
                }
            }
            "tbl" => self.add_table(table(node)),
            "Fallback" => {}
            _ => node.children().for_each(|child| self.blocks(child, is_heading)),
        }
    }
}
