//! Documents as text, by page and heading. Every parser runs in a child process, under limits.

mod html;
mod layout;
mod markup;
mod notation;
mod numbering;
mod office;
mod package;
mod pdf;
mod plain;
mod runs;
mod sheets;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::base::protocol::{Access, Cancel, Permit};
use crate::base::text;
use crate::safety::sandbox::{self, Ending, quote};

/// Of a file, and of the text in it.
const MAX_BYTES: u64 = 500_000_000;
const MAX_TEXT_BYTES: u64 = 100_000_000;
const MAX_MEMORY_KB: u64 = 4_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Section {
    /// A PDF's page or a slide, from 1.
    pub page: Option<u32>,
    pub heading: String,
    /// In a table, the row that names its columns. Each line of `text` is then a row.
    pub header: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document {
    pub title: String,
    pub sections: Vec<Section>,
    /// What of it could not be read.
    pub warning: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Pdf,
    Docx,
    Pptx,
    Sheets,
    Epub,
    Notebook,
    Html,
    /// A web page, without what surrounds its main text.
    Article,
    Markdown,
    Latex,
    Rst,
    Table,
    Text,
    /// A document that has to be converted first.
    Unsupported,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "pdf" => Self::Pdf,
            "docx" | "docm" => Self::Docx,
            "pptx" | "pptm" => Self::Pptx,
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => Self::Sheets,
            "epub" => Self::Epub,
            "ipynb" => Self::Notebook,
            "html" | "htm" | "xhtml" => Self::Html,
            "md" | "markdown" | "rmd" | "qmd" => Self::Markdown,
            "tex" => Self::Latex,
            "rst" => Self::Rst,
            "csv" | "tsv" => Self::Table,
            "doc" | "ppt" | "odt" | "odp" | "rtf" | "pages" | "djvu" | "mobi" | "azw3" | "ps" => Self::Unsupported,
            _ => Self::Text,
        }
    }

    /// Whether the file's own bytes are no use as its text.
    pub fn is_packed(self) -> bool {
        matches!(self, Self::Pdf | Self::Docx | Self::Pptx | Self::Sheets | Self::Epub | Self::Notebook)
    }

    pub fn needs_parser(self) -> bool {
        self.is_packed() || matches!(self, Self::Html | Self::Article)
    }
}

impl Document {
    fn of(sections: Vec<Section>) -> Self {
        Self { sections, ..Self::default() }
    }

    /// All of it, with a line for each page and heading that the text does not have itself.
    pub fn text(&self) -> String {
        let (mut parts, mut page) = (Vec::new(), None);
        for section in &self.sections {
            parts.extend(
                section
                    .page
                    .filter(|number| page.replace(*number) != Some(*number))
                    .map(|number| format!("# Page {number}")),
            );
            let is_sheet =
                !section.header.is_empty() && !section.heading.is_empty() && !parts.contains(&section.heading);
            parts.extend(is_sheet.then(|| section.heading.clone()));
            parts.push(section.text.trim().to_owned());
        }
        parts.extend((!self.warning.is_empty()).then(|| format!("[Note: {}.]", self.warning)));
        parts.join("\n\n")
    }
}

/// Reads a document in this process.
pub fn parse(path: &Path, format: Format) -> Result<Document> {
    let source =
        || Ok::<_, anyhow::Error>(text::decode(&std::fs::read(path)?)?.0.replace("\r\n", "\n").replace('\r', "\n"));
    let mut document = match format {
        Format::Pdf => pdf::read(path)?,
        Format::Docx => office::docx(path)?,
        Format::Pptx => office::pptx(path)?,
        Format::Sheets => sheets::read(path)?,
        Format::Epub => office::epub(path)?,
        Format::Notebook => markup::notebook(&source()?)?,
        Format::Html => html::page(&source()?)?,
        Format::Article => html::article(&source()?)?,
        Format::Markdown => markup::markdown(&source()?),
        Format::Latex => plain::latex(&source()?),
        Format::Rst => plain::rst(&source()?),
        Format::Table => plain::table(&source()?),
        Format::Text => Document::of(vec![Section { text: source()?, ..Section::default() }]),
        Format::Unsupported => bail!("Hestia does not read this format; save it as PDF, DOCX or text"),
    };
    document.sections.retain(|section| section.text.contains(char::is_alphanumeric));
    ensure!(!document.sections.is_empty(), "it is empty: there is no text in it");
    let length: usize = document.sections.iter().map(|section| section.text.len()).sum();
    ensure!(
        length as u64 <= MAX_TEXT_BYTES,
        "it is too large: its text is over {}; split it",
        text::size(MAX_TEXT_BYTES)
    );
    document.title = text::one_line(&document.title, 200);
    document.sections.iter_mut().for_each(|section| section.heading = text::one_line(&section.heading, 200));
    Ok(document)
}

/// The child's side of `read`.
pub fn serve(path: &Path, format: Format, out: &Path) -> Result<()> {
    let parsed = std::panic::catch_unwind(|| parse(path, format))
        .unwrap_or_else(|_| Err(anyhow!("it is damaged: its parser broke down on it")));
    Ok(std::fs::write(out, serde_json::to_vec(&parsed.map_err(|error| format!("{error:#}")))?)?)
}

pub fn read(path: &Path, format: Format, time: Duration, cancel: &Cancel) -> Result<Document> {
    let (facts, most) = (path.metadata()?, if format.is_packed() { MAX_BYTES } else { MAX_TEXT_BYTES });
    ensure!(facts.is_file(), "it is no ordinary file");
    ensure!(facts.len() > 0, "it is empty");
    ensure!(
        facts.len() <= most,
        "it is too large: {}, and the limit is {}; split it",
        text::size(facts.len()),
        text::size(most)
    );
    if !format.needs_parser() {
        return parse(path, format);
    }
    let (folder, program) = (tempfile::tempdir()?, std::env::current_exe()?);
    let out = folder.path().join("document.json");
    let words = [&program, &std::path::absolute(path)?, &out].map(|path| path.to_str().map(quote));
    let [Some(program), Some(path), Some(target)] = words else { bail!("its name is not valid UTF-8; rename it") };
    let script =
        format!("ulimit -d {MAX_MEMORY_KB}; exec {program} extract {} {path} {target}", serde_json::json!(format));
    let is_free = sandbox::unavailable().is_some();
    let access = Access {
        writable: vec![folder.path().canonicalize()?],
        unconfined: is_free,
        network: is_free,
        ..Access::default()
    };
    match sandbox::run(&script, folder.path(), &Permit { access, time, cancel: cancel.clone(), whole: true })?.1 {
        Ending::Exited(Some(0)) => serde_json::from_slice::<Result<_, String>>(&std::fs::read(out)?)
            .context("its text was cut off")?
            .map_err(|cause| anyhow!(cause)),
        Ending::TimedOut => bail!("reading it took over {} s; raise library.timeout_seconds", time.as_secs()),
        Ending::Cancelled => bail!("reading it was stopped"),
        _ => bail!("it is damaged, or needs over {} of memory: its parser crashed", text::size(1000 * MAX_MEMORY_KB)),
    }
}
