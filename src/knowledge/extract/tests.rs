use super::*;
use crate::testing::samples::{PICTURE, docx, drawn, pdf, zipped};
use crate::testing::{assert_has, failure};

fn parsed(name: &str, bytes: impl AsRef<[u8]>) -> Result<Document> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(name), bytes)?;
    parse(&folder.path().join(name), Format::of(Path::new(name)))
}

/// Each section as `page/heading/text`.
fn outline(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let line = |section: &Section| {
        format!("{}/{}/{}", section.page.unwrap_or(0), section.heading, text::one_line(&section.text, 500))
    };
    parsed(name, bytes).unwrap().sections.iter().map(line).collect()
}

fn links(targets: &[(&str, &str)]) -> String {
    let link = |((kind, target), id)| format!(r#"<Relationship Id="r{id}" Type="x/{kind}" Target="{target}"/>"#);
    format!("<Relationships>{}</Relationships>", targets.iter().copied().zip(1..).map(link).collect::<String>())
}

#[test]
fn a_pdf_is_read_by_page_and_column_with_split_words_joined() {
    let columns = drawn(&[
        (50, 700, "The left column runs on, and its mea-"),
        (50, 688, "surements end here, at the bottom."),
        (320, 700, "The right column comes after that."),
    ]);
    assert_eq!(
        outline("A PAPER.PDF", pdf(&[&drawn(&[(50, 700, "Cover")]), "", &columns], "")),
        [
            "1//Cover",
            "3//The left column runs on, and its measurements end here, at the bottom. The right column comes after that."
        ]
    );
}

#[test]
fn a_scan_is_refused_and_a_scanned_page_is_named() {
    assert_has(&failure(parsed("scan.pdf", pdf(&[PICTURE], ""))), "no text layer, so it needs OCR");
    assert_has(&parsed("mixed.pdf", pdf(&[&drawn(&[(50, 700, "Typed")]), PICTURE], "")).unwrap().warning, "page 2");
}

#[test]
fn a_locked_damaged_or_empty_file_is_refused_with_its_cause() {
    let key = "ab".repeat(32);
    let lock = format!("/ID [<01> <01>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{key}> /U <{key}> >>");
    let page = drawn(&[(50, 700, "Text")]);
    for (name, bytes, cause) in [
        ("a.pdf", pdf(&[&page], &lock), "password"),
        ("a.pdf", pdf(&[&page], "")[..90].to_vec(), "damaged"),
        ("a.docx", b"\xd0\xcf\x11\xe0 and so on".to_vec(), "password"),
        ("a.docx", docx("<p><t>Text</t></p>")[..60].to_vec(), "damaged"),
        ("a.docx", docx("<p/>"), "empty"),
        ("a.xlsx", b"plain".to_vec(), "damaged"),
        ("a.ipynb", b"{".to_vec(), "damaged"),
        ("a.rtf", b"{\\rtf1}".to_vec(), "save it as"),
        ("a.txt", vec![0, 1, 2, 3, 0, 0], "binary"),
    ] {
        assert_has(&failure(parsed(name, bytes)), cause);
    }
}

#[test]
fn word_gives_headings_and_tables_without_deleted_text() {
    let body = r#"<p><pPr><pStyle val="Heading1"/></pPr><t>Bees</t></p><p><t>Hi</t><del><delText>ss</delText></del><t>ves</t></p>
        <tbl><tr><tc><p><t>Name</t></p></tc><tc><p><t>Kg</t></p></tc></tr><tr><tc><p><t>Elm</t></p></tc><tc><p><t>12</t></p></tc></tr></tbl>"#;
    assert_eq!(outline("a.docx", docx(body)), ["0/Bees/Bees Hives", "0/Bees/Name | Kg Elm | 12"]);
}

#[test]
fn slides_come_in_the_order_of_the_show_with_their_notes() {
    let deck = zipped(&[
        ("ppt/presentation.xml", r#"<a xmlns:r="urn:r"><sldId id="7" r:id="r2"/><sldId id="8" r:id="r1"/></a>"#),
        ("ppt/_rels/presentation.xml.rels", &links(&[("slide", "s/1.xml"), ("slide", "s/2.xml")])),
        ("ppt/s/1.xml", "<p><t>Last</t></p>"),
        ("ppt/s/2.xml", r#"<sp><ph type="title"/><p><t>First</t></p></sp>"#),
        ("ppt/s/_rels/2.xml.rels", &links(&[("notesSlide", "../n.xml")])),
        ("ppt/n.xml", "<p><t>Speak up</t></p>"),
    ]);
    assert_eq!(outline("a.pptx", deck), ["1/First/First Speak up", "2//Last"]);
}

#[test]
fn a_workbook_gives_each_sheet_as_rows() {
    let rows = r#"<row r="1"><c r="A1" t="str"><v>Hive</v></c><c r="B1" t="str"><v>Kg</v></c></row>
        <row r="2"><c r="A2" t="str"><v>Elm</v></c><c r="B2"><v>0.30000000000000004</v></c></row>"#;
    let book = zipped(&[
        ("_rels/.rels", &links(&[("relationships/officeDocument", "xl/workbook.xml")])),
        ("xl/workbook.xml", r#"<workbook xmlns:r="urn:r"><sheets><sheet name="Yield" r:id="r1"/></sheets></workbook>"#),
        ("xl/_rels/workbook.xml.rels", &links(&[("worksheet", "worksheets/1.xml")])),
        ("xl/worksheets/1.xml", &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ]);
    assert_eq!(outline("a.xlsx", book), ["0/Yield/Hive | Kg Elm | 0.3"]);
}

#[test]
fn a_book_follows_its_spine() {
    let package = r#"<package><item id="a" href="a%20b.xhtml"/><item id="b" href="b.xhtml"/><itemref idref="b"/><itemref idref="a"/></package>"#;
    let book = zipped(&[
        ("META-INF/container.xml", r#"<rootfile full-path="x/book.opf"/>"#),
        ("x/book.opf", package),
        ("x/a b.xhtml", "<p>It goes on.</p>"),
        ("x/b.xhtml", "<html><head><title/></head><body><h1>One</h1><p>It begins.</p></body></html>"),
    ]);
    assert_eq!(outline("a.epub", book), ["0/One/One It begins.", "0/One/It goes on."]);
}

#[test]
fn markup_is_cut_at_its_headings() {
    let notebook = r##"{"cells": [{"cell_type": "markdown", "source": ["# Sums"]},
        {"cell_type": "code", "source": "# add", "outputs": [{"text": ["42"]}]}]}"##;
    for (name, source, expected) in [
        ("a.md", "# One\n```\n# no\n```\n## Two\nb", &["0/One/# One ``` # no ```", "0/Two/## Two b"][..]),
        ("a.rst", "One\n===\na\n\nTwo\n---\nb", &["0/One/One === a", "0/Two/Two --- b"]),
        ("a.tex", "\\usepackage{x}\\begin{document}\\section{One}\n% old\na", &["0/One/\\section{One} a"]),
        ("a.html", "<script>x()</script><h2>One</h2>a &amp; <a href=y>b</a>", &["0/One/One a & b"]),
        ("a.ipynb", notebook, &["0/Sums/# Sums ```` # add 42 ````"]),
    ] {
        assert_eq!(outline(name, source), expected);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for (text, encoding) in [
        ("# 会议记录\n我们决定在下个星期三开始新的实验。\n", encoding_rs::GBK),
        ("# 議事録\n来週の水曜日に新しい実験を始めることにしました。\n", encoding_rs::SHIFT_JIS),
        ("# Réunion\nLe café coûte 2 € à Genève, déjà très cher.\n", encoding_rs::WINDOWS_1252),
    ] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [encoding.encode(text).0.into_owned(), wide, marked.into_bytes()] {
            assert_eq!(parsed("会 议.MD", bytes).unwrap().sections, parsed("a.md", text).unwrap().sections);
        }
    }
}
