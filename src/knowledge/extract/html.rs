//! The words of a web page as a reader sees them, with no link or mark.

use anyhow::Result;
use dom_query::NodeRef;

use super::notation::{self, Cell};
use super::plain::rows;
use super::{Document, Section};

const UNSEEN: &str = "head script style noscript svg template nav annotation rt rp";
const BLOCKS: &str = "p div section article main aside header footer blockquote figure figcaption caption address details \
                      summary form fieldset legend hr dl ul ol pre table";
const LINES: &str = "br li dt dd tr option";

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

fn name(node: &NodeRef) -> String {
    node.node_name().map(|name| name.to_string()).unwrap_or_default()
}

fn number(node: &NodeRef, attribute: &str) -> Option<usize> {
    node.attr(attribute)?.trim().parse().ok()
}

fn is_heading(name: &str) -> bool {
    is_among("h1 h2 h3 h4 h5 h6", name)
}

/// The cells of a table of data. `None` for one that only lays a page out.
fn cells(table: &NodeRef) -> Option<Vec<Vec<Cell>>> {
    let inner = table.descendants_it().map(|node| name(&node));
    if inner.into_iter().any(|name| name == "table" || is_heading(&name)) {
        return None;
    }
    let span = |cell: &NodeRef, key| number(cell, key).unwrap_or(1);
    let cell = |cell: &NodeRef| Cell { text: flat(cell), columns: span(cell, "colspan"), rows: span(cell, "rowspan") };
    let row =
        |row: NodeRef| row.element_children().iter().filter(|own| is_among("td th", &name(own))).map(cell).collect();
    let rows: Vec<Vec<_>> = table.descendants_it().filter(|node| name(node) == "tr").map(row).collect();
    rows.iter().any(|row| row.len() > 1).then_some(rows)
}

/// What is in an element, as one text.
fn flat(node: &NodeRef) -> String {
    let mut page = Page::default();
    page.children(node);
    page.done.iter().map(|section| section.text.as_str()).chain([page.open.text.as_str()]).collect::<Vec<_>>().join(" ")
}

#[derive(Default)]
struct Page {
    done: Vec<Section>,
    open: Section,
    /// The number of the next item, in each list that is open and has numbers.
    lists: Vec<Option<usize>>,
    keeps_spaces: bool,
}

impl Page {
    fn children(&mut self, node: &NodeRef) {
        node.children_it(false).for_each(|child| self.add(&child));
    }

    fn write(&mut self, words: &str) {
        for c in words.chars() {
            match c {
                _ if self.keeps_spaces || !c.is_whitespace() => self.open.text.push(c),
                _ if self.open.text.ends_with([' ', '\n']) => {}
                _ => self.open.text.push(' '),
            }
        }
    }

    fn end_lines(&mut self, ends: &str) {
        let text = &mut self.open.text;
        if !text.ends_with(ends) {
            text.truncate(text.trim_end().len());
            *text += ends;
        }
    }

    fn begin_section(&mut self, heading: String) {
        self.done.push(std::mem::replace(&mut self.open, Section { heading, ..Section::default() }));
    }

    fn add(&mut self, node: &NodeRef) {
        let name = name(node);
        let part = |at: usize| node.element_children().get(at).map(flat).unwrap_or_default();
        let script = |mark: &str, at| format!("{mark}{}", notation::grouped(&part(at)));
        let words = match name.as_str() {
            _ if node.is_text() => node.text().to_string(),
            name if is_among(UNSEEN, name) => return,
            "sup" => notation::raised(&self.open.text, &flat(node)),
            "sub" => notation::lowered(&self.open.text, &flat(node)),
            "del" | "s" | "strike" => notation::struck(&flat(node)),
            "img" => node
                .attr("alt")
                .filter(|about| !about.trim().is_empty())
                .map(|about| notation::picture(&about))
                .unwrap_or_default(),
            "mfrac" => notation::fraction(&part(0), &part(1)),
            "msup" => part(0) + &script("^", 1),
            "msub" => part(0) + &script("_", 1),
            "msubsup" => [part(0), script("_", 1), script("^", 2)].concat(),
            "msqrt" => format!("√{}", notation::grouped(&flat(node))),
            name if is_heading(name) => {
                let heading = flat(node).trim_matches(['\u{200b}', '¶', '#', ' ', '\n']).to_owned();
                self.begin_section(heading.clone());
                self.write(&heading);
                return self.end_lines("\n\n");
            }
            "table" if let Some(cells) = cells(node) => {
                node.element_children().iter().filter(|own| self::name(own) == "caption").for_each(|own| self.add(own));
                self.begin_section(self.open.heading.clone());
                return self.done.push(rows(&self.open.heading, notation::grid(cells)));
            }
            name => return self.block(node, name),
        };
        self.write(&words);
    }

    fn block(&mut self, node: &NodeRef, name: &str) {
        let ends = if is_among(BLOCKS, name) {
            "\n\n"
        } else if is_among(LINES, name) {
            "\n"
        } else {
            ""
        };
        let (is_list, kept_spaces) = (is_among("ul ol", name), self.keeps_spaces);
        // An item's number stays on the line of its first paragraph.
        if !(name == "p" && self.open.text.ends_with(". ") && node.parent().is_some_and(|own| self::name(&own) == "li"))
        {
            self.end_lines(ends);
        }
        self.lists.extend(is_list.then(|| (name == "ol").then(|| number(node, "start").unwrap_or(1))));
        if let Some(Some(next)) = self.lists.last_mut().filter(|_| name == "li") {
            let own = number(node, "value").unwrap_or(*next);
            *next = own.saturating_add(1);
            self.write(&format!("{own}. "));
        }
        self.keeps_spaces |= name == "pre";
        self.children(node);
        self.keeps_spaces = kept_spaces;
        is_list.then(|| self.lists.pop());
        self.write(if is_among("td th", name) { " " } else { "" });
        self.end_lines(ends);
    }
}

pub fn page(source: &str) -> Result<Document> {
    let mut page = Page::default();
    page.children(&dom_query::Document::from(source).root());
    page.begin_section(String::new());
    let title = dom_smoothie::Readability::new(source, None, None)?.get_article_title().to_string();
    Ok(Document { title, ..Document::of(page.done) })
}

/// A page that has no main text to tell apart is read whole.
pub fn article(source: &str) -> Result<Document> {
    match dom_smoothie::Readability::new(source, None, None)?.parse() {
        Ok(article) => {
            let mut document = Document { title: article.title.to_string(), ..page(&article.content)? };
            document.sections.insert(
                0,
                Section { heading: document.title.clone(), text: document.title.clone(), ..Section::default() },
            );
            Ok(document)
        }
        Err(_) => page(source),
    }
}
