//! A kernel's source text, and the headers that it may include.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foretune_core::{Recipe, digest};

use crate::KernelError;
use crate::draft::Draft;
use crate::text::{folder_of, has_extension, read_text};

/// Where a macro names the header, any of these could be meant.
const HEADER_EXTENSIONS: [&str; 6] = ["h", "hpp", "cuh", "inc", "inl", "def"];

/// The language of a user's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cuda,
    Wgsl,
}

impl Language {
    pub(crate) fn of(named: Option<&str>, source: &Path) -> Result<Self, String> {
        let word = named.map_or_else(|| source.extension().unwrap_or_default().to_string_lossy(), Into::into);
        let refuse = |name: &str| {
            Err(format!("{name} kernels are not supported: Foretune runs C (.c), CUDA (.cu) and WGSL (.wgsl)"))
        };
        match word.to_lowercase().as_str() {
            "c" => Ok(Self::C),
            "cu" | "cuda" => Ok(Self::Cuda),
            "wgsl" => Ok(Self::Wgsl),
            "cl" | "ocl" | "opencl" => refuse("OpenCL"),
            "hip" => refuse("HIP"),
            _ => refuse(&format!("`{word}`")),
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cuda => "cu",
            Self::Wgsl => "wgsl",
        }
    }
}

pub(crate) struct Source {
    /// Absolute, as are those of the headers.
    pub path: PathBuf,
    pub language: Language,
    pub text: String,
    pub recipe: Recipe,
    pub headers: Vec<Header>,
}

pub(crate) struct Header {
    pub path: PathBuf,
    pub text: String,
    modified: Option<SystemTime>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

fn absolute(path: &Path) -> Result<PathBuf, KernelError> {
    path.canonicalize().map_err(|cause| KernelError::new(path, format!("cannot read it: {cause}")))
}

impl Source {
    /// The draft's flags go only to the language that they were written for.
    pub fn read(path: &Path, language: Language, draft: &Draft) -> Result<Self, KernelError> {
        let (text, folder) = (read_text(path)?, absolute(folder_of(path))?);
        let include = [Ok(folder.clone())].into_iter().chain(draft.include.iter().map(|folder| absolute(folder)));
        let recipe = Recipe { include: include.collect::<Result<_, _>>()?, ..Recipe::default() };
        let path = folder.join(path.file_name().unwrap_or_default());
        let mut source = Self { path, language, text, recipe, headers: Vec::new() };
        let forced = if draft.language()? == language { source.take_flags(draft)? } else { Vec::new() };
        source.find_headers(forced)?;
        Ok(source)
    }

    /// Returns the further sources that they name, and the headers of `-include`. Objects and archives are hashed.
    fn take_flags(&mut self, draft: &Draft) -> Result<Vec<PathBuf>, KernelError> {
        let words = draft.flags.iter().flat_map(|flag| match flag.split_once(' ') {
            Some((option, path)) if ["-I", "-L", "-isystem", "-include"].contains(&option) => vec![option, path.trim()],
            _ if flag.starts_with("-I") || flag.starts_with("-L") => vec![flag.as_str()],
            _ => flag.split_whitespace().collect(),
        });
        let (mut words, mut forced) = (words.collect::<Vec<_>>().into_iter(), Vec::new());
        while let Some(word) = words.next() {
            let with_path = ["-I", "-isystem", "-iquote", "-L", "-include"].into_iter().find_map(|option| {
                let path = word.strip_prefix(option)?;
                Some((option, draft.flags_folder.join(if path.is_empty() { words.next()? } else { path })))
            });
            match with_path {
                Some(("-L", folder)) => {
                    let folder = absolute(&folder)?.display().to_string();
                    self.recipe.flags.extend([format!("-L{folder}"), format!("-Wl,-rpath,{folder}")]);
                }
                Some(("-include", header)) => {
                    let header = forced.push_mut(absolute(&header)?);
                    let option = if self.language == Language::Cuda { "--pre-include=" } else { "-include" };
                    self.recipe.flags.push(format!("{option}{}", header.display()));
                }
                // As for a compiler, a folder that is not there is no error.
                Some((_, folder)) => self.recipe.include.extend(absolute(&folder)),
                // These are nvcc's, for host code. NVRTC has none, and always optimises.
                None if self.language == Language::Cuda && word.starts_with("-O") => {}
                None if draft.flags_folder.join(word).is_file() => {
                    let file = absolute(&draft.flags_folder.join(word))?;
                    self.recipe.flags.push(file.display().to_string());
                    if has_extension(&file, "c") {
                        forced.push(file);
                    } else {
                        let bytes = fs::read(&file).map_err(|cause| KernelError::new(&file, cause))?;
                        self.recipe.headers += &digest([bytes]);
                    }
                }
                None => self.recipe.flags.push(word.to_owned()),
            }
        }
        Ok(forced)
    }

    /// Follows every `#include`, whatever condition it is under.
    fn find_headers(&mut self, mut waiting: Vec<PathBuf>) -> Result<(), KernelError> {
        waiting.extend(self.included_by(&self.path, &self.text));
        while let Some(path) = waiting.pop() {
            let path = absolute(&path)?;
            if self.headers.iter().all(|known| known.path != path) {
                let (modified, text) = (modified(&path), read_text(&path)?);
                waiting.extend(self.included_by(&path, &text));
                self.headers.push(Header { path, text, modified });
            }
        }
        self.recipe.headers = digest(self.headers.iter().map(|header| &header.text).chain([&self.recipe.headers]));
        Ok(())
    }

    fn included_by(&self, file: &Path, text: &str) -> Vec<PathBuf> {
        let folders = || [folder_of(file)].into_iter().chain(self.recipe.include.iter().map(PathBuf::as_path));
        let operands = text.lines().filter_map(|line| line.split_once('#')?.1.trim_start().strip_prefix("include"));
        let mut found = Vec::new();
        for operand in operands.map(str::trim_start) {
            match operand.strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>']).next()) {
                Some(name) => found.extend(folders().map(|folder| folder.join(name))),
                None => {
                    let beside = folders().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
                    let is_header = |path: &PathBuf| HEADER_EXTENSIONS.iter().any(|own| has_extension(path, own));
                    found.extend(beside.map(|entry| entry.path()).filter(is_header).collect::<BTreeSet<_>>());
                }
            }
        }
        found.retain(|path| path.is_file());
        found
    }

    /// The compiler reads headers from disk, so one that changes would be measured under its old hash.
    pub fn ensure_unchanged(&self) -> Result<(), KernelError> {
        let changed = self.headers.iter().find(|header| modified(&header.path) != header.modified);
        changed.map_or(Ok(()), |header| Err(KernelError::new(&header.path, "it changed during the run; start again")))
    }
}
