//! A kernel with its arguments and its reference: the job of each configuration.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foretune_core::{Check, Config, Control, Job, Passing, Problem, Reference, SeededRng, Space, Verification, digest};
use rand::SeedableRng;

use crate::KernelError;
use crate::arguments::Arguments;
use crate::draft::{Draft, ReferenceFunction};
use crate::function::Function;
use crate::source::{Language, Source};

/// Configurations to compile the reference with, should the default's values fail.
const REFERENCE_SPARES: usize = 8;

/// A kernel that can be run.
pub struct Program {
    /// A hash of the source, its further sources, its flags and the headers that the default includes.
    pub id: String,
    /// A hash of the arguments, of how the outputs are judged, and of the default, which is the control.
    pub input_id: String,
    pub problem: Arc<Problem>,
    pub verification: Verification,
    pub(crate) function: Function,
    pub(crate) arguments: Arguments,
    headers: Vec<(PathBuf, String)>,
}

impl Program {
    pub(crate) fn new(draft: &Draft, space: &Space, default: &Config) -> Result<Self, KernelError> {
        let (language, path) = (draft.language()?, draft.source.clone().unwrap_or_default());
        let entry = draft.entry.as_ref().ok_or_else(|| draft.error("it names no `entry`, the function to run"))?;
        let function = Function::new(
            Source::read(&path, language, draft, space)?,
            entry,
            draft.launch.as_ref(),
            draft,
            space,
            default,
        )?;
        let arguments = Arguments::new(draft, space)?;
        ensure_passable(&arguments, language, draft)?;

        let listed =
            |source: &Source| Vec::from_iter(source.headers.iter().map(|own| (own.path.clone(), own.text.clone())));
        let mut headers = listed(&function.source);
        let has_files = arguments.expectations.iter().all(|output| output.operand.is_some());
        let reference = match &draft.reference {
            Some(ReferenceFunction { entry, source, launch }) => {
                let own = source
                    .as_ref()
                    .map_or(Ok(language), |source| Language::of(None, source))
                    .map_err(|why| draft.error(why))?;
                if ![language, Language::C].contains(&own) {
                    return Err(draft.error("the reference must be in C, or in the kernel's own language"));
                }
                let source = Source::read(source.as_ref().unwrap_or(&path), own, draft, space)?;
                headers.extend(listed(&source));
                let function =
                    Function::new(source, entry, launch.as_ref().or(draft.launch.as_ref()), draft, space, default)?;
                let mut rng = SeededRng::seed_from_u64(0);
                let configs =
                    [default.clone()].into_iter().chain((0..REFERENCE_SPARES).filter_map(|_| space.scatter(&mut rng)));
                Reference::Function(configs.map(|config| function.stages(&arguments, space, &config)).collect())
            }
            None if has_files => Reference::Files,
            None => Reference::Control,
        };
        let verification =
            if reference == Reference::Control { Verification::Default } else { Verification::Independent };
        let Arguments { operands, expectations, passed, .. } = &arguments;
        let described = serde_json::json!([operands, expectations, passed, space.settings(default).key()]);
        let problem = Problem {
            operands: operands.clone(),
            scalars: Default::default(),
            check: Check::Alike { reference, outputs: expectations.clone(), random_inputs: arguments.random_names() },
            control: Control { stages: function.stages(&arguments, space, default), share: 1.0 },
            is_misaligned: false,
        };
        let recipe = function.source.recipe_for(&space.settings(default));
        let id = digest([&function.source.text, entry, &recipe.hash()]);
        Ok(Self {
            id,
            input_id: digest([described.to_string()]),
            problem: problem.into(),
            verification,
            function,
            arguments,
            headers,
        })
    }

    pub fn language(&self) -> Language {
        self.function.source.language
    }

    pub fn source(&self) -> &Path {
        &self.function.source.path
    }

    /// The headers and further sources that some configuration or the reference reads, by their absolute paths.
    pub fn headers(&self) -> &[(PathBuf, String)] {
        &self.headers
    }

    /// The bytes of the problem's blob operands, in their order. The first call makes them.
    pub fn blobs(&self) -> Vec<&[u8]> {
        self.arguments.blobs()
    }

    pub fn job(&self, space: &Space, config: &Config) -> Result<Job, KernelError> {
        self.function.source.ensure_unchanged()?;
        Ok(Job { problem: self.problem.clone(), stages: self.function.stages(&self.arguments, space, config) })
    }
}

fn ensure_passable(arguments: &Arguments, language: Language, draft: &Draft) -> Result<(), KernelError> {
    let constant = arguments.passed.iter().find(|own| own.passing == Passing::Constant && language != Language::Cuda);
    let ragged = arguments.operands.iter().find(|own| own.bytes() % 4 != 0 && language == Language::Wgsl);
    match (constant.map(|own| &own.name), ragged.map(|own| &own.name)) {
        (Some(name), _) => Err(draft.blame(name, format!("`{name}` is in constant memory, which only CUDA has"))),
        (_, Some(name)) => Err(draft.blame(name, format!("in WGSL, `{name}` must take a multiple of 4 bytes"))),
        (None, None) => Ok(()),
    }
}
