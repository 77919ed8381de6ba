//! Whether a file is what its name says.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::de::IgnoredAny;

use super::tables;
use crate::base::text;

/// A larger file is judged by its start alone.
const PARSED_BYTES: u64 = 4_000_000;
/// The endings of each binary format, and how it begins.
const SIGNATURES: [(&[&str], &[u8]); 6] = [
    (&["png"], b"\x89PNG\r\n\x1a\n"),
    (&["jpg", "jpeg"], b"\xff\xd8\xff"),
    (&["gif"], b"GIF8"),
    (&["pdf"], b"%PDF-"),
    (&["zip", "docx", "xlsx", "pptx", "ods", "epub"], b"PK"),
    (&["gz"], b"\x1f\x8b"),
];

fn parse_code(source: &str, language: tree_sitter::Language) -> Result<()> {
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&language)?;
    let Some(tree) = parser.parse(source, None).filter(|tree| tree.root_node().has_error()) else { return Ok(()) };
    let faults = std::iter::successors(Some(tree.root_node()), |node| {
        node.children(&mut node.walk()).find(tree_sitter::Node::has_error)
    });
    bail!("there is a syntax error at line {}", faults.last().map_or(0, |node| node.start_position().row) + 1)
}

fn check(path: &Path) -> Result<()> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (Ok(file), mut bytes) = (std::fs::File::open(path), Vec::new()) else { return Ok(()) };
    let length = std::io::Read::read_to_end(&mut std::io::Read::take(file, PARSED_BYTES), &mut bytes)?;
    if let Some((_, start)) = SIGNATURES.iter().find(|(endings, _)| endings.contains(&&*ending)) {
        ensure!(bytes.starts_with(start), "it is no real .{ending} file, which only a program can make");
    }
    let Some((source, _)) = text::decode(&bytes).ok().filter(|_| (1..PARSED_BYTES).contains(&(length as u64))) else {
        return Ok(());
    };
    let xml = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    match ending.as_str() {
        "json" | "ipynb" => drop(serde_json::from_str::<IgnoredAny>(&source)?),
        "jsonl" => {
            serde_json::Deserializer::from_str(&source).into_iter::<IgnoredAny>().try_for_each(|row| row.map(drop))?
        }
        "toml" => drop(source.parse::<toml::Table>()?),
        "yaml" | "yml" => drop(serde_saphyr::from_multiple::<IgnoredAny>(&source)?),
        "xml" | "svg" => drop(roxmltree::Document::parse_with_options(&source, xml)?),
        "csv" | "tsv" => drop(tables::delimited("it", &source)?),
        "py" => parse_code(&source, tree_sitter_python::LANGUAGE.into())?,
        "sh" => parse_code(&source, tree_sitter_bash::LANGUAGE.into())?,
        _ => {}
    }
    Ok(())
}

/// What is wrong with a file, if it is there and its format is known.
pub fn fault(path: &Path) -> Option<String> {
    let error = path.is_file().then(|| check(path))?.err()?;
    Some(text::one_line(error.to_string().lines().next().unwrap_or_default(), 200))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_file_that_is_not_what_its_name_says_is_told_from_one_that_is() {
        let folder = Folder::new(&[]);
        for (name, sound, broken) in [
            ("a.json", "\u{feff}{\"a\": [1]}\r\n", "{\"a\": [1,}"),
            ("a.jsonl", "{}\n{}\n", "{}\n{\n"),
            ("a.toml", "a = 1", "a = "),
            ("a.yaml", "a: [1]\n---\nb: 2", "a: [1"),
            ("a.svg", "<svg/>", "<svg>"),
            ("a.csv", "a,b\n1,2\n3,4", "a,b\n1,2\n3,4,5"),
            ("a.py", "def f(x):\n    return x\n", "def f(x)\n    return x\n"),
            ("a.sh", "if true; then :; fi", "if true; then :"),
            ("a.pdf", "%PDF-1.7", "a report"),
        ] {
            let judged = [sound, broken].map(|text| {
                folder.write(name, text);
                fault(&folder.path(name)).is_some()
            });
            assert_eq!(judged, [false, true], "{name}");
        }
    }
}
