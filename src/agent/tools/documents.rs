//! Working with texts: searching the library, comparing, summarising, and picking from XML.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sxd_document::dom::{ChildOfElement, Element};
use sxd_xpath::nodeset::Node;

use super::{Arguments, ToolContext, reading};
use crate::base::protocol::{Action, Permit};

const MAX_XML_BYTES: usize = 20_000_000;
const MAX_XML_DEPTH: usize = 100;
const MAX_XPATH_NESTING: usize = 40;

/// Search the user's library of documents, in their language.
#[derive(Deserialize, JsonSchema)]
pub struct LibrarySearch {
    #[schemars(length(min = 1, max = 1000))]
    question: String,
}

impl Arguments for LibrarySearch {
    const NAME: &str = "library_search";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let cx = cx.clone();
        let run = move |permit: &Permit| {
            let passages = cx.library.evidence(&self.question, &[], cx.result_bytes / 2, &permit.cancel)?;
            let shown: Vec<_> = passages.iter().map(crate::knowledge::library::shown).collect();
            cx.quoted().extend(passages);
            Ok(if shown.is_empty() { "The library has nothing on that.".into() } else { shown.join("\n\n") })
        };
        Ok(Action { effects: Vec::new(), run: Box::new(run) })
    }
}

/// Show the lines in which two files differ.
#[derive(Deserialize, JsonSchema)]
pub struct Diff {
    from: String,
    to: String,
}

impl Arguments for Diff {
    const NAME: &str = "diff";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            let (old, new) = (cx.read(&self.from)?, cx.read(&self.to)?);
            let diff = crate::base::text::line_diff(&old, &new, 5);
            Ok(if old == new {
                "They have the same text.".into()
            } else {
                diff.unified_diff().context_radius(1).header(&self.from, &self.to).to_string()
            })
        })
    }
}

/// Summarise all of a long file or text.
#[derive(Deserialize, JsonSchema)]
pub struct Summarize {
    /// A file or a saved: name
    path: Option<String>,
    text: Option<String>,
    #[serde(rename = "format")]
    _format: Option<Format>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Paragraph,
    BulletPoints,
}

/// It gives the text, which the agent has its model summarise.
impl Arguments for Summarize {
    const NAME: &str = "summarize";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            self.path.map(|path| cx.readable(&path)).or(self.text.map(Ok)).context("path or text is needed")?
        })
    }
}

/// Pick from XML, such as an Atom feed, with XPath 1.0.
#[derive(Deserialize, JsonSchema)]
pub struct XmlParse {
    /// The XML itself, a file, or a saved: name
    xml: String,
    /// Such as //entry/title
    #[schemars(length(min = 1, max = 1000))]
    xpath: String,
}

fn shown(element: Element) -> Value {
    let mut fields = serde_json::Map::new();
    fields.extend(
        element
            .attributes()
            .iter()
            .map(|attribute| (format!("@{}", attribute.name().local_part()), attribute.value().into())),
    );
    for child in element.children().into_iter().filter_map(|child| child.element()) {
        match fields.entry(child.name().local_part()).or_insert(Value::Null) {
            none @ Value::Null => *none = shown(child),
            Value::Array(all) => all.push(shown(child)),
            first => *first = json!([first.take(), shown(child)]),
        }
    }
    let own: String = element.children().into_iter().filter_map(ChildOfElement::text).map(|text| text.text()).collect();
    let text = if own.trim().is_empty() { own } else { Node::from(element).string_value() };
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if fields.is_empty() {
        return text.into();
    }
    fields.extend((!text.is_empty()).then(|| ("#text".into(), text.into())));
    fields.into()
}

