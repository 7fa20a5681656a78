//! The runs that verify every part of an export.

use foretune_core::{Body, GpuLanguage, Stages};

use super::harness::HarnessOptions;
use super::wgsl::WgslFiles;
use super::{Export, ExportCheck, NamedVariant};
use crate::search_task::SearchTask;
use crate::target::Target;
use crate::variant::Variant;

impl Export {
    /// Returns the checks of variant `number` on the input of `task`, which the variant must fit. The checks of all
    /// the variants together run every kernel, packer and selector in the export.
    pub fn checks(&self, task: &SearchTask, number: usize) -> Vec<ExportCheck> {
        let instance = task.instance();
        let NamedVariant { name, variant } = &self.variants[number];
        let check = |subject: &str, stages| ExportCheck {
            subject: format!("{subject} `{name}`"),
            stages,
            is_misaligned: false,
        };
        let forced = HarnessOptions { variant: Some(number), calls_update: true, misaligns_results: true };
        match task.target() {
            Target::Cpu { .. } => {
                let stages = |options| {
                    Stages::new(Some(self.harness.prepare(instance, options)), Body::C(self.harness.run(instance)))
                };
                let mut checks = vec![check("the variant", stages(forced))];
                // Without a selector, `prepare` always begins with the first variant, so one check of it is enough.
                if number == 0 || self.has_selector {
                    checks.push(ExportCheck {
                        subject: "the variant that `prepare` chooses".into(),
                        stages: stages(HarnessOptions::default()),
                        is_misaligned: false,
                    });
                }
                checks
            }
            Target::Gpu(gpu) if gpu.language == GpuLanguage::Wgsl => {
                let files =
                    WgslFiles { description: self.file("json"), module: self.file("wgsl"), packer: self.file("c") };
                let stages = files.stages(instance, &self.name).expect("the description was just written");
                vec![check("the variant", stages)]
            }
            Target::Gpu(_) => {
                let stages = |variant: &Variant| Stages {
                    prepare: Some(self.harness.prepare(instance, forced)),
                    ..task.job_for_variant(variant).stages
                };
                let mut checks = vec![check("the variant", stages(variant))];
                if let Some(twin) = variant.unaligned_version() {
                    let twin_check = check("the kernel for unaligned arrays of", stages(&twin));
                    checks.push(ExportCheck { is_misaligned: true, ..twin_check });
                }
                checks
            }
        }
    }

    /// Returns the text of the file with this extension, or an empty text if there is none.
    fn file(&self, extension: &str) -> &str {
        self.files.iter().find(|(file_extension, _)| *file_extension == extension).map_or("", |(_, text)| text)
    }
}
