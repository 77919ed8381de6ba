//! Markdown, HTML and notebooks.

use anyhow::{Context, Result};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

use super::plain::{at_headings, rows};
use super::{Document, Section};

fn parser(source: &str) -> Parser<'_> {
    Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS)
}

pub fn markdown(source: &str) -> Document {
    let (mut headings, mut is_inside) = (Vec::<(usize, String)>::new(), false);
    for (event, range) in parser(source).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => {
                headings.push((range.start, String::new()));
                is_inside = true;
            }
            Event::End(TagEnd::Heading(_)) => is_inside = false,
            Event::Text(text) | Event::Code(text) if is_inside => {
                headings.last_mut().into_iter().for_each(|last| last.1 += &text)
            }
            _ => {}
        }
    }
    at_headings(source, headings)
}

/// The words of a page as a reader sees them, with no link or mark.
pub fn html(source: &str) -> Result<Document> {
    let skipped = vec!["head", "script", "style", "noscript", "svg", "template", "img", "nav"];
    let converted = htmd::HtmlToMarkdown::builder().skip_tags(skipped).build().convert(source)?;
    let mut sections = vec![Section::default()];
    for event in Parser::new_ext(&converted, Options::ENABLE_TABLES) {
        let Some(last) = sections.last_mut() else { break };
        match event {
            Event::Text(text) | Event::Code(text) => last.text += &text.replace('\u{a0}', " "),
            Event::SoftBreak => last.text.push(' '),
            Event::End(TagEnd::TableCell) => last.text += " | ",
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                last.text = format!("{}\n", last.text.trim_end_matches(" | "))
            }
            Event::HardBreak | Event::End(TagEnd::Item) | Event::Start(Tag::List(_)) => last.text.push('\n'),
            Event::End(TagEnd::Paragraph | TagEnd::CodeBlock | TagEnd::List(_)) => last.text += "\n\n",
            Event::Start(Tag::Heading { .. }) => sections.push(Section::default()),
            Event::End(TagEnd::Heading(_)) => {
                last.heading = last.text.trim_matches(['\u{200b}', '¶', '#', ' ']).to_owned();
                last.text += "\n\n";
            }
            Event::Start(Tag::Table(_)) | Event::End(TagEnd::Table) => {
                let heading = last.heading.clone();
                if matches!(event, Event::End(_)) {
                    *last = rows(&heading, std::mem::take(&mut last.text));
                }
                sections.push(Section { heading, ..Section::default() });
            }
            _ => {}
        }
    }
    let title = dom_smoothie::Readability::new(source, None, None)?.get_article_title().to_string();
    Ok(Document { title, ..Document::of(sections) })
}

/// A page that has no main text to tell apart is read whole.
pub fn article(source: &str) -> Result<Document> {
    match dom_smoothie::Readability::new(source, None, None)?.parse() {
        Ok(article) => {
            let mut document = Document { title: article.title.to_string(), ..html(&article.content)? };
            document.sections.insert(
                0,
                Section { heading: document.title.clone(), text: document.title.clone(), ..Section::default() },
            );
            Ok(document)
        }
        Err(_) => html(source),
    }
}

pub fn notebook(source: &str) -> Result<Document> {
    let notebook: Value = serde_json::from_str(source).context("it is damaged: it is not JSON")?;
    let text = |value: &Value| {
        value.as_array().map_or(value.as_str().unwrap_or_default().to_owned(), |lines| {
            lines.iter().filter_map(Value::as_str).collect()
        })
    };
    let mut cells = Vec::new();
    for cell in notebook["cells"].as_array().context("it is no notebook of version 4; save it again in Jupyter")? {
        let outputs = cell["outputs"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|output| [&output["text"], &output["data"]["text/plain"]]);
        let all = [&cell["source"]]
            .into_iter()
            .chain(outputs)
            .map(text)
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join("\n");
        // Fenced, so that a comment is no heading.
        cells.push(if cell["cell_type"] == "markdown" { all } else { format!("````\n{all}\n````") });
    }
    Ok(markdown(&cells.join("\n\n")))
}
