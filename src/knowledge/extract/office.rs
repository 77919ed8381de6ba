//! The formats that are ZIP archives of XML: DOCX, PPTX, spreadsheets and EPUB.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use calamine::{Data, Reader};
use roxmltree::Node;

use super::plain::rows;
use super::{Document, MAX_BYTES, Section, markup};
use crate::base::text;

/// Office keeps an encrypted document in a file of its old format.
const OLD_FORMAT: &[u8] = b"\xd0\xcf\x11\xe0";
const LOCKED: &str = "it is password-protected (encrypted), or in Office's old format; save a plain copy";

struct Archive(zip::ZipArchive<File>);

impl Archive {
    fn open(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(path)?.take(4).read_to_end(&mut start)?;
        ensure!(start != OLD_FORMAT, LOCKED);
        Ok(Self(zip::ZipArchive::new(File::open(path)?).context("it is damaged; copy or save it again")?))
    }

    fn text(&mut self, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        let part = self
            .0
            .by_name(name)
            .map_err(anyhow::Error::from)
            .and_then(|part| Ok(part.take(MAX_BYTES).read_to_end(&mut bytes)?));
        ensure!(
            part.with_context(|| format!("it is damaged: {name} cannot be read"))? < MAX_BYTES as usize,
            "it is too large once unpacked"
        );
        Ok(text::decode(&bytes).ok().with_context(|| format!("it is encrypted or damaged: {name} is not text"))?.0)
    }

    /// The id, kind and name of each part that a part refers to.
    fn related(&mut self, name: &str) -> Vec<[String; 3]> {
        let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
        let source = self.text(&format!("{folder}/_rels/{file}.rels")).unwrap_or_default();
        let link = |node: Node| {
            Some([
                node.attribute("Id")?.to_owned(),
                node.attribute("Type")?.to_owned(),
                beside(name, node.attribute("Target")?)?,
            ])
        };
        xml(&source).map(|tree| tree.descendants().filter_map(link).collect()).unwrap_or_default()
    }
}

/// The name of the part that `base` refers to as `target`.
fn beside(base: &str, target: &str) -> Option<String> {
    let path = url::Url::from_file_path(Path::new("/").join(base)).ok()?.join(target).ok()?.to_file_path().ok()?;
    Some(path.to_str()?.trim_start_matches('/').to_owned())
}

fn xml(source: &str) -> Result<roxmltree::Document<'_>> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    roxmltree::Document::parse_with_options(source, options).context("it is damaged")
}

fn is(node: &Node, name: &str) -> bool {
    node.tag_name().name() == name
}

fn named<'a, 'x>(node: Node<'a, 'x>, name: &'a str) -> impl Iterator<Item = Node<'a, 'x>> {
    node.descendants().filter(move |node| is(node, name))
}

/// An attribute in any namespace. Of several, the last.
fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes().rfind(|attribute| attribute.name() == name).map(|attribute| attribute.value())
}

fn words(node: Node) -> String {
    match node.tag_name().name() {
        "t" => node.text().unwrap_or_default().to_owned(),
        "tab" | "br" | "cr" => " ".into(),
        "noBreakHyphen" => "-".into(),
        // Properties, text that was moved away, and a second copy of a drawing.
        "pPr" | "moveFrom" | "Fallback" => String::new(),
        "p" => node.children().map(words).collect::<String>() + " ",
        _ => node.children().map(words).collect(),
    }
}

/// Adds the paragraphs and tables under `node`.
fn blocks(node: Node, is_heading: &dyn Fn(Node) -> bool, sections: &mut Vec<Section>) {
    let Some(last) = sections.last_mut() else { return };
    let next = |heading: &str| Section { page: last.page, heading: heading.to_owned(), ..Section::default() };
    match node.tag_name().name() {
        "p" => match words(node).trim() {
            "" => {}
            line if is_heading(node) => {
                let section = Section { text: format!("{line}\n\n"), ..next(line) };
                sections.push(section);
            }
            line => last.text += &format!("{line}\n\n"),
        },
        "tbl" => {
            let cells = |row: Node| {
                row.children()
                    .filter(|cell| is(cell, "tc"))
                    .map(|cell| words(cell).trim().to_owned())
                    .collect::<Vec<_>>()
                    .join(" | ")
            };
            let table = rows(
                &last.heading,
                node.children().filter(|row| is(row, "tr")).map(cells).collect::<Vec<_>>().join("\n"),
            );
            let pair = [Section { page: last.page, ..table }, next(&last.heading)];
            sections.extend(pair);
        }
        "Fallback" => {}
        _ => node.children().for_each(|child| blocks(child, is_heading, sections)),
    }
}

fn titled(sections: Vec<Section>) -> Document {
    Document {
        title: sections
            .iter()
            .take(2)
            .map(|section| section.heading.as_str())
            .find(|heading| !heading.is_empty())
            .unwrap_or_default()
            .to_owned(),
        ..Document::of(sections)
    }
}

