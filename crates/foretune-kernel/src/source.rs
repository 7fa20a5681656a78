//! A kernel's source text, its further sources, and the headers that they may include.
//!
//! `directives` scans a text, `expansion` works out computed includes, and `headers` follows them to their files.

mod directives;
mod expansion;
mod headers;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foretune_core::{Recipe, Settings, Space, Value, digest};

use self::directives::{Directives, Include, spelling};
use self::headers::{Header, Search};
use crate::KernelError;
use crate::draft::Draft;
use crate::text::{folder_of, has_extension, read_text};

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
    /// These `#include` lines stand for the flags' `-include`, so that those headers see the parameters too.
    pub forced_includes: String,
    /// These are the C files that the flags name.
    pub further_sources: Vec<PathBuf>,
    /// This is what all configurations share. Its hash of headers covers only objects and archives.
    pub recipe: Recipe,
    /// These are the files that some configuration reads, with the further sources among them.
    pub headers: Vec<Arc<Header>>,
    /// These come from the flags and from the text.
    directives: Directives,
}

fn absolute(path: &Path) -> Result<PathBuf, KernelError> {
    path.canonicalize().map_err(|cause| KernelError::new(path, format!("cannot read it: {cause}")))
}

/// A file that is a link keeps its own name and folder, as it does for a compiler.
fn in_absolute_folder(file: &Path) -> Result<PathBuf, KernelError> {
    Ok(absolute(folder_of(file))?.join(file.file_name().unwrap_or_default()))
}

/// The line that makes a parameter a macro.
pub(crate) fn definition(name: &str, value: &Value) -> String {
    match value {
        Value::Bool(flag) => format!("#define {name} {}\n", u8::from(*flag)),
        _ => format!("#define {name} {value}\n"),
    }
}

/// The lines that the `-D` flags amount to.
fn flag_definitions(flags: &[String]) -> String {
    let mut flags = flags.iter();
    let mut lines = String::new();
    while let Some(flag) = flags.next() {
        let Some(attached) = flag.strip_prefix("-D").or_else(|| flag.strip_prefix("--define-macro=")) else { continue };
        let text = if attached.is_empty() { flags.next().map_or("", String::as_str) } else { attached };
        let (name, value) = text.split_once('=').unwrap_or((text, "1"));
        lines += &definition(name, &value.into());
    }
    lines
}

impl Source {
    /// The draft's flags go only to the language that they were written for.
    pub fn read(path: &Path, language: Language, draft: &Draft, space: &Space) -> Result<Self, KernelError> {
        let text = read_text(path)?;
        let path = in_absolute_folder(path)?;
        let folders = [folder_of(&path)].into_iter().chain(draft.include.iter().map(PathBuf::as_path));
        let mut source = Self {
            recipe: Recipe { include: folders.map(absolute).collect::<Result<_, _>>()?, ..Recipe::default() },
            path,
            language,
            text,
            forced_includes: String::new(),
            further_sources: Vec::new(),
            headers: Vec::new(),
            directives: Directives::default(),
        };
        if draft.language()? == language {
            source.take_flags(draft)?;
        }
        if language != Language::Wgsl {
            let opening = flag_definitions(&source.recipe.flags) + &source.forced_includes;
            source.directives = Directives::scan(&(opening + &source.text));
        }
        let parameters = space.parameters().iter();
        let values = parameters.flat_map(|parameter| parameter.values.iter().map(|value| (&*parameter.name, value)));
        source.headers = source.find_headers(values)?;
        Ok(source)
    }

