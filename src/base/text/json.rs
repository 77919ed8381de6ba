//! JSON, spaced as models have seen it.

use std::io;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

/// JSON as Python's `json.dumps(ensure_ascii=False)` writes it, which is what models learned from.
pub fn python_json(value: &Value) -> String {
    format_json(value, Spaced)
}

pub fn format_json(value: &Value, formatter: impl Formatter) -> String {
    let mut bytes = Vec::new();
    // A `Value` always serialises, and a `Vec` always takes the bytes.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter));
    String::from_utf8_lossy(&bytes).into_owned()
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
