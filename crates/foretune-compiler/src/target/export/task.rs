//! Chooses which of a search task's variants an export holds, and which language it is written in.

use foretune_core::{Config, Selection};
use foretune_tensor::Sparse;

use super::c::c;
use super::cuda::cuda;
use super::interface::Interface;
use super::wgsl::wgsl;
use super::{Export, ExportLabel};
use crate::error::CompileError;
use crate::search_task::SearchTask;
use crate::target::Target;
use crate::variant::Variant;

impl SearchTask {
    /// Exports one configuration. If its packer may refuse an input, the export falls back on `general` for that input.
    pub fn export(
        &self,
        config: &Config,
        general: Option<&Config>,
        label: ExportLabel<'_>,
    ) -> Result<Export, CompileError> {
        let variants = match self.target() {
            Target::Cpu { .. } => self.cpu_variants(config, general)?,
            // A WGSL export has one variant, and no WGSL buffer is large enough to need 64-bit offsets.
            target if target.is_wgsl() => vec![self.variant(config)?],
            Target::Gpu(_) => self.cuda_variants(config, general)?,
        };
        let sizes = self.instance().ranged_sizes().into_keys().collect();
        let next = (1..variants.len()).collect();
        Ok(self.export_variants(&variants, &Selection { sizes, tree: None, next }, label))
    }

    fn cuda_variants(&self, config: &Config, general: Option<&Config>) -> Result<Vec<Variant>, CompileError> {
        let tuned = self.variant(config)?;
        // The same configuration with 64-bit offsets takes the inputs that are too large for 32-bit ones.
        let widened = (!self.symbols().is_empty() && !tuned.wide_offsets).then_some(config);
        let fallback = if self.is_general(config) { widened } else { general };
        Ok([tuned].into_iter().chain(fallback.map(|config| self.general_variant(config)).transpose()?).collect())
    }

    /// Exports several variants, with the code that selects among them. A WGSL export holds only the first.
    pub fn export_variants(&self, variants: &[Variant], selection: &Selection, label: ExportLabel<'_>) -> Export {
        let has_bands = matches!(self.target(), Target::Cpu { .. }) && self.plans().is_row_local();
        let interface = Interface { instance: self.instance(), selection, label, has_bands };
        match self.target() {
            Target::Cpu { threads, .. } => c(&interface, variants, threads, self.sparse().map_or(0, Sparse::nonzeros)),
            target if target.is_wgsl() => wgsl(&interface, &variants[0]),
            Target::Gpu(_) => cuda(&interface, variants),
        }
    }
}