pub fn docx(path: &Path) -> Result<Document> {
    let mut archive = Archive::open(path)?;
    // A style's id is in the author's language, and its name in English.
    let styles = archive.text("word/styles.xml").unwrap_or("<styles/>".into());
    let styles = xml(&styles)?;
    let is_for_headings = |style: &Node| {
        named(*style, "name")
            .filter_map(|name| attribute(name, "val"))
            .any(|name| name.to_lowercase().starts_with("heading") || name == "Title")
    };
    let ids: Vec<_> =
        named(styles.root(), "style").filter(is_for_headings).filter_map(|style| attribute(style, "styleId")).collect();
    let is_heading = |paragraph: Node| {
        named(paragraph, "pStyle")
            .filter_map(|style| attribute(style, "val"))
            .any(|id| ids.contains(&id) || id.starts_with("Heading"))
    };
    let mut sections = vec![Section::default()];
    let main =
        archive.related("/").into_iter().find(|link| link[1].ends_with("/officeDocument")).map(|[_, _, name]| name);
    blocks(xml(&archive.text(main.as_deref().unwrap_or("word/document.xml"))?)?.root(), &is_heading, &mut sections);
    for (name, heading) in [("word/footnotes.xml", "Footnotes"), ("word/endnotes.xml", "Endnotes")] {
        if let Ok(source) = archive.text(name) {
            sections.push(Section { heading: heading.into(), ..Section::default() });
            blocks(xml(&source)?.root(), &|_| false, &mut sections);
        }
    }
    Ok(Document {
        title: sections
            .get(1)
            .filter(|_| sections[0].text.len() < 200)
            .map(|first| first.heading.clone())
            .filter(|title| title != "Footnotes")
            .unwrap_or_default(),
        ..Document::of(sections)
    })
}

pub fn pptx(path: &Path) -> Result<Document> {
    let mut archive = Archive::open(path)?;
    let (source, links) = (archive.text("ppt/presentation.xml")?, archive.related("ppt/presentation.xml"));
    let (tree, mut sections) = (xml(&source)?, Vec::new());
    let is_title = |paragraph: Node| {
        let places =
            paragraph.ancestors().find(|shape| is(shape, "sp")).into_iter().flat_map(|shape| named(shape, "ph"));
        places.into_iter().any(|place| matches!(place.attribute("type"), Some("title" | "ctrTitle")))
    };
    for (slide, page) in named(tree.root(), "sldId").zip(1..) {
        let link =
            links.iter().find(|link| slide.attributes().any(|id| id.namespace().is_some() && id.value() == link[0]));
        let [_, _, name] = link.with_context(|| format!("it is damaged: slide {page} is missing"))?;
        sections.push(Section { page: Some(page), ..Section::default() });
        let notes =
            archive.related(name).into_iter().filter(|link| link[1].ends_with("/notesSlide")).map(|[_, _, name]| name);
        for part in [name.clone()].into_iter().chain(notes) {
            blocks(xml(&archive.text(&part)?)?.root(), &is_title, &mut sections);
        }
    }
    Ok(titled(sections))
}

pub fn sheets(path: &Path) -> Result<Document> {
    let fault = |error: calamine::Error| match error.to_string() {
        cause if cause.to_lowercase().contains("password") => anyhow!(LOCKED),
        cause => anyhow!("it is damaged: {cause}"),
    };
    let is_old = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("xls"));
    (!is_old).then(|| Archive::open(path)).transpose()?;
    let mut book = calamine::open_workbook_auto(path).map_err(fault)?;
    let cell = |cell: &Data| match cell {
        Data::Float(number) => text::number(*number),
        Data::DateTime(time) if let Some(time) = time.as_datetime().filter(|_| time.is_datetime()) => {
            time.to_string().trim_end_matches(" 00:00:00").to_owned()
        }
        other => other.to_string().replace('\n', " ").replace('|', "¦"),
    };
    let mut sections = Vec::new();
    for name in book.sheet_names() {
        let range = book.worksheet_range(&name).map_err(fault)?;
        let lines = range
            .rows()
            .map(|row| row.iter().map(cell).collect::<Vec<_>>().join(" | ").trim_end_matches([' ', '|']).to_owned());
        sections.push(rows(&name, lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")));
    }
    Ok(Document::of(sections))
}

pub fn epub(path: &Path) -> Result<Document> {
    let mut archive = Archive::open(path)?;
    let container = archive.text("META-INF/container.xml")?;
    let package = xml(&container)?
        .descendants()
        .find_map(|node| node.attribute("full-path"))
        .context("it is damaged: it has no contents")?
        .to_owned();
    let source = archive.text(&package)?;
    let (tree, mut sections) = (xml(&source)?, Vec::<Section>::new());
    // An HTML parser takes `<title/>` to be left open.
    let empty = regex::Regex::new(r"<(?:title|script|style|a)\b[^<>]*/>")?;
    for id in named(tree.root(), "itemref").filter_map(|item| item.attribute("idref")) {
        let name = named(tree.root(), "item")
            .find(|item| item.attribute("id") == Some(id))
            .and_then(|item| beside(&package, item.attribute("href")?));
        let chapter = archive.text(&name.with_context(|| format!("it is damaged: its part {id} is missing"))?)?;
        for mut section in markup::html(&empty.replace_all(&chapter, ""))?.sections {
            if section.heading.is_empty() {
                section.heading = sections.last().map(|last| last.heading.clone()).unwrap_or_default();
            }
            sections.push(section);
        }
    }
    let title = named(tree.root(), "title").find_map(|title| title.text()).unwrap_or_default().to_owned();
    Ok(Document { title, ..Document::of(sections) })
}
