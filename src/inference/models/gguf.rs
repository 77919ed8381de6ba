//! GGUF headers. They are checked here first because llama.cpp says little about a bad file.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde_json::{Map, Value};

use crate::base::text::size;

pub const ALIGNMENT: u64 = 32;
pub const F32: u32 = 0;
pub const F16: u32 = 1;
pub const BF16: u32 = 30;
/// Longer arrays are vocabularies, of which only the length is kept.
const KEPT_ITEMS: u64 = 1024;

#[derive(Default)]
pub struct Header {
    pub metadata: Map<String, Value>,
    /// The size of the tensors, over every part of a split file.
    pub weight_bytes: u64,
    /// How much of that is a mixture's experts.
    pub expert_bytes: u64,
    /// The larger of the two tensors that have a row for each token.
    pub vocabulary_bytes: u64,
    /// Whether it has the tensors of a multi-token head.
    pub has_head: bool,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let parts = parts(path);
        if let Some(missing) = parts.iter().find(|part| parts.len() > 1 && !part.exists()) {
            bail!(
                "{} is missing: the model is split into {} files. Pull or copy it again.",
                missing.display(),
                parts.len()
            );
        }
        let mut header = read_part(&parts[0])?;
        for part in &parts[1..] {
            let part = read_part(part)?;
            header.weight_bytes += part.weight_bytes;
            header.expert_bytes += part.expert_bytes;
            header.vocabulary_bytes = header.vocabulary_bytes.max(part.vocabulary_bytes);
            header.has_head |= part.has_head;
        }
        Ok(header)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    pub fn architecture(&self) -> &str {
        self.text("general.architecture").unwrap_or("")
    }

    /// A key under the architecture's own name.
    pub fn fact(&self, key: &str) -> &Value {
        self.metadata.get(&format!("{}.{key}", self.architecture())).unwrap_or(&Value::Null)
    }

    /// llama.cpp's number for the quantization.
    pub fn file_type(&self) -> Option<u64> {
        self.metadata.get("general.file_type")?.as_u64()
    }

    pub fn template(&self) -> Option<&str> {
        self.text("tokenizer.chat_template.tool_use").or(self.text("tokenizer.chat_template"))
    }
}

/// Every file of the model that `path` is a part of, the first one first.
pub fn parts(path: &Path) -> Vec<PathBuf> {
    static SPLIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(.*)-[0-9]{5}-of-([0-9]{5})\.gguf$").expect("a fixed pattern"));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((_, [stem, total])) = SPLIT.captures(&name).map(|found| found.extract()) else {
        return vec![path.to_owned()];
    };
    (1..=total.parse().unwrap_or(1).max(1))
        .map(|n: u32| path.with_file_name(format!("{stem}-{n:05}-of-{total}.gguf")))
        .collect()
}

/// Whether a file is a GGUF's only or first part.
pub fn is_first_part(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf")) && parts(path)[0] == path
}

/// A file's architecture, without the cost of its whole header. Writers put that key first.
pub fn architecture_of(path: &Path) -> Option<String> {
    let mut reader = Reader { file: BufReader::new(File::open(path).ok()?), length: 0 };
    let is_there = reader.bytes::<24>().ok()?.starts_with(b"GGUF")
        && reader.string().ok()? == "general.architecture"
        && reader.u32().ok()? == 8;
    is_there.then(|| reader.string().ok()).flatten()
}

fn read_part(path: &Path) -> Result<Header> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name} is a folder. If it holds safetensors, use `hestia model import`.");
    let file = File::open(path).with_context(|| format!("Cannot open {name}"))?;
    let length = file.metadata()?.len();
    let mut reader = Reader { file: BufReader::new(file), length };
    let mut start = Vec::new();
    reader.file.by_ref().take(24).read_to_end(&mut start)?;
    ensure!(
        !start.starts_with(b"version https://git-lfs"),
        "{name} is a Git LFS pointer, not the model. Run `git lfs pull` beside it."
    );
    ensure!(start.starts_with(b"GGUF"), "{name} is not a GGUF file. For safetensors, use `hestia model import`.");
    reader.file.seek(io::SeekFrom::Start(4))?;
    let (header, expected) = reader.header().map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            anyhow!("{name} is cut off inside its header, after {}. Pull or copy it again.", size(length))
        }
        _ => anyhow!("{name} cannot be read: {error}. Pull or copy it again."),
    })?;
    ensure!(
        length >= expected,
        "{name} is cut off: {} of {} are on disk. Pull or copy it again.",
        size(length),
        size(expected)
    );
    Ok(header)
}

struct Reader {
    file: BufReader<File>,
    length: u64,
}

