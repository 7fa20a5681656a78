//! A problem's operands in the worker's host memory.

use std::collections::BTreeMap;

use foretune_core::{
    AccessMode, Check, Constant, Content, Element, Expression, Failure, FailureKind, GpuProgram, Launch, Operand,
    Problem, SeededRng, Value,
};
use rand::{RngExt, SeedableRng};

use super::buffer::{Buffer, POISON};
use super::failure::unbound_argument;
use super::loader::{Bindings, Packed};

pub struct Operands {
    /// The address of every operand and scalar, as C functions are given them.
    pub bindings: Bindings,
    /// The read-only buffers: the inputs, the scalars, and the initial contents of the outputs that have any.
    inputs: BTreeMap<String, Buffer>,
    scalars: BTreeMap<String, i64>,
    pub outputs: Vec<Operand>,
    /// Whether the kernel is hand-written, and so may misuse any operand.
    pub is_handwritten: bool,
    /// The bytes by which device buffers are offset: the size of an element if [`Problem::is_misaligned`], or else
    /// zero.
    pub misalignment: usize,
    /// The byte that the outputs are filled with before the next run.
    pub poison: u8,
}

impl Operands {
    /// Allocates and fills the operands. The outputs' buffers are returned separately, since every run mutates them.
    pub fn new(problem: &Problem, blobs: Vec<Vec<u8>>) -> Result<(Self, Vec<Buffer>), Failure> {
        let allocation_failed =
            |cause| FailureKind::RuntimeError.because(format!("cannot allocate an operand: {cause}"));
        let mut inputs = BTreeMap::new();
        let mut blobs = blobs.into_iter();
        for operand in problem.operands.iter().filter(|operand| operand.content != Content::Poison) {
            let keys = keys_of(operand, &inputs)?;
            let fill = |bytes: &mut [u8]| match *operand.content.unkeyed() {
                Content::Random { seed } => randomize(bytes, operand.element, seed, keys, Content::random_value),
                Content::Integer { seed, largest } => {
                    randomize(bytes, operand.element, seed, keys, |uniform| Content::integer_value(uniform, largest))
                }
                _ => bytes.copy_from_slice(&blobs.next().unwrap_or_default()),
            };
            let buffer = Buffer::read_only(operand.bytes(), fill).map_err(allocation_failed)?;
            inputs.insert(operand.name.clone(), buffer);
        }
        for (name, value) in &problem.scalars {
            let buffer = Buffer::read_only(size_of::<i64>(), |bytes| bytes.copy_from_slice(&value.to_ne_bytes()));
            inputs.insert(name.clone(), buffer.map_err(allocation_failed)?);
        }
        let outputs: Vec<Operand> =
            problem.operands.iter().filter(|operand| operand.access != AccessMode::In).cloned().collect();
        let buffers = outputs.iter().map(|output| Buffer::poisoned(output.bytes()));
        let mut buffers = buffers.collect::<Result<Vec<_>, _>>().map_err(allocation_failed)?;
        // The outputs are bound last, so that an output's name refers to its buffer and not to its initial contents.
        let mut bindings = Bindings::new();
        for (name, buffer) in inputs.iter_mut().chain(outputs.iter().map(|output| &output.name).zip(&mut buffers)) {
            bindings.insert(name.clone(), buffer.address());
        }
        let misalignment = outputs.first().filter(|_| problem.is_misaligned).map_or(0, |output| output.element.bytes());
        let is_handwritten = matches!(problem.check, Check::HandWritten { .. });
        let scalars = problem.scalars.clone();
        Ok((Self { bindings, inputs, scalars, outputs, is_handwritten, misalignment, poison: POISON }, buffers))
    }

    pub fn input_buffers(&self) -> impl Iterator<Item = (&String, &Buffer)> {
        self.inputs.iter()
    }

