//! The analysis of a compiled candidate, on the operands that a trial of it would have.

use std::collections::BTreeMap;

use foretune_analysis::{Analysis, Architecture, Argument, Buffer, Launch, NoEstimate, Resources, analyse};
use foretune_core::{Element, Failure, FailureKind, GpuArgument, GpuProgram, Passing, digest};

use crate::Analysed;
use crate::protocol::{AnalysisSetup, CompiledJob, Runnable};
use crate::runtime::cuda::Compiled;
use crate::runtime::failure::wrong_device;
use crate::runtime::{Operands, Packed};

/// The state that an analysing worker keeps between candidates.
pub(super) struct AnalysisSession {
    operands: Operands,
    operand_bytes: BTreeMap<String, u64>,
    architecture: Architecture,
}

impl AnalysisSession {
    pub fn open(setup: AnalysisSetup, blobs: Vec<Vec<u8>>) -> Result<Self, Failure> {
        let architecture = Architecture::of_target(&setup.target).ok_or_else(wrong_device)?;
        let (operands, _) = Operands::new(&setup.allocated, blobs)?;
        Ok(Self { operands, operand_bytes: setup.operand_bytes, architecture })
    }

    pub fn analyse(&self, candidate: &CompiledJob) -> Result<Analysed, Failure> {
        let Runnable::Launches { program, module: Some(module) } = &candidate.body else { return Err(wrong_device()) };
        let packed = match &candidate.prepare {
            Some((symbol, options)) => match Packed::prepare(symbol, options, &self.operands.bindings) {
                Ok((packed, _)) => packed,
                Err(failure) if failure.is_disturbance() => return Err(failure),
                Err(refusal) => return Ok(Analysed::Failed(refusal)),
            },
            None => Packed::default(),
        };
        let compiled = Compiled::read(module)?;
        Ok(match self.analyse_launches(program, &compiled, &packed)? {
            Ok(launches) => {
                let code = program
                    .launches
                    .iter()
                    .filter_map(|launch| compiled.machine_code(compiled.symbol_of(&launch.entry)));
                let code_hash = digest(code.chain([format!("{launches:?}").as_bytes()]));
                Analysed::Counted { launches, code_hash }
            }
            Err(cause) => Analysed::NoEstimate(cause.to_string()),
        })
    }

    fn analyse_launches(
        &self,
        program: &GpuProgram,
        compiled: &Compiled,
        packed: &Packed,
    ) -> Result<Result<Vec<Analysis>, NoEstimate>, Failure> {
        let scalars = self.operands.scalars(packed);
        let mut arguments = Vec::new();
        let mut constants = Vec::new();
        for GpuArgument { name, passing } in &program.arguments {
            match passing {
                Passing::Scalar => arguments.push(Argument::Scalar(scalars.get(name)? as u64)),
                Passing::Value => arguments.push(Argument::Scalar(Element::bits(self.operands.input(name)?))),
                Passing::Read | Passing::ReadWrite => arguments.push(Argument::Pointer(self.buffer(name, packed))),
                Passing::Constant => constants.push(self.buffer(name, packed)),
            }
        }
        let ptx = compiled.ptx().map_err(|cause| FailureKind::RuntimeError.because(cause.to_string()))?;
        let analyses = scalars.launches(program)?.into_iter().map(|(launch, grid)| {
            let entry = compiled.symbol_of(&launch.entry);
            let resources =
                Resources::from_log(&compiled.log, entry).ok_or_else(|| NoEstimate::NoResources(entry.to_owned()))?;
            let launch = Launch {
                entry,
                grid,
                block: launch.block_extents(),
                dynamic_shared_bytes: launch.shared_bytes.unwrap_or(0),
                arguments: &arguments,
                constants: &constants,
            };
            let code_bytes = compiled.machine_code(entry).map(|code| code.len() as u32);
            analyse(&ptx, &launch, Resources { code_bytes, ..resources }, &self.architecture)
        });
        Ok(analyses.collect())
    }

    /// An array that the packer made, or else an operand. One that was not allocated has no contents.
    fn buffer<'a>(&'a self, name: &'a str, packed: &'a Packed) -> Buffer<'a> {
        let contents = packed.bytes(name).or_else(|| self.operands.input(name).ok());
        let bytes = contents
            .map_or_else(|| self.operand_bytes.get(name).copied().unwrap_or(0), |contents| contents.len() as u64);
        Buffer { name, bytes, contents: contents.unwrap_or_default() }
    }
}
