//! A problem's operands in the worker's own memory.

use std::collections::BTreeMap;

use foretune_core::{
    Access, Check, Constant, Content, Element, Expression, Failure, FailureKind, GpuProgram, Launch, Operand, Problem,
    SeededRng, Value,
};
use rand::{RngExt, SeedableRng};

use super::buffer::Buffer;
use super::loader::{Bindings, Packed};

pub(crate) struct Operands {
    /// The addresses of all of them, and of the scalars, for C.
    pub(super) bindings: Bindings,
    /// With the first contents of those outputs that have any.
    inputs: BTreeMap<String, Buffer>,
    scalars: BTreeMap<String, i64>,
    pub outputs: Vec<Operand>,
    /// They are for a user's kernel, which may misuse any of them.
    pub are_users: bool,
    /// See [`Problem::is_misaligned`]. It is the size of an element, or zero.
    pub misalignment: usize,
    /// What outputs are filled with before the next run.
    pub poison: u8,
}

pub(super) fn unbound(name: &str) -> Failure {
    FailureKind::RuntimeError.because(format!("nothing provides the argument `{name}`"))
}

impl Operands {
    /// Returns the outputs' buffers apart, since they are the ones that change.
    pub(super) fn new(problem: &Problem, blobs: Vec<Vec<u8>>) -> Result<(Self, Vec<Buffer>), Failure> {
        let no_memory = |cause| FailureKind::RuntimeError.because(format!("cannot allocate an operand: {cause}"));
        let (mut inputs, mut blobs) = (BTreeMap::new(), blobs.into_iter());
        for operand in problem.operands.iter().filter(|operand| operand.content != Content::Poison) {
            let fill = |bytes: &mut [u8]| match operand.content {
                Content::Random { seed } => randomize(bytes, operand.element, seed, Content::random_value),
                Content::Whole { seed, largest } => {
                    randomize(bytes, operand.element, seed, |share| Content::whole_value(share, largest))
                }
                _ => bytes.copy_from_slice(&blobs.next().unwrap_or_default()),
            };
            inputs.insert(operand.name.clone(), Buffer::read_only(operand.bytes(), fill).map_err(no_memory)?);
        }
        for (name, value) in &problem.scalars {
            let buffer = Buffer::read_only(8, |bytes| bytes.copy_from_slice(&value.to_ne_bytes()));
            inputs.insert(name.clone(), buffer.map_err(no_memory)?);
        }
        let outputs: Vec<Operand> =
            problem.operands.iter().filter(|operand| operand.access != Access::In).cloned().collect();
        let buffers = outputs.iter().map(|output| Buffer::poisoned(output.bytes()));
        let mut buffers = buffers.collect::<Result<Vec<_>, _>>().map_err(no_memory)?;
        // An output's buffer comes later, and so takes the name from its first contents.
        let mut bindings = Bindings::new();
        for (name, buffer) in inputs.iter_mut().chain(outputs.iter().map(|output| &output.name).zip(&mut buffers)) {
            bindings.insert(name.clone(), buffer.address());
        }
        let misalignment = outputs.first().filter(|_| problem.is_misaligned).map_or(0, |output| output.element.bytes());
        let are_users = matches!(problem.check, Check::Alike { .. });
        Ok((
            Self {
                bindings,
                inputs,
                scalars: problem.scalars.clone(),
                outputs,
                are_users,
                misalignment,
                poison: super::POISON,
            },
            buffers,
        ))
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = (&String, &Buffer)> {
        self.inputs.iter()
    }

    /// The place of an output among the others.
    pub fn output(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|output| output.name == name)
    }

    /// Poisons each output, and then gives it any first contents.
    pub fn reset(&self, buffers: &mut [Buffer]) {
        for (output, buffer) in self.outputs.iter().zip(buffers) {
            buffer.poison(self.poison);
            if let Some(first) = self.inputs.get(&output.name) {
                buffer.bytes_mut().copy_from_slice(first.bytes());
            }
        }
    }

    /// The outputs that need their first contents back before every call.
    pub fn in_place(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().filter(|output| output.access == Access::InOut).map(|output| &output.name)
    }

    pub fn input(&self, name: &str) -> Result<&[u8], Failure> {
        self.inputs.get(name).map(Buffer::bytes).ok_or_else(|| unbound(name))
    }

    pub(super) fn input_mut(&mut self, name: &str) -> Result<&mut Buffer, Failure> {
        self.inputs.get_mut(name).ok_or_else(|| unbound(name))
    }

    /// The problem's scalars, and those that `prepare` returned.
    pub fn scalars(&self, packed: &Packed) -> Scalars {
        Scalars(self.scalars.clone().into_iter().chain(packed.scalars()).collect())
    }
}

pub(crate) struct Scalars(BTreeMap<String, i64>);

impl Scalars {
    pub fn get(&self, name: &str) -> Result<i64, Failure> {
        self.0.get(name).copied().ok_or_else(|| unbound(name))
    }

    /// The launches that have any blocks, with their grids.
    pub fn launches<'a>(&self, program: &'a GpuProgram) -> Result<Vec<(&'a Launch, [u32; 3])>, Failure> {
        let constants = self.0.iter().map(|(name, value)| (name.clone(), Constant::One(Value::Int(*value)))).collect();
        let size = |text: &String| {
            let size = Expression::constant_size(text, &constants)
                .map_err(|cause| FailureKind::RuntimeError.because(cause.to_string()))?;
            u32::try_from(size)
                .map_err(|_| FailureKind::RuntimeError.because(format!("`{text}` is not a possible number of blocks")))
        };
        let sized = program.launches.iter().map(|launch| {
            let [x, y, z] = [0, 1, 2].map(|axis| launch.grid.get(axis).map_or(Ok(1), size));
            Ok((launch, [x?, y?, z?]))
        });
        Ok(sized.collect::<Result<Vec<_>, Failure>>()?.into_iter().filter(|(_, grid)| !grid.contains(&0)).collect())
    }
}

/// `value` turns a uniform draw from 0 to 1 into an element.
fn randomize(bytes: &mut [u8], element: Element, seed: u64, value: impl Fn(f64) -> f64) {
    let mut rng = SeededRng::seed_from_u64(seed);
    let mut draw = || value(rng.random());
    match element {
        Element::F32 => bytemuck::cast_slice_mut(bytes).fill_with(|| draw() as f32),
        Element::F64 => bytemuck::cast_slice_mut(bytes).fill_with(draw),
        _ => bytes.chunks_exact_mut(element.bytes()).for_each(|one| _ = element.write(draw(), one)),
    }
}
