//! Tensors, streamed from mapped safetensors files.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};

use super::architecture::Architecture;
use crate::models::gguf::{F16, F32, TensorInfo};

pub struct Tensor<'a> {
    pub info: TensorInfo,
    dtype: Dtype,
    data: Cow<'a, [u8]>,
    /// The width of a head, if the two halves of each head's rows are to be interleaved.
    interleave: Option<usize>,
}

pub fn map_shards(folder: &Path) -> Result<Vec<(PathBuf, Mmap)>> {
    let mut names = BTreeSet::from(["model.safetensors".to_owned()]);
    if folder.join("model.safetensors.index.json").exists() {
        let index = super::read_json(folder, "model.safetensors.index.json")?;
        names = index["weight_map"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, file)| file.as_str().map(String::from))
            .collect();
    }
    let map = |name: String| {
        let path = folder.join(Path::new(&name).file_name().unwrap_or_default());
        // SAFETY: the map is only read, and nothing else writes a model's files during an import.
        let mapped = std::fs::File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
        let mapped = mapped.with_context(|| format!("Cannot open {}. Download it into that folder", path.display()))?;
        Ok((path, mapped))
    };
    names.into_iter().map(map).collect()
}

pub fn tensors<'a>(shards: &'a [(PathBuf, Mmap)], architecture: &Architecture) -> Result<Vec<Tensor<'a>>> {
    let mut tensors = Vec::new();
    for (path, bytes) in shards {
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            "{} is a Git LFS pointer. Run `git lfs pull` beside it.",
            path.display()
        );
        let shard = SafeTensors::deserialize(bytes)
            .with_context(|| format!("{} is cut off or damaged. Download it again", path.display()))?;
        for (original, view) in shard.tensors() {
            let Some(name) = architecture.rename(&original)? else { continue };
            let (dtype, shape) = (view.dtype(), view.shape().to_vec());
            ensure!(
                matches!(dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16),
                "{original} is {dtype:?}. Import the unquantized model instead."
            );
            let interleave = architecture.interleaves(&name).then_some(architecture.head_width as usize);
            ensure!(
                matches!(shape.len(), 1 | 2) && !shape.contains(&0) && shape[0].is_multiple_of(interleave.unwrap_or(1)),
                "{original} has the shape {shape:?}, which does not go with config.json. Download both again."
            );
            let kind = if shape.len() == 1 { F32 } else { F16 };
            tensors.push(Tensor {
                info: TensorInfo { name, shape, kind },
                dtype,
                data: view.data().into(),
                interleave,
            });
        }
    }
    if let Some(missing) =
        architecture.required_tensors().find(|name| tensors.iter().all(|tensor| tensor.info.name != *name))
    {
        bail!("The weights lack {missing}. Check that every shard and model.safetensors.index.json are in the folder.");
    }
    if let Some(factors) = architecture.rope_factors() {
        let info = TensorInfo { name: "rope_freqs.weight".into(), shape: vec![factors.len()], kind: F32 };
        tensors.push(Tensor {
            info,
            dtype: Dtype::F32,
            data: factors.iter().flat_map(|f| f.to_le_bytes()).collect(),
            interleave: None,
        });
    }
    tensors.sort_by(|a, b| a.info.name.cmp(&b.info.name));
    Ok(tensors)
}

impl Tensor<'_> {
    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let rows = self.info.shape[0];
        let row_bytes = self.data.len() / rows;
        let (mut values, mut halves, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..rows {
            let source =
                self.interleave.map_or(row, |width| row - row % width + row % width / 2 + row % 2 * (width / 2));
            let data = &self.data[source * row_bytes..][..row_bytes];
            values.clear();
            match self.dtype {
                Dtype::BF16 => values.extend(data.as_chunks().0.iter().map(|b| bf16::from_le_bytes(*b).to_f32())),
                Dtype::F16 => values.extend(data.as_chunks().0.iter().map(|b| f16::from_le_bytes(*b).to_f32())),
                _ => values.extend(data.as_chunks().0.iter().map(|b| f32::from_le_bytes(*b))),
            }
            bytes.clear();
            if self.info.kind == F32 {
                bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            } else {
                halves.resize(values.len(), f16::ZERO);
                halves.convert_from_f32_slice(&values);
                ensure!(halves.iter().all(|half| half.is_finite()), "{} holds a value that F16 cannot", self.info.name);
                bytes.extend(halves.iter().flat_map(|half| half.to_le_bytes()));
            }
            out.write_all(&bytes)?;
        }
        Ok(())
    }
}
