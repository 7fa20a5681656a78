//! A zip archive of NumPy arrays.

use std::io::{self, BufReader, Read, Seek};

use flate2::read::DeflateDecoder;
use npyz::{DType, Endianness, NpyHeader, TypeChar, TypeStr};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder};

use super::error::NpzError;
use crate::values::value_key;

/// The members that `save_npz` writes and a pattern needs.
const MEMBER_NAMES: [&str; 9] = ["format", "shape", "data", "indices", "indptr", "offsets", "row", "col", "coords"];
/// The limit on an array's header. NumPy's header for a plain array takes 128 bytes.
const MAX_HEADER_BYTES: usize = 4096;
/// The bytes before a header's text in version 1 of the format: the magic string, the version and a 16-bit length.
const V1_PREAMBLE_BYTES: usize = 10;
/// The bytes before a header's text in later versions, which have a 32-bit length.
const V2_PREAMBLE_BYTES: usize = 12;
/// The limit on a string scalar, which only ever holds a format's name.
const MAX_STRING_BYTES: usize = 64;

pub(super) struct Archive<R> {
    zip: ZipArchive<R>,
    members: Vec<Member>,
}

struct Member {
    name: &'static str,
    compression: CompressionMethod,
    location: ZipArchiveEntryWayfinder,
}

pub(super) fn open(bytes: impl Read + Seek) -> Result<Archive<impl ReaderAt>, NpzError> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let zip = ZipArchive::from_seekable(bytes, &mut buffer)?;
    let mut entries = zip.entries(&mut buffer);
    let mut members = Vec::new();
    while let Some(entry) = entries.next_entry()? {
        let path = entry.file_path();
        let stem = path.as_ref().strip_suffix(b".npy");
        if let Some(name) = MEMBER_NAMES.into_iter().find(|name| stem == Some(name.as_bytes())) {
            members.push(Member { name, compression: entry.compression_method(), location: entry.wayfinder() });
        }
    }
    Ok(Archive { zip, members })
}

impl<R: ReaderAt> Archive<R> {
    pub fn has(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.name == name)
    }

    /// Reads only the array's header, so that its size can be refused before its elements are unpacked.
    pub fn array(&self, name: &'static str) -> Result<Array<'_>, NpzError> {
        let member = self.members.iter().find(|member| member.name == name).ok_or(NpzError::Missing(name))?;
        let entry = self.zip.get_entry(member.location)?;
        let decompressed: Box<dyn Read> = match member.compression {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            _ => return Err(NpzError::Compression(name)),
        };
        let mut bytes = BufReader::new(Box::new(entry.verifying_reader(decompressed)) as Box<dyn Read>);
        let header = read_header(&mut bytes).map_err(|cause| NpzError::Damaged { name, cause })?;
        match header.map(|header| (header.dtype(), header)) {
            Some((DType::Plain(element), header)) => Ok(Array { name, header, element, bytes }),
            _ => Err(NpzError::NotPlain(name)),
        }
    }
}

/// Reads an array's header, and returns `None` for one that no plain array has. The checks come first because `npyz`
/// allocates a header's declared length, recurses into its brackets and multiplies its extents, all without limits.
fn read_header(bytes: &mut impl Read) -> io::Result<Option<NpyHeader>> {
    let mut start = [0; V2_PREAMBLE_BYTES];
    bytes.read_exact(&mut start)?;
    let end = match start {
        [.., 1, _, low, high, _, _] => V1_PREAMBLE_BYTES + usize::from(u16::from_le_bytes([low, high])),
        [_, _, _, _, _, _, _, _, length @ ..] => {
            (u32::from_le_bytes(length) as usize).saturating_add(V2_PREAMBLE_BYTES)
        }
    };
    if !(start.len()..=MAX_HEADER_BYTES).contains(&end) {
        return Ok(None);
    }
    let mut rest = vec![0; end - start.len()];
    bytes.read_exact(&mut rest)?;
    let text = String::from_utf8_lossy(&rest);
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product = numbers.try_fold(1u64, |product, digits| product.checked_mul(digits.parse::<u64>().ok()?.max(1)));
    if product.is_none() || text.matches(['(', '[', '{']).count() > 2 {
        return Ok(None);
    }
    NpyHeader::from_reader(start.chain(&rest[..])).map(Some)
}

