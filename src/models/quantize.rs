//! llama.cpp's quantizer.

use std::ffi::CString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use llama_cpp_sys_2 as sys;

use super::gguf::{self, Header};

/// The types that need no importance matrix, with llama.cpp's number for each.
const TYPES: &[(&str, sys::llama_ftype)] = &[
    ("F32", sys::LLAMA_FTYPE_ALL_F32),
    ("F16", sys::LLAMA_FTYPE_MOSTLY_F16),
    ("BF16", sys::LLAMA_FTYPE_MOSTLY_BF16),
    ("Q8_0", sys::LLAMA_FTYPE_MOSTLY_Q8_0),
    ("Q6_K", sys::LLAMA_FTYPE_MOSTLY_Q6_K),
    ("Q5_K_M", sys::LLAMA_FTYPE_MOSTLY_Q5_K_M),
    ("Q5_K_S", sys::LLAMA_FTYPE_MOSTLY_Q5_K_S),
    ("Q5_1", sys::LLAMA_FTYPE_MOSTLY_Q5_1),
    ("Q5_0", sys::LLAMA_FTYPE_MOSTLY_Q5_0),
    ("Q4_K_M", sys::LLAMA_FTYPE_MOSTLY_Q4_K_M),
    ("Q4_K_S", sys::LLAMA_FTYPE_MOSTLY_Q4_K_S),
    ("Q4_1", sys::LLAMA_FTYPE_MOSTLY_Q4_1),
    ("Q4_0", sys::LLAMA_FTYPE_MOSTLY_Q4_0),
    ("IQ4_NL", sys::LLAMA_FTYPE_MOSTLY_IQ4_NL),
    ("IQ4_XS", sys::LLAMA_FTYPE_MOSTLY_IQ4_XS),
    ("Q3_K_L", sys::LLAMA_FTYPE_MOSTLY_Q3_K_L),
    ("Q3_K_M", sys::LLAMA_FTYPE_MOSTLY_Q3_K_M),
    ("Q3_K_S", sys::LLAMA_FTYPE_MOSTLY_Q3_K_S),
    ("IQ3_M", sys::LLAMA_FTYPE_MOSTLY_IQ3_M),
    ("IQ3_S", sys::LLAMA_FTYPE_MOSTLY_IQ3_S),
    ("Q2_K", sys::LLAMA_FTYPE_MOSTLY_Q2_K),
];

pub fn file_type(quant: &str) -> Result<sys::llama_ftype> {
    let known = TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(quant)).map(|(_, kind)| *kind);
    known.with_context(|| {
        let names: Vec<_> = TYPES.iter().map(|(name, _)| *name).collect();
        format!("Hestia cannot make {quant}. Choose one of {}", names.join(", "))
    })
}

pub fn quantize(input: &Path, quant: &str, output: &Path, threads: u32) -> Result<()> {
    let kind = file_type(quant)?;
    ensure!(!output.exists(), "{} already exists. Remove it or choose another name.", output.display());
    let source = Header::read(input)?.file_type();
    ensure!(
        source.is_none_or(|source| TYPES[..3].iter().any(|(_, kind)| u64::from(*kind) == source)),
        "{} is already quantized, and doing it twice loses quality. Start from an F16 file.",
        input.display()
    );
    crate::llama::backend()?;
    let draft = super::draft_of(output)?;
    let c_path = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let (from, to) = (c_path(&gguf::parts(input)[0])?, c_path(draft.path())?);
    // SAFETY: the paths are NUL-terminated and outlive the call; the other pointers stay null.
    let status = unsafe {
        let mut params = sys::llama_model_quantize_default_params();
        params.ftype = kind;
        params.nthread = threads as i32;
        sys::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params)
    };
    ensure!(
        status == 0,
        "Quantizing {} failed ({}). Check the free disk space.",
        input.display(),
        crate::llama::take_errors()
    );
    draft.as_file().sync_all()?;
    draft.persist(output)?;
    Ok(())
}
