//! DOCX, PPTX and EPUB.

use std::path::Path;

use anyhow::{Context, Result};
use roxmltree::Node;

use super::numbering::Numbering;
use super::package::{Archive, attribute, beside, is, named, xml};
use super::runs::Reader;
use super::{Document, Section, html};

/// The parts that a page shows beside its body, each with its heading.
const MARGINS: [(&str, &str); 5] = [
    ("/footnotes", "Footnotes"),
    ("/endnotes", "Endnotes"),
    ("/header", "Page header"),
    ("/footer", "Page footer"),
    ("/comments", "Comments"),
];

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
    let main = archive.related("/").into_iter().find(|link| link[1].ends_with("/officeDocument"));
    let main = main.map_or("word/document.xml".into(), |[_, _, name]| name);
    let lists = archive.text("word/numbering.xml").unwrap_or("<numbering/>".into());
    let mut reader = Reader::new(Numbering::new(xml(&lists)?.root(), styles.root()));
    reader.part(&mut archive, &main, &is_heading)?;
    let opening = reader.sections.get(1).filter(|_| reader.sections[0].text.len() < 200);
    let (title, links) = (opening.map(|first| first.heading.clone()).unwrap_or_default(), archive.related(&main));
    for (kind, heading) in MARGINS {
        for [_, _, name] in links.iter().filter(|link| link[1].ends_with(kind)) {
            reader.sections.push(Section { heading: heading.into(), ..Section::default() });
            reader.part(&mut archive, name, &|_| false)?;
        }
    }
    // Each part of a document may have the same header.
    reader.sections.dedup();
    Ok(Document { title, ..Document::of(reader.sections) })
}

pub fn pptx(path: &Path) -> Result<Document> {
    let mut archive = Archive::open(path)?;
    let (source, links) = (archive.text("ppt/presentation.xml")?, archive.related("ppt/presentation.xml"));
    let (tree, mut reader) = (xml(&source)?, Reader::new(Numbering::default()));
    let is_title = |paragraph: Node| {
        let places =
            paragraph.ancestors().find(|shape| is(shape, "sp")).into_iter().flat_map(|shape| named(shape, "ph"));
        places.into_iter().any(|place| matches!(place.attribute("type"), Some("title" | "ctrTitle")))
    };
    for (slide, page) in named(tree.root(), "sldId").zip(1..) {
        let link =
            links.iter().find(|link| slide.attributes().any(|id| id.namespace().is_some() && id.value() == link[0]));
        let [_, _, name] = link.with_context(|| format!("it is damaged: slide {page} is missing"))?;
        reader.sections.push(Section { page: Some(page), ..Section::default() });
        let notes =
            archive.related(name).into_iter().filter(|link| link[1].ends_with("/notesSlide")).map(|[_, _, name]| name);
        for part in [name.clone()].into_iter().chain(notes) {
            reader.part(&mut archive, &part, &is_title)?;
        }
    }
    Ok(titled(reader.sections))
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
        for mut section in html::page(&empty.replace_all(&chapter, ""))?.sections {
            if section.heading.is_empty() {
                section.heading = sections.last().map(|last| last.heading.clone()).unwrap_or_default();
            }
            sections.push(section);
        }
    }
    let title = named(tree.root(), "title").find_map(|title| title.text()).unwrap_or_default().to_owned();
    Ok(Document { title, ..Document::of(sections) })
}