/// An array whose elements are yet to be read. They come in the order of storage.
pub(super) struct Array<'a> {
    name: &'static str,
    pub header: NpyHeader,
    element: TypeStr,
    bytes: BufReader<Box<dyn Read + 'a>>,
}

impl Array<'_> {
    /// The extents, of which there must be `N`.
    pub fn shape<const N: usize>(&self) -> Result<[u64; N], NpzError> {
        self.header.shape().try_into().map_err(|_| self.shape_error())
    }

    pub fn require_shape(&self, shape: &[u64]) -> Result<(), NpzError> {
        if self.header.shape() == shape { Ok(()) } else { Err(self.shape_error()) }
    }

    pub fn shape_error(&self) -> NpzError {
        NpzError::Shape { name: self.name, shape: self.header.shape().to_vec() }
    }

    fn type_error(&self, expected: &'static str) -> NpzError {
        NpzError::Type { name: self.name, expected, found: self.element.to_string() }
    }

    pub fn require_real(&self) -> Result<(), NpzError> {
        match self.element.type_char() {
            TypeChar::Bool | TypeChar::Int | TypeChar::Uint | TypeChar::Float => Ok(()),
            TypeChar::Complex => Err(NpzError::Complex),
            _ => Err(self.type_error("numbers")),
        }
    }

    /// Reads the array as one short ASCII string. SciPy writes it as bytes, and before version 1.0 also as UTF-32.
    pub fn string(mut self) -> Result<String, NpzError> {
        let is_text = matches!(self.element.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr);
        let size =
            self.element.num_bytes().filter(|size| is_text && *size <= MAX_STRING_BYTES && self.header.len() == 1);
        let mut text = vec![0; size.ok_or_else(|| self.type_error("a short word"))?];
        self.read_exact(&mut text)?;
        text.retain(|byte| *byte != 0);
        Ok(text.escape_ascii().to_string())
    }

    pub fn integers(self) -> Result<Vec<i64>, NpzError> {
        self.map_integers(|integer| integer)
    }

    pub fn map_integers<T>(self, mut convert: impl FnMut(i64) -> T) -> Result<Vec<T>, NpzError> {
        let size = self.element.size_field();
        // Shifting up and back extends the sign.
        let unused_bits = match self.element.type_char() {
            TypeChar::Int if size <= 8 => 64 - 8 * size,
            TypeChar::Uint => 0,
            _ => return Err(self.type_error("integers")),
        };
        self.elements(|bits| convert((bits << unused_bits) as i64 >> unused_bits))
    }

    /// Whether each number differs from zero.
    pub fn nonzero_mask(self) -> Result<Vec<bool>, NpzError> {
        let size = self.element.size_field();
        let sign_bit = if self.element.type_char() == TypeChar::Float && size <= 8 { 1 << (8 * size - 1) } else { 0 };
        self.elements(|bits| bits & !sign_bit != 0)
    }

    /// The [`value_key`] of each number. Numbers of more than 64 bits have none, but are checked as the others are.
    pub fn keys(mut self) -> Result<Option<Vec<u32>>, NpzError> {
        if self.element.size_field() <= 8 {
            return self.elements(value_key).map(Some);
        }
        let mut element = vec![0; self.element.size_field() as usize];
        (0..self.header.len()).try_for_each(|_| self.read_exact(&mut element)).map(|()| None)
    }

    fn elements<T>(mut self, mut convert: impl FnMut(u64) -> T) -> Result<Vec<T>, NpzError> {
        let count = self.header.len();
        let size = self.element.size_field() as usize;
        if size > 8 {
            return Err(self.type_error("numbers of at most 64 bits"));
        }
        let read_element = |_| {
            let mut bits = [0; 8];
            self.read_exact(&mut bits[..size])?;
            if self.element.endianness() == Endianness::Big {
                bits[..size].reverse();
            }
            Ok(convert(u64::from_le_bytes(bits)))
        };
        (0..count).map(read_element).collect()
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), NpzError> {
        self.bytes.read_exact(buffer).map_err(|cause| NpzError::Damaged { name: self.name, cause })
    }
}
