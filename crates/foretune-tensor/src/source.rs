//! Where an input comes from: a file, a folder of files, or a generator.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

use crate::{Generator, GeneratorError, MatrixMarketError, Pattern, TooLarge, read_matrix_market};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{path}, {cause}")]
    Format { path: PathBuf, cause: MatrixMarketError },
    #[error("{text}: {cause}")]
    Generator { text: String, cause: GeneratorError },
    #[error("{text}: {cause}")]
    TooLarge { text: String, cause: TooLarge },
    #[error("{0} holds no .mtx or .mtx.gz file")]
    EmptyFolder(PathBuf),
    #[error("{0} is a folder, which only `collect` takes; name one matrix")]
    Folder(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Path(PathBuf),
    Generated { text: String, generator: Generator },
}

impl Source {
    /// A path, unless there is no such file and the text reads like `rmat:scale=18`.
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let looks_generated = match text.split_once(':') {
            Some((name, keys)) => Generator::is_named(name) || (keys.contains('=') && !text.contains('/')),
            None => Generator::is_named(text),
        };
        if !looks_generated || Path::new(text).exists() {
            return Ok(Self::Path(text.into()));
        }
        let generator = text.parse().map_err(|cause| InputError::Generator { text: text.to_owned(), cause })?;
        Ok(Self::Generated { text: text.to_owned(), generator })
    }

    /// The matrices in a folder and below it, by name. Any other source stands for itself.
    pub fn expand(&self) -> Result<Vec<Self>, InputError> {
        let folder = match self {
            Self::Path(path) if path.is_dir() => path,
            _ => return Ok(vec![self.clone()]),
        };
        let hidden = |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes()[0] == b'.';
        let mut found = Vec::new();
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| !hidden(entry)) {
            let entry = entry.map_err(|cause| InputError::Io { path: folder.clone(), cause: cause.into() })?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if !entry.file_type().is_dir() && (name.ends_with(".mtx") || name.ends_with(".mtx.gz")) {
                found.push(Self::Path(entry.into_path()));
            }
        }
        if found.is_empty() { Err(InputError::EmptyFolder(folder.clone())) } else { Ok(found) }
    }

    /// A file's name without its folder, or a generator as it was written.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
            Self::Generated { text, .. } => text.clone(),
        }
    }

    pub fn load(&self) -> Result<Pattern, InputError> {
        match self {
            Self::Path(path) if path.is_dir() => Err(InputError::Folder(path.clone())),
            Self::Path(path) => {
                let bytes = open(path).map_err(|cause| InputError::Io { path: path.clone(), cause })?;
                let matrix = read_matrix_market(decode_text(bytes));
                Ok(matrix.map_err(|cause| InputError::Format { path: path.clone(), cause })?.pattern)
            }
            Self::Generated { text, generator } => {
                generator.generate().map_err(|cause| InputError::TooLarge { text: text.clone(), cause })
            }
        }
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(if file.fill_buf()?.starts_with(&GZIP_MAGIC) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// Text as editors save it: a byte-order mark is honoured and dropped.
pub fn decode_text(bytes: impl Read) -> impl BufRead {
    BufReader::with_capacity(1 << 16, DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes))
}
