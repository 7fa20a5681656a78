//! A model as one file. `docs/model.md` gives the layout.

use burn::store::{ModuleSnapshot, SafetensorsStore};
use foretune_core::SeededRng;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::encoding::Encoder;
use crate::margins::Margins;
use crate::memory::{Entry, Memory};
use crate::network::{DOUBT, Network, SHARED_HEADS};
use crate::source::Source;
use crate::tensors::cpu;
use crate::{Model, Provenance};

const MAGIC: &[u8; 8] = b"FORETUNE";
const VERSION: u32 = 3;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum ModelFileError {
    #[error("it is not a Foretune model; `foretune train` makes one")]
    NotAModel,
    #[error("it has format version {0}, and this Foretune reads up to {VERSION}; upgrade Foretune")]
    Newer(u32),
    #[error("it is damaged: it is cut short or altered, and no longer matches its checksum")]
    Checksum,
    #[error("its contents are malformed: {0}")]
    Malformed(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    provenance: Provenance,
    encoder: Encoder,
    hidden: Vec<usize>,
    members: usize,
    /// Format 1 has none.
    #[serde(default)]
    sources: Vec<Source>,
    /// Formats 1 and 2 have none of the rest.
    #[serde(default)]
    has_eye: bool,
    #[serde(default)]
    margins: Margins,
    #[serde(default)]
    memory: Vec<Entry>,
}

/// The checksum. That of format 1 does not cover the version.
fn hash(version: u32, payload: &[u8]) -> blake3::Hash {
    let covered = if version == 1 { &[][..] } else { &version.to_le_bytes() };
    blake3::Hasher::new().update(covered).update(payload).finalize()
}

fn malformed(cause: impl ToString) -> ModelFileError {
    ModelFileError::Malformed(cause.to_string())
}

impl Model {
    /// Whether a file that begins with these bytes is a model, of any version, whole or damaged.
    pub fn is_model_file(opening: &[u8]) -> bool {
        // The version's high bytes tell it from a text that begins with the same word.
        matches!(opening.strip_prefix(MAGIC), Some([_, _, 0, 0, ..]))
    }

    /// The contents of a model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>, ModelFileError> {
        let Self { provenance, encoder, hidden, sources, members, margins, .. } = self;
        let (memory, remembered) = self.memory.to_bytes();
        let header = Header {
            provenance: provenance.clone(),
            encoder: encoder.clone(),
            hidden: hidden.clone(),
            members: members.len(),
            sources: sources.clone(),
            has_eye: members[0].eye().is_some(),
            margins: margins.clone(),
            memory,
        };
        let mut store = SafetensorsStore::from_bytes(None).clear_metadata();
        members.save_into(&mut store).map_err(malformed)?;
        let header = serde_json::to_vec(&header).map_err(malformed)?;
        let weights = store.get_bytes().map_err(malformed)?;
        let payload = [&header[..], b"\n", &remembered, &weights].concat();
        Ok([&MAGIC[..], &VERSION.to_le_bytes(), hash(VERSION, &payload).as_bytes(), &payload].concat())
    }

    /// Reads a model file of this or any earlier format. The model's `name` is left empty.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelFileError> {
        let rest = bytes.strip_prefix(MAGIC).ok_or(ModelFileError::NotAModel)?;
        let (version, rest) = rest.split_first_chunk().ok_or(ModelFileError::Checksum)?;
        let (checksum, payload) = rest.split_first_chunk::<32>().ok_or(ModelFileError::Checksum)?;
        let version = u32::from_le_bytes(*version);
        match version {
            newer if newer > VERSION => return Err(ModelFileError::Newer(newer)),
            1..=VERSION if hash(version, payload) == *checksum => {}
            _ => return Err(ModelFileError::Checksum),
        }
        let line_end = payload.iter().position(|byte| *byte == b'\n').ok_or_else(|| malformed("no header"))?;
        let (header, mut weights) = (&payload[..line_end], &payload[line_end + 1..]);
        let Header { provenance, mut encoder, hidden, members, sources, has_eye, margins, memory } =
            serde_json::from_slice(header).map_err(malformed)?;
        let memory = Memory::from_bytes(memory, sources.len(), &mut weights)
            .ok_or_else(|| malformed("the header does not describe the memory"))?;
        if version == 1 {
            encoder.upgrade_from_format_1();
        }

        // The networks are allocated from the header, which so may not claim more weights than the file has bytes.
        let widths: Vec<u128> = [encoder.width()].iter().chain(&hidden).map(|width| *width as u128).collect();
        let claimed = widths.windows(2).fold(widths[0], |sum, pair| sum.saturating_add(pair[0] * pair[1]));
        let fits = claimed.saturating_mul(members as u128) <= weights.len() as u128;
        if !fits || members == 0 || widths.contains(&0) || !encoder.is_consistent() {
            return Err(malformed("the header does not describe the weights"));
        }
        let mut rng = SeededRng::seed_from_u64(0);
        // Formats 1 and 2 have no head for the doubt.
        let lacking = usize::from(version < 3);
        let blank =
            Network::new(encoder.width(), &[], &hidden, SHARED_HEADS + sources.len() - lacking, &mut rng, &cpu());
        let mut members = vec![if has_eye { blank.with_eye(&mut rng, &cpu()) } else { blank }; members];
        // The store refuses a missing or misshapen tensor, so none of those first weights survives.
        members.load_from(&mut SafetensorsStore::from_bytes(Some(weights.to_vec()))).map_err(malformed)?;
        let members = members.into_iter().map(|member| member.with_heads(DOUBT, lacking)).collect();
        Ok(Self { name: String::new(), provenance, encoder, hidden, sources, members, margins, memory })
    }
}
