//! Finding an expression's text: built in, or in a `.ft` file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use foretune_compiler::{Declaration, Kernel};
use foretune_core::nearest_name;
use foretune_kernel::HandWrittenKernel;
use foretune_tensor::decode_text;

use crate::Error;

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../../kernels/", $name, ".ft")))),*] };
}

/// The name and the text of each built-in kernel.
const BUILT_IN: &[(&str, &str)] =
    built_in!("spmv", "spmm", "sddmm", "mttkrp", "matmul", "conv2d", "jacobi", "gemv", "reduce");
/// An expression is a few lines. A longer file is something else, given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 10;

/// A parsed expression, with its built-in name or its file's stem.
#[derive(Clone)]
pub(crate) struct NamedKernel {
    pub name: String,
    pub kernel: Kernel,
    pub built_in: bool,
}

/// The operands of a built-in kernel or a `.ft` file: the sparse one, and then those that an export's `run` takes.
pub fn operands(kernel: &str) -> Result<Vec<Declaration>, Error> {
    match HandWrittenKernel::is_kernel_file(Path::new(kernel)) {
        true => Err(Error::NotAnExpression(kernel.to_owned())),
        false => Ok(load(kernel)?.kernel.declarations()),
    }
}

/// Parses the built-in kernel of this name, or the `.ft` file at this path.
pub(crate) fn load(name: &str) -> Result<NamedKernel, Error> {
    if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return Ok(NamedKernel { name: name.to_owned(), kernel: Kernel::parse(name, text)?, built_in: true });
    }
    let path = Path::new(name);
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ft")) {
        let names = Vec::from_iter(BUILT_IN.iter().map(|(name, _)| *name));
        let guess = nearest_name(name, names.iter().copied())
            .map_or(String::new(), |nearest| format!(". Did you mean `{nearest}`?"));
        return Err(Error::UnknownKernel {
            name: name.to_owned(),
            hint: format!("give {}, a .ft file, a kernel.toml or a T1 .json file{guess}", names.join(", ")),
        });
    }
    let read = || {
        let mut bytes = Vec::new();
        if decode_text(File::open(path)?).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(std::io::Error::other(format!("a kernel file may hold at most {MAX_FILE_BYTES} bytes")));
        }
        Ok(bytes)
    };
    let bytes = read().map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(NamedKernel { name: stem, kernel: Kernel::parse(name, &String::from_utf8_lossy(&bytes))?, built_in: false })
}