impl Reader {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.u64()?;
        ensure!(length <= 1 << 26, "its header is damaged");
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            9 => {
                let (kind, count) = (self.u32()?, self.u64()?);
                ensure!(kind != 9 && count <= 1 << 26, "its header is damaged");
                let mut items = (0..count).map(|_| self.value(kind));
                if count <= KEPT_ITEMS {
                    items.collect::<Result<_>>()?
                } else {
                    items.try_for_each(|item| item.map(drop)).map(|()| count)?.into()
                }
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => bail!("its header is damaged"),
        })
    }

    /// The header, and the length that it says the file has.
    fn header(&mut self) -> Result<(Header, u64)> {
        let version = self.u32()?;
        ensure!(matches!(version, 2 | 3), "it is GGUF version {version}, and Hestia reads 2 and 3");
        let (tensors, keys) = (self.u64()?, self.u64()?);
        ensure!(tensors <= 1 << 20 && keys <= 1 << 16, "its header is damaged");
        let mut metadata = Map::new();
        for _ in 0..keys {
            let (key, kind) = (self.string()?, self.u32()?);
            metadata.insert(key, self.value(kind)?);
        }
        let (mut weight_bytes, mut expert_bytes, mut vocabulary_bytes, mut has_head) = (0, 0u64, 0, false);
        for _ in 0..tensors {
            let (name, dimensions) = (self.string()?, self.u32()?);
            ensure!(dimensions <= 4, "its header is damaged");
            let count = (0..dimensions).try_fold(1u64, |count, _| self.u64().map(|n| count.saturating_mul(n)))?;
            let (kind, offset) = (self.u32()?, self.u64()?);
            let bytes = crate::inference::llama::tensor_bytes(kind, count);
            let bytes = bytes.with_context(|| format!("{name} has type {kind}, which this version of Hestia lacks"))?;
            weight_bytes = offset.saturating_add(bytes).max(weight_bytes);
            expert_bytes = expert_bytes.saturating_add(if name.contains("exps.") { bytes } else { 0 });
            if matches!(&*name, "output.weight" | "token_embd.weight") {
                vocabulary_bytes = bytes.max(vocabulary_bytes);
            }
            has_head |= name.ends_with(".nextn.eh_proj.weight");
        }
        let alignment =
            metadata.get("general.alignment").and_then(Value::as_u64).unwrap_or(ALIGNMENT).clamp(1, 1 << 20);
        let start = self.file.stream_position()?.next_multiple_of(alignment);
        Ok((
            Header { metadata, weight_bytes, expert_bytes, vocabulary_bytes, has_head },
            if tensors == 0 { self.length } else { start.saturating_add(weight_bytes) },
        ))
    }
}

/// A metadata value to be written.
#[derive(Clone, Debug)]
pub enum Field {
    U32(u32),
    F32(f32),
    Bool(bool),
    Text(String),
    Texts(Vec<String>),
    I32s(Vec<i32>),
    F32s(Vec<f32>),
    /// A type's number and a value's bytes.
    #[cfg(test)]
    Raw(u32, Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub name: String,
    /// The slowest-changing dimension first, as in safetensors.
    pub shape: Vec<usize>,
    pub kind: u32,
}

impl TensorInfo {
    pub fn bytes(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64 * if self.kind == F32 { 4 } else { 2 }
    }
}

/// Writes a GGUF file. `data` writes the bytes of the tensor with the given index.
pub fn write(
    out: &mut dyn Write,
    fields: &[(String, Field)],
    tensors: &[TensorInfo],
    mut data: impl FnMut(usize, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let array = |kind: u32, count: usize, items: Vec<u8>| {
        (9, [&kind.to_le_bytes()[..], &(count as u64).to_le_bytes(), &items].concat())
    };
    let mut head = [
        &b"GGUF"[..],
        &3u32.to_le_bytes(),
        &(tensors.len() as u64).to_le_bytes(),
        &(fields.len() as u64).to_le_bytes(),
    ]
    .concat();
    for (key, field) in fields {
        let (kind, bytes): (u32, Vec<u8>) = match field {
            Field::U32(value) => (4, value.to_le_bytes().into()),
            Field::F32(value) => (6, value.to_le_bytes().into()),
            Field::Bool(value) => (7, vec![u8::from(*value)]),
            #[cfg(test)]
            Field::Raw(kind, bytes) => (*kind, bytes.clone()),
            Field::Text(value) => (8, string(value)),
            Field::Texts(all) => array(8, all.len(), all.iter().flat_map(|text| string(text)).collect()),
            Field::I32s(all) => array(5, all.len(), all.iter().flat_map(|n| n.to_le_bytes()).collect()),
            Field::F32s(all) => array(6, all.len(), all.iter().flat_map(|n| n.to_le_bytes()).collect()),
        };
        head.extend([string(key), kind.to_le_bytes().into(), bytes].concat());
    }
    let mut offset = 0u64;
    for tensor in tensors {
        head.extend(string(&tensor.name));
        head.extend((tensor.shape.len() as u32).to_le_bytes());
        head.extend(tensor.shape.iter().rev().flat_map(|n| (*n as u64).to_le_bytes()));
        head.extend(tensor.kind.to_le_bytes());
        head.extend(offset.to_le_bytes());
        offset += tensor.bytes().next_multiple_of(ALIGNMENT);
    }
    let padding = |length: u64| vec![0; (length.next_multiple_of(ALIGNMENT) - length) as usize];
    out.write_all(&head)?;
    out.write_all(&padding(head.len() as u64))?;
    for (index, tensor) in tensors.iter().enumerate() {
        data(index, out)?;
        out.write_all(&padding(tensor.bytes()))?;
    }
    Ok(out.flush()?)
}
