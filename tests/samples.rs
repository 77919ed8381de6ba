//! Small documents, made on the spot.

use std::io::{Cursor, Write};

/// What a page draws to show each line at its place.
pub fn drawn(lines: &[(u32, u32, &str)]) -> String {
    lines.iter().map(|(x, y, text)| format!("BT /F 10 Tf {x} {y} Td ({text}) Tj ET\n")).collect()
}

/// What a page draws to show only a picture.
pub const PICTURE: &str = "q 100 0 0 100 0 0 cm /I Do Q";

/// A PDF with these pages, and `trailer` added to its own.
pub fn pdf(pages: &[&str], trailer: &str) -> Vec<u8> {
    let stream = |keys: &str, body: &str| format!("<< {keys} /Length {} >>\nstream\n{body}\nendstream", body.len());
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 5 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
        stream("/Subtype /Image /Width 1 /Height 1 /ColorSpace /DeviceGray /BitsPerComponent 8", "x"),
    ];
    for page in pages {
        let uses = if *page == PICTURE { "/XObject << /I 4 0 R >>" } else { "/Font << /F 3 0 R >>" };
        let keys = format!("/MediaBox [0 0 600 800] /Resources << {uses} >> /Contents {} 0 R", objects.len() + 2);
        objects.extend([format!("<< /Type /Page /Parent 2 0 R {keys} >>"), stream("", page)]);
    }
    let (size, mut file, mut table) = (objects.len() + 1, "%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let end = format!("trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\nstartxref\n{}\n%%EOF\n", file.len());
    format!("{file}xref\n0 {size}\n{table}{end}").into_bytes()
}

pub fn zipped(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn docx(body: &str) -> Vec<u8> {
    zipped(&[("word/document.xml", &format!(r#"<document xmlns="urn:w"><body>{body}</body></document>"#))])
}