/// A name without a prefix finds the elements of a default namespace, and the document's own prefixes work too.
fn select(source: &str, xpath: &str) -> Result<Value> {
    ensure!(source.len() <= MAX_XML_BYTES, "the XML is over {}", crate::base::text::size(MAX_XML_BYTES as u64));
    ensure!(xpath.matches(['(', '[', '-']).count() <= MAX_XPATH_NESTING, "the XPath is too involved");
    let mut levels = source.split('<').skip(1).scan(0usize, |depth, tag| {
        let opens = tag.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && !tag.split('>').next().is_some_and(|tag| tag.ends_with('/'));
        *depth = if tag.starts_with('/') { depth.saturating_sub(1) } else { *depth + usize::from(opens) };
        Some(*depth)
    });
    ensure!(levels.all(|depth| depth <= MAX_XML_DEPTH), "the XML is nested over {MAX_XML_DEPTH} deep");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let tree = roxmltree::Document::parse_with_options(source, options)
        .map_err(|error| anyhow!("that is not well-formed XML: {error}"))?;
    let declared: Vec<_> = tree
        .descendants()
        .flat_map(|node| node.namespaces())
        .map(|space| (space.name(), space.uri()))
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect();
    let (package, mut context) = (sxd_document::Package::new(), sxd_xpath::Context::new());
    let (document, mut made) = (package.as_document(), std::collections::HashMap::<_, Element>::new());
    let kept = |uri: &&str| !declared.contains(&(None, uri));
    for node in tree.descendants() {
        let parent = node.parent().and_then(|parent| made.get(&parent.id()).copied());
        if node.is_element() {
            let element = document.create_element(sxd_document::QName::with_namespace_uri(
                node.tag_name().namespace().filter(kept),
                node.tag_name().name(),
            ));
            for attribute in node.attributes() {
                element.set_attribute_value(
                    sxd_document::QName::with_namespace_uri(attribute.namespace().filter(kept), attribute.name()),
                    attribute.value(),
                );
            }
            parent.map_or_else(|| document.root().append_child(element), |parent| parent.append_child(element));
            made.insert(node.id(), element);
        } else if let Some((parent, text)) = parent.zip(node.text()).filter(|_| node.is_text()) {
            parent.append_child(document.create_text(text));
        }
    }
    // Any other prefix, such as atom:, is taken to mean the default namespace.
    let mut step = |found: &regex::Captures| match found.get(1).map(|prefix| prefix.as_str()) {
        Some(prefix) if let Some((_, uri)) = declared.iter().find(|(own, uri)| *own == Some(prefix) && kept(uri)) => {
            context.set_namespace(prefix, uri);
            found[0].to_owned()
        }
        Some(_) => found[2].to_owned(),
        None => found[0].to_owned(),
    };
    let xpath = regex::Regex::new(r#""[^"]*"|'[^']*'|([\w.-]+):([\w*])"#)?.replace_all(xpath, &mut step);
    let compiled = sxd_xpath::Factory::new()
        .build(&xpath)
        .map_err(|error| anyhow!("that is no valid XPath: {error}"))?
        .context("the XPath is empty")?;
    let value = |node: Node| node.element().map_or_else(|| node.string_value().trim().into(), shown);
    Ok(
        match compiled
            .evaluate(&context, document.root())
            .map_err(|error| anyhow!("the XPath does not work: {error}"))?
        {
            sxd_xpath::Value::Nodeset(nodes) => {
                json!({ "entries": nodes.document_order().into_iter().map(value).collect::<Vec<_>>() })
            }
            other => json!({ "entries": [other.into_string()] }),
        },
    )
}

impl Arguments for XmlParse {
    const NAME: &str = "xml_parse";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            let source = if self.xml.contains('<') { self.xml } else { cx.read(&self.xml)? };
            Ok(format!("{:#}", select(source.trim_start_matches('\u{feff}').trim_start(), &self.xpath)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_has, failure};

    const FEED: &str = r#"<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom" xmlns:arxiv="http://arxiv.org/schemas/atom">
        <entry><title>On
          Kites</title><author><name>A</name></author><author><name>B</name></author><arxiv:comment>9 pages</arxiv:comment></entry>
        <entry><title>Bees &amp; Co</title><link href="x:y"/></entry></feed>"#;

    #[test]
    fn a_feed_is_read_with_or_without_prefixes() {
        for (xpath, entries) in [
            ("//entry/title", json!(["On Kites", "Bees & Co"])),
            ("//atom:entry[2]/atom:link[@href='x:y']/@href", json!(["x:y"])),
            ("//arxiv:comment", json!(["9 pages"])),
            ("count(/child::feed/entry)", json!(["2"])),
            (
                "//entry[1]",
                json!([{ "title": "On Kites", "author": [{ "name": "A" }, { "name": "B" }], "comment": "9 pages" }]),
            ),
        ] {
            assert_eq!(select(FEED, xpath).unwrap()["entries"], entries, "{xpath}");
        }
    }

    #[test]
    fn bad_xml_and_bad_paths_are_named() {
        assert_has(&failure(select("<a><b></a>", "//b")), "well-formed");
        assert_has(&failure(select(FEED, "//[")), "XPath");
        assert_has(&failure(select(&"<a>".repeat(100_000), "//a")), "nested");
    }
}
