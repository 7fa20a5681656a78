//! Reading and writing model files. `docs/reference/model.md` gives the layout.
//!
//! The format is released, so its names are fixed. Where the code uses another name, a serde attribute or a key
//! remapping translates it.

use burn::store::{ModuleSnapshot, SafetensorsStore};
use foretune_core::SeededRng;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::calibration::Calibration;
use crate::code::CodeModel;
use crate::described::Descriptions;
use crate::domain::Domain;
use crate::encoding::Encoder;
use crate::model::Model;
use crate::network::{Network, SHARED_HEADS};
use crate::provenance::Provenance;
use crate::rehearsal::{RehearsalBuffer, TaskHeader};
use crate::tensors::cpu;

const MAGIC: &[u8; 8] = b"FORETUNE";
/// The newest version, which added the view of compiled code.
const VERSION: u32 = 5;
/// A model is written in the earliest version that can hold it, so that earlier releases can read it. Versions 1 and 2
/// were never released.
const VERSION_WITHOUT_CODE: u32 = 4;
const VERSION_WITHOUT_TOWER: u32 = 3;
/// The pattern encoder's part of a tensor's path, in a file and in a [`Network`].
const STORED_PATTERN_ENCODER: &str = "eye";
const PATTERN_ENCODER_FIELD: &str = "pattern_encoder";

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum ModelFileError {
    #[error("it is not a Foretune model; `foretune train` makes one")]
    NotAModel,
    #[error("it has format version {0}, and this Foretune reads up to {VERSION}; upgrade Foretune")]
    Newer(u32),
    #[error("it has format version {0}, which only development versions wrote; make it again with `foretune train`")]
    Unreleased(u32),
    #[error("it is damaged: it is cut short or altered, and no longer matches its checksum")]
    Checksum,
    #[error("it has only a view of compiled code")]
    OnlyCode,
    #[error("its contents are malformed: {0}")]
    Malformed(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    provenance: Provenance,
    encoder: Encoder,
    #[serde(rename = "hidden")]
    hidden_widths: Vec<usize>,
    members: usize,
    #[serde(rename = "sources")]
    domains: Vec<Domain>,
    #[serde(rename = "has_eye")]
    has_pattern_encoder: bool,
    #[serde(rename = "margins")]
    calibration: Calibration,
    #[serde(rename = "memory")]
    rehearsal_tasks: Vec<TaskHeader>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    descriptions: Option<Descriptions>,
}

impl Header {
    /// Whether networks of this shape could fit in a file of this size. They are allocated before their weights are
    /// read, so an absurd shape must be rejected first.
    fn is_plausible(&self, weight_bytes: usize) -> bool {
        let inputs = self.encoder.width();
        let widths: Vec<u128> = [inputs].iter().chain(&self.hidden_widths).map(|width| *width as u128).collect();
        let weights = widths.windows(2).fold(widths[0], |sum, layer| sum.saturating_add(layer[0] * layer[1]));
        weights.saturating_mul(self.members as u128) <= weight_bytes as u128
            && self.members > 0
            && !widths.contains(&0)
            && self.encoder.is_consistent()
            && self.descriptions.as_ref().is_none_or(Descriptions::is_consistent)
    }

    fn read_members(&self, weights: &[u8]) -> Result<Vec<Network>, ModelFileError> {
        if !self.is_plausible(weights.len()) {
            return Err(malformed("the header does not describe the weights"));
        }
        let mut rng = SeededRng::seed_from_u64(0);
        let heads = SHARED_HEADS + self.domains.len();
        let mut blank = Network::new(self.encoder.width(), &[], &self.hidden_widths, heads, &mut rng, &cpu());
        if self.has_pattern_encoder {
            blank = blank.with_pattern_encoder(&mut rng, &cpu());
        }
        if let Some(descriptions) = &self.descriptions {
            blank = blank.with_tower(descriptions.encoder.width(), &mut rng, &cpu());
        }
        let mut members = vec![blank; self.members];
        let mut store = SafetensorsStore::from_bytes(Some(weights.to_vec()))
            .with_key_remapping(STORED_PATTERN_ENCODER, PATTERN_ENCODER_FIELD);
        // The store rejects a missing or misshapen tensor, so none of the random weights survives.
        members.load_from(&mut store).map_err(malformed)?;
        Ok(members)
    }
}

fn checksum(version: u32, payload: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(&version.to_le_bytes()).update(payload).finalize()
}

pub(crate) fn malformed(cause: impl ToString) -> ModelFileError {
    ModelFileError::Malformed(cause.to_string())
}

/// The two sections of a file. Either may be empty.
struct Sections<'a> {
    code: &'a [u8],
    networks: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Checks a file's magic number, version and checksum, and splits what follows them.
    fn of(bytes: &'a [u8]) -> Result<Self, ModelFileError> {
        let after_magic = bytes.strip_prefix(MAGIC).ok_or(ModelFileError::NotAModel)?;
        let (version, after_version) = after_magic.split_first_chunk().ok_or(ModelFileError::Checksum)?;
        let (stored_checksum, payload) =
            after_version.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or(ModelFileError::Checksum)?;
        match u32::from_le_bytes(*version) {
            0 => Err(ModelFileError::Checksum),
            older @ 1..VERSION_WITHOUT_TOWER => Err(ModelFileError::Unreleased(older)),
            newer if newer > VERSION => Err(ModelFileError::Newer(newer)),
            known if checksum(known, payload) != *stored_checksum => Err(ModelFileError::Checksum),
            VERSION => {
                let split =
                    |(length, rest): (&[u8; 4], &'a [u8])| rest.split_at_checked(u32::from_le_bytes(*length) as usize);
                let (code, networks) =
                    payload.split_first_chunk().and_then(split).ok_or_else(|| malformed("no sections"))?;
                Ok(Self { code, networks })
            }
            _ => Ok(Self { code: &[], networks: payload }),
        }
    }

    /// Returns the contents of a file. Without code, its version is the given one.
    fn to_file(&self, version_without_code: u32) -> Vec<u8> {
        let (version, payload) = match self.code.len() as u32 {
            0 => (version_without_code, self.networks.to_vec()),
            length => (VERSION, [&length.to_le_bytes(), self.code, self.networks].concat()),
        };
        [&MAGIC[..], &version.to_le_bytes(), checksum(version, &payload).as_bytes(), &payload].concat()
    }
}

impl CodeModel {
    /// Returns the contents of a model file that has only this view.
    pub fn to_file(&self) -> Result<Vec<u8>, ModelFileError> {
        Ok(Sections { code: &self.to_bytes()?, networks: &[] }.to_file(VERSION))
    }

    /// Reads the view of compiled code from the contents of a model file.
    pub fn from_file(bytes: &[u8]) -> Result<Self, ModelFileError> {
        Self::from_bytes(Sections::of(bytes)?.code)
    }
}

impl Model {
    /// Whether a file that begins with these bytes is a model, of any version, intact or damaged.
    pub fn is_model_file(opening: &[u8]) -> bool {
        // The version's high bytes are zero, which tells a model from a text that begins with the same word.
        matches!(opening.strip_prefix(MAGIC), Some([_, _, 0, 0, ..]))
    }

    /// Returns the contents of a model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>, ModelFileError> {
        let (rehearsal_tasks, rehearsal_bytes) = self.rehearsal.to_bytes();
        let header = Header {
            provenance: self.provenance.clone(),
            encoder: self.encoder.clone(),
            hidden_widths: self.hidden_widths.clone(),
            members: self.members.len(),
            domains: self.domains.clone(),
            has_pattern_encoder: self.members[0].pattern_encoder().is_some(),
            calibration: self.calibration.clone(),
            rehearsal_tasks,
            descriptions: self.descriptions.clone(),
        };
        let header = serde_json::to_vec(&header).map_err(malformed)?;
        let mut store = SafetensorsStore::from_bytes(None)
            .clear_metadata()
            .with_key_remapping(PATTERN_ENCODER_FIELD, STORED_PATTERN_ENCODER);
        self.members.save_into(&mut store).map_err(malformed)?;
        let weights = store.get_bytes().map_err(malformed)?;
        let networks = [&header[..], b"\n", &rehearsal_bytes, &weights].concat();
        let code = self.code.as_ref().map(CodeModel::to_bytes).transpose()?.unwrap_or_default();
        let version = if self.descriptions.is_some() { VERSION_WITHOUT_CODE } else { VERSION_WITHOUT_TOWER };
        Ok(Sections { code: &code, networks: &networks }.to_file(version))
    }

    /// Reads the contents of a model file. The model's `name` is left empty.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelFileError> {
        let Sections { code, networks: payload } = Sections::of(bytes)?;
        if payload.is_empty() && !code.is_empty() {
            return Err(ModelFileError::OnlyCode);
        }
        let code = (!code.is_empty()).then(|| CodeModel::from_bytes(code)).transpose()?;
        let line_end = payload.iter().position(|byte| *byte == b'\n').ok_or_else(|| malformed("no header"))?;
        let header: Header = serde_json::from_slice(&payload[..line_end]).map_err(malformed)?;
        let mut unread = &payload[line_end + 1..];
        let rehearsal = RehearsalBuffer::from_bytes(&header.rehearsal_tasks, header.domains.len(), &mut unread)
            .ok_or_else(|| malformed("the header does not describe the rehearsal buffer"))?;
        let members = header.read_members(unread)?;
        let Header { provenance, encoder, hidden_widths, domains, calibration, descriptions, .. } = header;
        Ok(Self {
            name: String::new(),
            provenance,
            encoder,
            descriptions,
            hidden_widths,
            domains,
            members,
            calibration,
            rehearsal,
            code,
        })
    }
}
