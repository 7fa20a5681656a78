//! One configuration as files that need nothing from Foretune.

use std::path::{Path, PathBuf};

use foretune_core::{Config, Launch, Settings, Space};

use crate::text::{folder_of, is_in_word};
use crate::{Language, Program};

pub struct ExportedFile {
    /// Within the export's folder.
    pub path: PathBuf,
    pub text: String,
    /// Where it lies, if it is a header that is copied.
    pub original: Option<PathBuf>,
}

/// A folder whose headers are copied, and where they go within the export.
struct Mirror<'a> {
    original: &'a Path,
    copy: PathBuf,
}

impl Mirror<'_> {
    fn place(&self, path: &Path) -> Option<PathBuf> {
        Some(PathBuf::from_iter(self.copy.iter().chain(path.strip_prefix(self.original).ok()?)))
    }
}

impl Program {
    /// The source with a configuration's values fixed, and then its further sources and its headers. Each begins with
    /// `remark`.
    pub fn export(&self, space: &Space, config: &Config, name: &str, remark: &str) -> Vec<ExportedFile> {
        let source = &self.function.source;
        let settings = space.settings(config);
        let launch = self.function.launch(&settings, space);
        let label = comment(remark) + &comment(&settings.to_string());
        let further = self.further_files(name, name, &settings, &label);
        let mut opening = label;
        if let Ok(Some(Launch { entry, block, grid, shared_bytes })) = &launch {
            let block =
                if source.language == Language::Cuda { format!(" of {block:?} threads") } else { String::new() };
            let shared =
                shared_bytes.map_or(String::new(), |bytes| format!(", with {bytes} bytes of dynamic shared memory"));
            opening += &comment(&format!("Launch {entry} on [{}] blocks{block}{shared}.", grid.join(", ")));
        }
        if !further.is_empty() {
            let names = Vec::from_iter(further.iter().map(|file| file.path.to_string_lossy()));
            opening += &comment(&format!("Build it together with {}.", names.join(" and ")));
        }
        let path = Path::new(name).with_extension(source.language.extension());
        let text = opening + &self.flags_comment(name) + &self.function.text(&settings, &launch, "");
        let main = ExportedFile { path, text, original: None };
        [main].into_iter().chain(further).chain(self.copies(name, remark)).collect()
    }

    /// For each further source, a file named after `prefix` that fixes the values and includes the source's copy.
    pub(crate) fn further_files(
        &self,
        name: &str,
        prefix: &str,
        settings: &Settings,
        opening: &str,
    ) -> Vec<ExportedFile> {
        let file = |(path, copy): (PathBuf, PathBuf)| {
            let text =
                format!("{opening}{}#include \"{}\"\n", self.function.preamble(settings, &Ok(None)), copy.display());
            ExportedFile { path, text, original: None }
        };
        self.further_paths(prefix).into_iter().zip(self.further_copies(name)).map(file).collect()
    }

    pub(crate) fn further_paths(&self, prefix: &str) -> Vec<PathBuf> {
        self.further_stems().iter().map(|stem| format!("{prefix}_{stem}.c").into()).collect()
    }

    /// Distinct names for the further sources.
    fn further_stems(&self) -> Vec<String> {
        let mut stems = Vec::new();
        for path in &self.function.source.further_sources {
            let mut stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(|c| !is_in_word(c), "_");
            while stems.contains(&stem) {
                stem.push('_');
            }
            stems.push(stem);
        }
        stems
    }

    /// A further source's copy lies among its headers, under a name that a build of `*.c` passes over.
    fn further_copies(&self, name: &str) -> Vec<PathBuf> {
        let mirrors = self.mirrors(name);
        let copy = |(path, stem): (&PathBuf, String)| {
            let place = mirrors.iter().find_map(|mirror| mirror.place(path)).expect("its folder is mirrored");
            place.with_file_name(format!("{name}_{stem}.inc"))
        };
        self.function.source.further_sources.iter().zip(self.further_stems()).map(copy).collect()
    }

    /// The source's folder is the export's own. A further source that lies elsewhere gets a subfolder for its folder.
    fn mirrors(&self, name: &str) -> Vec<Mirror<'_>> {
        let source = &self.function.source;
        let mut mirrors = vec![Mirror { original: folder_of(&source.path), copy: PathBuf::new() }];
        for (path, stem) in source.further_sources.iter().zip(self.further_stems()) {
            if mirrors.iter().all(|mirror| mirror.place(path).is_none()) {
                mirrors.push(Mirror { original: folder_of(path), copy: format!("{name}_{stem}").into() });
            }
        }
        mirrors
    }

    /// The copies of the further sources and of the headers in mirrored folders, each after `remark`.
    pub(crate) fn copies(&self, name: &str, remark: &str) -> Vec<ExportedFile> {
        let source = &self.function.source;
        let mirrors = self.mirrors(name);
        let further_copies = self.further_copies(name);
        let mut files = Vec::new();
        for header in &source.headers {
            let copy = |path, original| ExportedFile { path, text: comment(remark) + &header.text, original };
            match source.further_sources.iter().position(|path| *path == header.path) {
                Some(place) => files.push(copy(further_copies[place].clone(), None)),
                None => {
                    let places = mirrors.iter().filter_map(|mirror| mirror.place(&header.path));
                    files.extend(places.map(|path| copy(path, Some(header.path.clone()))));
                }
            }
        }
        files
    }

    /// The flags for a compiler that runs in the export's folder.
    pub(crate) fn flags_comment(&self, name: &str) -> String {
        let source = &self.function.source;
        let mirrors = self.mirrors(name);
        let copy_of = |path: &Path| mirrors.iter().find_map(|mirror| mirror.place(path));
        let mut folders = Vec::new();
        for folder in &source.recipe.include {
            match copy_of(folder) {
                Some(_) if source.headers.iter().all(|header| !header.path.starts_with(folder)) => {}
                Some(copy) if copy.as_os_str().is_empty() => folders.push(".".into()),
                copy => folders.push(copy.unwrap_or_else(|| folder.clone())),
            }
        }
        // A path through `..` may lead out of the copies, and is then found from the originals.
        if source.includes_upwards() {
            let originals = mirrors.iter().map(|mirror| mirror.original);
            let others = source.headers.iter().map(|header| folder_of(&header.path));
            for folder in originals.chain(others.filter(|folder| copy_of(folder).is_some())) {
                if folders.iter().all(|listed| listed != folder) {
                    folders.push(folder.to_owned());
                }
            }
        }
        let flags = folders.iter().map(|folder| format!("-I{}", folder.display())).chain(source.recipe.flags.clone());
        let usual = (source.language == Language::C).then(|| "-O3 -march=native -fopenmp".to_owned());
        let flags: Vec<String> = usual.into_iter().chain(flags).collect();
        if flags.is_empty() { String::new() } else { comment(&format!("Compile with: {}", flags.join(" "))) }
    }
}

/// One line, whatever the text.
pub(crate) fn comment(text: &str) -> String {
    format!("// {}\n", text.replace(|c: char| c.is_control() || c == '\\', " ").trim_end())
}
