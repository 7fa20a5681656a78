//! The variants by which a C export keeps its speed on other inputs and other processors.
//!
//! `prepare` takes the first variant that suits the build's vectors and accepts the input. After the tuned one come its
//! adaptations, which are verified but were never timed, and then the general ones.

use foretune_core::{Config, Settings};

use crate::error::CompileError;
use crate::search_task::SearchTask;
use crate::space::Reliance;
use crate::tuning_space::NARROWER_VECTOR_BYTES;
use crate::variant::Variant;

/// Every processor has vectors of the first of these widths, and none has wider ones than the second.
const MIN_VECTOR_BYTES: usize = 16;
const MAX_VECTOR_BYTES: usize = 64;

impl SearchTask {
    /// The variants of a configuration's C export, in the order in which `prepare` tries them.
    pub(super) fn cpu_variants(&self, config: &Config, general: Option<&Config>) -> Result<Vec<Variant>, CompileError> {
        let mut variants = vec![self.for_builds_up_to(MAX_VECTOR_BYTES, self.variant(config)?)];
        let mut covered_bytes = self.vector_bytes_of(&variants[0]);

        // The same format serves a matrix with more columns, and then one whose values have no structure.
        let mut relaxed = config.clone();
        for reliance in [Reliance::FewColumns, Reliance::EqualValues] {
            let without = self.tuning().without(&self.space().settings(&relaxed), reliance);
            if let Some(config) = self.space().resolve(&without).ok().filter(|config| *config != relaxed) {
                variants.push(self.for_builds_up_to(MAX_VECTOR_BYTES, self.variant(&config)?.adapted()));
                relaxed = config;
            }
        }

        let mut may_refuse = !self.is_general(&relaxed);
        let general_here = general.filter(|_| may_refuse).map(|config| self.variant(config)).transpose()?;
        let wide_indices = self.tuning().without(&self.space().settings(config), Reliance::FewColumns);
        for vector_bytes in NARROWER_VECTOR_BYTES {
            if vector_bytes < covered_bytes {
                let (narrower, is_general) = self.tuning().narrower_variant(&wide_indices, vector_bytes)?;
                let max_bytes = covered_bytes / 2;
                covered_bytes = self.vector_bytes_of(&narrower);
                variants.push(self.for_builds_up_to(max_bytes, narrower.adapted()));
                may_refuse |= !is_general;
            }
        }

        let uncovered_bytes =
            general_here.as_ref().map_or(MAX_VECTOR_BYTES, |variant| self.vector_bytes_of(variant) / 2);
        variants.extend(general_here.map(|variant| self.for_builds_up_to(MAX_VECTOR_BYTES, variant)));
        if may_refuse && general.is_some() && uncovered_bytes >= MIN_VECTOR_BYTES {
            let (anywhere, _) = self.tuning().narrower_variant(&Settings::default(), MIN_VECTOR_BYTES)?;
            variants.push(self.for_builds_up_to(uncovered_bytes, anywhere));
        }
        Ok(variants)
    }

    /// The narrowest vector registers that hold all of a variant's vectors.
    fn vector_bytes_of(&self, variant: &Variant) -> usize {
        (variant.program.widest_vector() * self.instance().dtype.bytes())
            .clamp(MIN_VECTOR_BYTES, self.target().capabilities().vector_bytes)
    }

    /// Limits a variant to the builds whose registers hold its vectors, and have at most `max_bytes`.
    fn for_builds_up_to(&self, max_bytes: usize, variant: Variant) -> Variant {
        let widths = self.vector_bytes_of(&variant)..=max_bytes;
        Variant {
            vector_bytes: Some(widths).filter(|widths| *widths != (MIN_VECTOR_BYTES..=MAX_VECTOR_BYTES)),
            ..variant
        }
    }
}

impl Variant {
    fn adapted(self) -> Self {
        Self { is_adapted: true, ..self }
    }
}