    /// Returns the position of the named operand in [`Self::outputs`].
    pub fn output_position(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|output| output.name == name)
    }

    /// Poisons each output, and then copies in its initial contents if it has any.
    pub fn reset(&self, buffers: &mut [Buffer]) {
        for (output, buffer) in self.outputs.iter().zip(buffers) {
            buffer.poison(self.poison);
            if let Some(initial) = self.inputs.get(&output.name) {
                buffer.bytes_mut().copy_from_slice(initial.bytes());
            }
        }
    }

    /// Returns the names of the outputs whose initial contents must be restored before every call.
    pub fn in_place(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().filter(|output| output.access == AccessMode::InOut).map(|output| &output.name)
    }

    pub fn input(&self, name: &str) -> Result<&[u8], Failure> {
        self.inputs.get(name).map(Buffer::bytes).ok_or_else(|| unbound_argument(name))
    }

    /// Returns the keys of an operand whose content is [`Content::Keyed`].
    pub fn keys(&self, operand: &Operand) -> Result<Option<&[u32]>, Failure> {
        keys_of(operand, &self.inputs)
    }

    /// Frees the keys, once no operand will be drawn again.
    pub fn release_keys(&mut self, problem: &Problem) {
        for operand in &problem.operands {
            if let Content::Keyed { keys, .. } = &operand.content {
                self.bindings.remove(keys);
                self.inputs.remove(keys);
            }
        }
    }

    pub fn input_mut(&mut self, name: &str) -> Result<&mut Buffer, Failure> {
        self.inputs.get_mut(name).ok_or_else(|| unbound_argument(name))
    }

    /// Returns the problem's scalars together with those that `prepare` returned.
    pub fn scalars(&self, packed: &Packed) -> Scalars {
        Scalars(self.scalars.clone().into_iter().chain(packed.scalars()).collect())
    }
}

/// Integers by name, which are kernel arguments and the variables of launch sizes.
pub struct Scalars(BTreeMap<String, i64>);

impl Scalars {
    pub fn get(&self, name: &str) -> Result<i64, Failure> {
        self.0.get(name).copied().ok_or_else(|| unbound_argument(name))
    }

    /// Evaluates each launch's grid, and returns the launches whose grids are not empty.
    pub fn launches<'a>(&self, program: &'a GpuProgram) -> Result<Vec<(&'a Launch, [u32; 3])>, Failure> {
        let constants = self.0.iter().map(|(name, value)| (name.clone(), Constant::One(Value::Int(*value)))).collect();
        let evaluate = |text: &String| {
            let size = Expression::constant_size(text, &constants)
                .map_err(|cause| FailureKind::RuntimeError.because(cause.to_string()))?;
            u32::try_from(size)
                .map_err(|_| FailureKind::RuntimeError.because(format!("`{text}` is not a possible number of blocks")))
        };
        let with_grids = program.launches.iter().map(|launch| {
            let [x, y, z] = [0, 1, 2].map(|axis| launch.grid.get(axis).map_or(Ok(1), evaluate));
            Ok((launch, [x?, y?, z?]))
        });
        Ok(with_grids
            .collect::<Result<Vec<_>, Failure>>()?
            .into_iter()
            .filter(|(_, grid)| !grid.contains(&0))
            .collect())
    }
}

fn keys_of<'a>(operand: &Operand, inputs: &'a BTreeMap<String, Buffer>) -> Result<Option<&'a [u32]>, Failure> {
    let Content::Keyed { keys: name, .. } = &operand.content else { return Ok(None) };
    let keys = inputs.get(name).and_then(|keys| bytemuck::try_cast_slice(keys.bytes()).ok());
    keys.map(Some).ok_or_else(|| unbound_argument(name))
}

/// Fills an array with random elements. `from_uniform` maps a uniform draw from 0 to 1 to an element's value. Elements
/// with equal `keys` get the same draw.
pub fn randomize(
    bytes: &mut [u8],
    element: Element,
    seed: u64,
    keys: Option<&[u32]>,
    from_uniform: impl Fn(f64) -> f64,
) {
    let mut rng = SeededRng::seed_from_u64(seed);
    let mut keys = keys.unwrap_or_default().iter();
    let mut draw = || from_uniform(keys.next().map_or_else(|| rng.random(), |key| uniform_of_key(*key, seed)));
    match element {
        Element::F32 => bytemuck::cast_slice_mut(bytes).fill_with(|| draw() as f32),
        Element::F64 => bytemuck::cast_slice_mut(bytes).fill_with(draw),
        _ => bytes.chunks_exact_mut(element.bytes()).for_each(|slot| _ = element.write(draw(), slot)),
    }
}

/// Keys are hashes already, so multiplying by an odd constant is enough to spread them over all of a real's bits.
fn uniform_of_key(key: u32, seed: u64) -> f64 {
    let bits = (u64::from(key) ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (bits >> (u64::BITS - f64::MANTISSA_DIGITS)) as f64 / (1u64 << f64::MANTISSA_DIGITS) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keyed_values_are_equal_exactly_where_their_keys_are() {
        let mut values = [0.0f64; 4];
        randomize(bytemuck::cast_slice_mut(&mut values), Element::F64, 3, Some(&[7, 8, 7, 9]), Content::random_value);
        assert!(values[0] == values[2] && values[0] != values[1] && values[1] != values[3]);
        assert!(values.iter().all(|value| (0.5..=1.5).contains(&value.abs())));
    }
}
