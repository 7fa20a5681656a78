//! What NVRTC makes of a source, and the file that keeps it.

use std::io::{self, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use foretune_core::{Failure, FailureKind};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

/// A compiled CUDA module. The driver loads the cubin, and the code analysis reads the rest.
pub(crate) struct Compiled {
    /// The mangled name of the entry point, if one was asked for.
    symbol: String,
    /// The compiler's log, in which ptxas reports each function's registers and spills.
    pub log: String,
    deflated_ptx: Vec<u8>,
    pub cubin: Vec<u8>,
}

/// The first line of a module's file. The deflated PTX follows it, and then the cubin.
#[derive(Serialize, Deserialize)]
struct Header {
    symbol: String,
    log: String,
    ptx_bytes: usize,
}

impl Compiled {
    pub(super) fn new(symbol: String, log: String, ptx: &[u8], cubin: Vec<u8>) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let deflated_ptx = encoder.write_all(ptx).and_then(|()| encoder.finish()).expect("a vector takes any bytes");
        Self { symbol, log, deflated_ptx, cubin }
    }

    /// The name by which the module knows a launch's entry point.
    pub fn symbol_of<'a>(&'a self, entry: &'a str) -> &'a str {
        if self.symbol.is_empty() { entry } else { &self.symbol }
    }

    pub fn ptx(&self) -> io::Result<String> {
        let mut ptx = String::new();
        DeflateDecoder::new(&self.deflated_ptx[..]).read_to_string(&mut ptx)?;
        Ok(ptx)
    }

    /// A kernel's machine code. A cubin is an ELF file with a section for each function.
    pub fn machine_code(&self, symbol: &str) -> Option<&[u8]> {
        let cubin = object::File::parse(&self.cubin[..]).ok()?;
        cubin.section_by_name(&format!(".text.{symbol}"))?.data().ok()
    }

    pub(super) fn write(self, path: &Path) -> io::Result<()> {
        let Self { symbol, log, deflated_ptx, cubin } = self;
        let header = serde_json::to_vec(&Header { symbol, log, ptx_bytes: deflated_ptx.len() })?;
        std::fs::write(path, [&header[..], b"\n", &deflated_ptx, &cubin].concat())
    }

    pub fn read(path: &Path) -> Result<Self, Failure> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
            let Header { symbol, log, ptx_bytes } = serde_json::from_slice(parts.next().unwrap_or_default())?;
            let (ptx, cubin) =
                parts.next().and_then(|body| body.split_at_checked(ptx_bytes)).ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok(Self { symbol, log, deflated_ptx: ptx.to_vec(), cubin: cubin.to_vec() })
        };
        read().map_err(|cause| FailureKind::RuntimeError.because(format!("cannot read {}: {cause}", path.display())))
    }
}
