//! A problem's operands in the worker's own memory.

use std::collections::BTreeMap;

use foretune_core::{
    Content, DType, Element, Failure, FailureKind, GpuProgram, Operand, Problem, SeededRng, evaluate_size,
};
use rand::{RngExt, SeedableRng};

use super::buffer::Buffer;
use super::loader::{Bindings, Packed};

pub(crate) struct Operands {
    /// The addresses of all of them, and of the scalars, for C.
    pub(super) bindings: Bindings,
    inputs: BTreeMap<String, Buffer>,
    scalars: BTreeMap<String, i64>,
    pub output: Operand,
}

pub(crate) fn unbound(name: &str) -> Failure {
    FailureKind::RuntimeError.because(format!("nothing provides the argument `{name}`"))
}

impl Operands {
    /// Returns the output's buffer apart, since it is the one that changes.
    pub(super) fn new(problem: &Problem, blobs: Vec<Vec<u8>>) -> Result<(Self, Buffer), Failure> {
        let no_memory = |cause| FailureKind::RuntimeError.because(format!("cannot allocate an operand: {cause}"));
        let (mut inputs, mut output, mut blobs) = (BTreeMap::new(), None, blobs.into_iter());
        for operand in &problem.operands {
            let fill = |bytes: &mut [u8]| match operand.content {
                Content::Random { seed } => randomize(bytes, operand.element, seed),
                _ => bytes.copy_from_slice(&blobs.next().unwrap_or_default()),
            };
            if operand.content == Content::Output {
                output = Some((operand.clone(), Buffer::poisoned(operand.bytes()).map_err(no_memory)?));
            } else {
                inputs.insert(operand.name.clone(), Buffer::read_only(operand.bytes(), fill).map_err(no_memory)?);
            }
        }
        for (name, value) in &problem.scalars {
            let buffer = Buffer::read_only(8, |bytes| bytes.copy_from_slice(&value.to_ne_bytes()));
            inputs.insert(name.clone(), buffer.map_err(no_memory)?);
        }
        let (output, mut buffer) =
            output.ok_or_else(|| FailureKind::RuntimeError.because("the problem has no output"))?;
        let named = inputs.iter_mut().chain([(&output.name, &mut buffer)]);
        let bindings = named.map(|(name, buffer)| (name.clone(), buffer.address())).collect();
        Ok((Self { bindings, inputs, scalars: problem.scalars.clone(), output }, buffer))
    }

    pub fn input(&self, name: &str) -> Result<&[u8], Failure> {
        self.inputs.get(name).map(Buffer::bytes).ok_or_else(|| unbound(name))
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
    pub fn launches<'a>(&self, program: &'a GpuProgram) -> Result<Vec<(&'a foretune_core::Launch, [u32; 2])>, Failure> {
        let size = |text: &String| {
            let size =
                evaluate_size(text, &self.0).map_err(|cause| FailureKind::RuntimeError.because(cause.to_string()))?;
            size.and_then(|size| u32::try_from(size).ok()).ok_or_else(|| {
                FailureKind::RuntimeError.because(format!("`{text}` is not a possible number of blocks"))
            })
        };
        let sized =
            program.launches.iter().map(|launch| Ok((launch, [size(&launch.grid[0])?, size(&launch.grid[1])?])));
        Ok(sized.collect::<Result<Vec<_>, Failure>>()?.into_iter().filter(|(_, grid)| !grid.contains(&0)).collect())
    }
}

fn randomize(bytes: &mut [u8], element: Element, seed: u64) {
    let mut rng = SeededRng::seed_from_u64(seed);
    let mut draw = || {
        let centred = 2.0 * rng.random::<f64>() - 1.0;
        centred + 0.5f64.copysign(centred)
    };
    match element {
        Element::I32 => bytemuck::cast_slice_mut(bytes).fill_with(|| draw().round() as i32),
        Element::Real(DType::F32) => bytemuck::cast_slice_mut(bytes).fill_with(|| draw() as f32),
        Element::Real(DType::F64) => bytemuck::cast_slice_mut(bytes).fill_with(draw),
    }
}
