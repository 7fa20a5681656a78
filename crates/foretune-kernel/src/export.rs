//! One configuration as files that need nothing from Foretune.

use std::path::{Path, PathBuf};

use foretune_core::{Config, Launch, Space};

use crate::text::folder_of;
use crate::{Language, Program};

pub struct ExportedFile {
    /// Within the export's folder.
    pub path: PathBuf,
    pub text: String,
    /// Where it lies, if it is a header that is copied.
    pub original: Option<PathBuf>,
}

impl Program {
    /// The source with a configuration's values fixed, and then the headers that lie in its folder. Each begins with `remark`.
    pub fn export(&self, space: &Space, config: &Config, name: &str, remark: &str) -> Vec<ExportedFile> {
        let source = &self.function.source;
        let settings = space.settings(config);
        let launch = self.function.launch(&settings, space);
        let mut opening = comment(remark) + &comment(&settings.to_string());
        if let Ok(Some(Launch { entry, block, grid, shared_bytes })) = &launch {
            let block =
                if source.language == Language::Cuda { format!(" of {block:?} threads") } else { String::new() };
            let shared =
                shared_bytes.map_or(String::new(), |bytes| format!(", with {bytes} bytes of dynamic shared memory"));
            opening += &comment(&format!("Launch {entry} on [{}] blocks{block}{shared}.", grid.join(", ")));
        }
        let path = Path::new(name).with_extension(source.language.extension());
        let text = opening + &self.flags_comment() + &self.function.text(&settings, &launch, "");
        [ExportedFile { path, text, original: None }].into_iter().chain(self.copied_headers(remark)).collect()
    }

    pub(crate) fn flags_comment(&self) -> String {
        let source = &self.function.source;
        let is_copied = source.headers.iter().all(|header| header.path.starts_with(folder_of(&source.path)));
        let flags = source.recipe.include[usize::from(is_copied)..]
            .iter()
            .map(|folder| format!("-I{}", folder.display()))
            .chain(source.recipe.flags.clone());
        let usual = (source.language == Language::C).then(|| "-O3 -march=native -fopenmp".to_owned());
        let flags: Vec<String> = usual.into_iter().chain(flags).collect();
        if flags.is_empty() { String::new() } else { comment(&format!("Compile with: {}", flags.join(" "))) }
    }

    /// The headers that lie in the source's folder, each after `remark`.
    pub(crate) fn copied_headers(&self, remark: &str) -> impl Iterator<Item = ExportedFile> {
        let source = &self.function.source;
        source.headers.iter().filter_map(move |header| {
            let path = header.path.strip_prefix(folder_of(&source.path)).ok()?.to_owned();
            Some(ExportedFile { path, text: comment(remark) + &header.text, original: Some(header.path.clone()) })
        })
    }
}

/// One line, whatever the text.
pub(crate) fn comment(text: &str) -> String {
    format!("// {}\n", text.replace(|c: char| c.is_control() || c == '\\', " ").trim_end())
}
