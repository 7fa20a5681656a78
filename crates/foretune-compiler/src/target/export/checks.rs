//! The runs that verify every part of an export.

use foretune_core::{Body, GpuLanguage, Stages};

use super::harness::HarnessOptions;
use super::wgsl::WgslFiles;
use super::{CheckOperands, Export, ExportCheck, NamedVariant};
use crate::search_task::SearchTask;
use crate::target::Target;
use crate::variant::Variant;

const UNSTRUCTURED_UPDATE: &str = "an update to values with no structure, of the variant";

impl Export {
    /// Returns the checks of variant `number` on the input of `task`, which the variant must fit. The checks of all
    /// the variants together run every kernel, packer and selector in the export.
    pub fn checks(&self, task: &SearchTask, number: usize) -> Vec<ExportCheck> {
        self.checks_of(task, number, self.variants[number].variant.is_adapted)
    }

    /// If the variant `may_refuse` the input, a later one is checked in its place.
    fn checks_of(&self, task: &SearchTask, number: usize, may_refuse: bool) -> Vec<ExportCheck> {
        let instance = task.instance();
        let NamedVariant { name, variant } = &self.variants[number];
        let check = |subject: &str, stages| ExportCheck {
            subject: format!("{subject} `{name}`"),
            stages,
            operands: CheckOperands::Usual,
        };
        let forced = HarnessOptions { variant: Some(number), calls_update: true, misaligns_results: true, may_refuse };
        match task.target() {
            Target::Cpu { .. } => {
                let mut checks = vec![check("the variant", self.host_stages(task, forced))];
                // Without a selector, `prepare` always begins with the first variant, so one check of it is enough.
                if number == 0 || self.has_selector {
                    checks.push(self.check_of_choice(task));
                }
                // Equal values hide a value that is read from the wrong place, and `update` must survive their loss.
                if task.value_structure().is_some() {
                    let stages = self.host_stages(task, HarnessOptions { may_refuse: true, ..forced });
                    let check = check(UNSTRUCTURED_UPDATE, stages);
                    checks.push(ExportCheck { operands: CheckOperands::Unstructured, ..check });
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
                    checks.push(ExportCheck { operands: CheckOperands::Misaligned, ..twin_check });
                }
                if task.value_structure().is_some() {
                    let check = check(UNSTRUCTURED_UPDATE, stages(variant));
                    checks.push(ExportCheck { operands: CheckOperands::Unstructured, ..check });
                }
                checks
            }
        }
    }

    /// Returns the checks of all the variants of a C export, on a part of the input that it was tuned on. Any of them
    /// may refuse that part.
    pub fn checks_on_part(&self, part: &SearchTask) -> Vec<ExportCheck> {
        (0..self.variant_count()).flat_map(|number| self.checks_of(part, number, true)).collect()
    }

    /// Returns the check that completes [`Self::checks_on_part`] on the whole input, which the tuned variant must accept.
    pub fn check_on_whole(&self, task: &SearchTask) -> ExportCheck {
        // Where the layout follows the values, `update` only calls `prepare` again.
        let calls_update = !self.variants[0].variant.packing.depends_on_values();
        let options = HarnessOptions { variant: Some(0), calls_update, ..HarnessOptions::default() };
        ExportCheck {
            subject: format!("the variant `{}`", self.variants[0].name),
            stages: self.host_stages(task, options),
            operands: CheckOperands::Usual,
        }
    }

    /// Returns the check that calls a C export as a user would.
    fn check_of_choice(&self, task: &SearchTask) -> ExportCheck {
        ExportCheck {
            subject: "the variant that `prepare` chooses".into(),
            stages: self.host_stages(task, HarnessOptions::default()),
            operands: CheckOperands::Usual,
        }
    }

    fn host_stages(&self, task: &SearchTask, options: HarnessOptions) -> Stages {
        Stages::new(Some(self.harness.prepare(task.instance(), options)), Body::C(self.harness.run(task.instance())))
    }

    /// Returns the text of the file with this extension, or an empty text if there is none.
    fn file(&self, extension: &str) -> &str {
        self.files.iter().find(|(file_extension, _)| *file_extension == extension).map_or("", |(_, text)| text)
    }
}
