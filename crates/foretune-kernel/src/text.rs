//! Reading a user's text files, and the small questions about their names and words.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::KernelError;

const LONGEST_TEXT: u64 = 16 << 20;

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.chars().all(is_in_word) && name.starts_with(|c: char| !c.is_ascii_digit())
}

/// The identifiers and numbers in a text.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

/// However the file was saved, the text has no byte-order mark and its lines end in `\n`.
pub(crate) fn read_text(path: &Path) -> Result<String, KernelError> {
    let mut bytes = Vec::new();
    let decoded = File::open(path).map(|file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    match decoded.and_then(|text| text.take(LONGEST_TEXT + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > LONGEST_TEXT => Err(KernelError::new(path, "it holds more than 16 MiB of text")),
        Ok(_) => Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n")),
        Err(cause) => Err(KernelError::new(path, format!("cannot read it: {cause}"))),
    }
}