    /// Objects and archives are hashed.
    fn take_flags(&mut self, draft: &Draft) -> Result<(), KernelError> {
        let words = draft.flags.iter().flat_map(|flag| match flag.split_once(' ') {
            Some((option, path)) if ["-I", "-L", "-isystem", "-include"].contains(&option) => vec![option, path.trim()],
            _ if flag.starts_with("-I") || flag.starts_with("-L") => vec![flag.as_str()],
            _ => flag.split_whitespace().collect(),
        });
        let mut words = words.collect::<Vec<_>>().into_iter();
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
                    absolute(&header)?;
                    let name = self.relative(&in_absolute_folder(&header)?);
                    self.forced_includes += &format!("#include \"{}\"\n", name.display());
                }
                // As for a compiler, a folder that is not there is no error.
                Some((_, folder)) => self.recipe.include.extend(absolute(&folder)),
                // These are nvcc's, for host code. NVRTC has none, and always optimises.
                None if self.language == Language::Cuda && word.starts_with("-O") => {}
                None if draft.flags_folder.join(word).is_file() => self.take_file(&draft.flags_folder.join(word))?,
                None => self.recipe.flags.push(word.to_owned()),
            }
        }
        Ok(())
    }

    fn take_file(&mut self, file: &Path) -> Result<(), KernelError> {
        if self.language == Language::C && has_extension(file, "c") {
            self.further_sources.push(in_absolute_folder(file)?);
        } else {
            let bytes = fs::read(file).map_err(|cause| KernelError::new(file, cause))?;
            self.recipe.flags.push(absolute(file)?.display().to_string());
            self.recipe.headers += &digest([bytes]);
        }
        Ok(())
    }

    /// The way from the source's folder, which is the first that the compiler searches, to an absolute path. It holds
    /// on a farm's worker too.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let mut ancestors = folder_of(&self.path).ancestors().enumerate();
        let found = ancestors.find_map(|(levels, ancestor)| Some((levels, path.strip_prefix(ancestor).ok()?)));
        found.map_or_else(|| path.to_owned(), |(levels, rest)| Path::new(&"../".repeat(levels)).join(rest))
    }

    fn includes(&self) -> impl Iterator<Item = &Include> {
        self.directives.includes.iter().chain(self.headers.iter().flat_map(|header| header.includes()))
    }

    /// Whether a header may be named by a path through `..`.
    pub fn includes_upwards(&self) -> bool {
        let is_outside = |header: &Arc<Header>| !header.path.starts_with(folder_of(&self.path));
        self.includes().any(|include| match include.is_computed() {
            true => self.headers.iter().any(is_outside),
            false => spelling(&include.operand).contains(".."),
        })
    }

    /// The files that the compiler reads where the parameters may have any of these values.
    fn find_headers<'a>(
        &self,
        values: impl Iterator<Item = (&'a str, &'a Value)>,
    ) -> Result<Vec<Arc<Header>>, KernelError> {
        let parameters = Directives::scan(&values.map(|(name, value)| definition(name, value)).collect::<String>());
        let search = Search {
            source: &self.path,
            directives: &self.directives,
            further_sources: &self.further_sources,
            folders: &self.recipe.include,
            parameters: &parameters.definitions,
            known: &self.headers,
        };
        search.run()
    }

    /// The recipe with the hash of one configuration's headers, so that a new value that brings its own header leaves
    /// the others' stored times valid.
    pub fn recipe_for(&self, settings: &Settings) -> Recipe {
        // All the headers count where this configuration's own cannot be told.
        let narrowed = self.includes().any(Include::is_computed).then(|| self.find_headers(settings.iter()).ok());
        let headers = narrowed.as_ref().and_then(Option::as_ref).unwrap_or(&self.headers);
        let hash = digest(headers.iter().map(|header| &header.text).chain([&self.recipe.headers]));
        Recipe { headers: hash, ..self.recipe.clone() }
    }

    /// The compiler reads headers from disk, so one that changes would be measured under its old hash.
    pub fn ensure_unchanged(&self) -> Result<(), KernelError> {
        let changed = self.headers.iter().find(|header| header.has_changed());
        changed.map_or(Ok(()), |header| Err(KernelError::new(&header.path, "it changed during the run; start again")))
    }
}
