//! The GPU that a user names with `--gpu`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use foretune_core::CudaGpu;
use foretune_measure::Device;
use foretune_tensor::decode_text;

use crate::Error;

/// A description is a few lines. The start of a longer file shows that it is something else.
const MAX_FILE_BYTES: u64 = 16 << 10;

/// Describes an NVIDIA GPU that need not be here, from a part of its name in the catalogue, or from a `.toml` file.
/// Kernels can be predicted for it, and not run.
pub fn described_gpu(name_or_path: &str) -> Result<Device, Error> {
    let path = Path::new(name_or_path);
    let gpu = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| decode_text(file).take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
        CudaGpu::from_toml(&text).map_err(|cause| Error::GpuFile { path: path.to_owned(), cause })?
    } else {
        CudaGpu::named(name_or_path)?
    };
    Ok(Device::described_gpu(&gpu)?)
}
