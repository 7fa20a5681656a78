//! The machine instructions that ptxas makes of one PTX instruction, taken by itself.
//!
//! The sequences follow what ptxas 12 and 13 emit on their fast paths. The latencies are those that Jia et al. measured
//! on Volta and Turing, which later architectures stay close to.

use crate::Counter::{self, Alu, Control, Fp16, Fp32, Fp64, IntegerAdd, IntegerMultiply, LoadStore, Special, Tensor};
use crate::program::{Arithmetic, Collective, Instruction, Kind, Operation, Rounding, Type};
use crate::ptx::StateSpace;
use crate::timing::Architecture;

const ARITHMETIC_LATENCY: f64 = 4.5;
const SPECIAL_LATENCY: f64 = 20.0;
const SHARED_LATENCY: f64 = 25.0;
const L1_LATENCY: f64 = 33.0;
const TENSOR_LATENCY: f64 = 33.0;

/// The number of machine instructions on each pipe, and the cycles until their result can be used.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub instructions: &'static [(Counter, f64)],
    pub latency: f64,
}

impl Cost {
    pub const FREE: Self = Self { instructions: &[], latency: 0.0 };
    pub const ADD: Self = Self::simple(&[(IntegerAdd, 1.0)]);
    pub const MULTIPLY: Self = Self::simple(&[(IntegerMultiply, 1.0)]);
    pub const PREDICATED_ADD: Self = Self::simple(&[(IntegerAdd, 2.0)]);
    const ALU: Self = Self::simple(&[(Alu, 1.0)]);
    const CONTROL: Self = Self::simple(&[(Control, 1.0)]);
    const SPECIAL: Self = Self { instructions: &[(Special, 1.0)], latency: SPECIAL_LATENCY };

    const fn simple(instructions: &'static [(Counter, f64)]) -> Self {
        Self { instructions, latency: ARITHMETIC_LATENCY }
    }

    /// A sequence in which this many simple instructions follow a special one.
    const fn refined(instructions: &'static [(Counter, f64)], chain: u8) -> Self {
        Self { instructions, latency: SPECIAL_LATENCY + chain as f64 * ARITHMETIC_LATENCY }
    }

    pub fn total(&self) -> f64 {
        self.instructions.iter().map(|(_, count)| count).sum()
    }

    pub fn of(instruction: &Instruction<'_>, architecture: &Architecture) -> Self {
        let value_type = instruction.value_type;
        let memory = |latency| Self { instructions: &[(LoadStore, 1.0)], latency };
        match instruction.operation {
            _ if instruction.opcode.is_empty() => Self::FREE,
            Operation::Move => Self::ADD,
            Operation::Arithmetic(arithmetic) if value_type.is_float() || value_type.kind == Kind::Packed => {
                float_arithmetic(arithmetic, instruction)
            }
            Operation::Arithmetic(arithmetic) => integer_arithmetic(arithmetic, instruction),
            Operation::Convert { target, rounding } => conversion(value_type, target, rounding, architecture),
            Operation::Compare(..) if value_type.bits < 64 => Self::ALU,
            Operation::Compare(..) if value_type.is_float() => Self::simple(&[(Fp64, 1.0)]),
            Operation::Compare(..) => Self::simple(&[(Alu, 2.0)]),
            Operation::Collective(Collective::All | Collective::Any | Collective::Uniform | Collective::Ballot)
            | Operation::Collective(Collective::ActiveMask)
            | Operation::Opaque => Self::ALU,
            Operation::Collective(_) => memory(SHARED_LATENCY),
            Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _) => match access.space {
                Some(StateSpace::Const) => Self { latency: SHARED_LATENCY, ..Self::CONTROL },
                Some(StateSpace::Shared) => memory(SHARED_LATENCY),
                _ => memory(L1_LATENCY),
            },
            Operation::MatrixProduct(_) => Self { instructions: &[(Tensor, 1.0)], latency: TENSOR_LATENCY },
            Operation::Branch(_) if instruction.guard.is_none() => Self::FREE,
            Operation::Branch(_) | Operation::Barrier | Operation::Fence | Operation::Exit => Self::CONTROL,
            Operation::Unsupported => Self::FREE,
        }
    }
}

fn float_arithmetic(arithmetic: Arithmetic, instruction: &Instruction<'_>) -> Cost {
    use Arithmetic::*;
    let is_double = instruction.value_type.is_float() && instruction.value_type.bits == 64;
    let is_single = instruction.value_type.is_float() && instruction.value_type.bits == 32;
    let is_approximate = instruction.has_modifier("approx") || instruction.has_modifier("full");
    match arithmetic {
        // These are modifiers of another instruction's source.
        Abs | Neg => Cost::FREE,
        Div | Rcp | Sqrt | Rsqrt if is_double && instruction.has_modifier("ftz") => Cost::SPECIAL,
        Div | Rcp | Sqrt | Rsqrt if is_double => {
            Cost::refined(&[(Special, 1.0), (Fp64, 8.0), (Alu, 3.0), (Control, 2.0)], 16)
        }
        Div if !is_approximate => Cost::refined(&[(Special, 2.0), (Fp32, 5.0), (Control, 1.0)], 8),
        Rcp | Sqrt if !is_approximate => Cost::refined(&[(Special, 1.0), (Fp32, 4.0), (Alu, 2.0), (Control, 2.0)], 6),
        Div | Sin | Cos => Cost::refined(&[(Special, 1.0), (Fp32, 1.0)], 1),
        Rcp | Sqrt | Rsqrt | Lg2 | Ex2 | Tanh if instruction.has_modifier("ftz") || !is_single => Cost::SPECIAL,
        // A subnormal argument is scaled first, and its result is scaled back.
        Rcp | Sqrt | Rsqrt | Lg2 | Ex2 | Tanh => Cost::refined(&[(Special, 1.0), (Fp32, 2.0), (Alu, 1.0)], 3),
        Min | Max | Selp | Copysign if is_double => Cost::simple(&[(Alu, 2.0)]),
        Min | Max | Selp | Copysign => Cost::ALU,
        _ if is_double => Cost { instructions: &[(Fp64, 1.0)], latency: 2.0 * ARITHMETIC_LATENCY },
        _ if is_single => Cost::simple(&[(Fp32, 1.0)]),
        _ => Cost::simple(&[(Fp16, 1.0)]),
    }
}

fn integer_arithmetic(arithmetic: Arithmetic, instruction: &Instruction<'_>) -> Cost {
    use Arithmetic::*;
    let is_wide = instruction.value_type.bits == 64;
    match arithmetic {
        Add | Sub | Neg if is_wide => {
            Cost { instructions: &[(Alu, 1.0), (IntegerAdd, 1.0)], latency: 2.0 * ARITHMETIC_LATENCY }
        }
        Add | Sub | Neg => Cost::ADD,
        Mul | Mad | MulHigh if is_wide => {
            Cost { instructions: &[(IntegerMultiply, 4.0)], latency: 3.0 * ARITHMETIC_LATENCY }
        }
        Mul | Mad | MulHigh | MulWide => Cost::MULTIPLY,
        Div | Rem if is_wide => {
            Cost::refined(&[(Special, 3.0), (IntegerMultiply, 25.0), (Alu, 35.0), (Control, 4.0)], 50)
        }
        Div | Rem => Cost::refined(&[(Special, 3.0), (IntegerMultiply, 4.0), (IntegerAdd, 5.0), (Alu, 6.0)], 20),
        Popc | Clz | Bfind | Brev => Cost::SPECIAL,
        Shl if !is_wide => Cost::ADD,
        _ if is_wide => Cost::simple(&[(Alu, 2.0)]),
        _ => Cost::ALU,
    }
}

fn conversion(source: Type, target: Type, rounding: Rounding, architecture: &Architecture) -> Cost {
    match (source.is_float(), target.is_float()) {
        (false, false) if target.bits > source.bits && source.is_signed() => Cost::ALU,
        (false, false) => Cost::FREE,
        // A double is converted at the rate of double-precision arithmetic, if that is the lower one.
        _ if source.bits == 64 && source.is_float() || target.bits == 64 && target.is_float() => {
            Cost { instructions: &[(Special, 0.5), (Fp64, 0.5)], ..Cost::SPECIAL }
        }
        (true, true) if rounding == Rounding::None => Cost::ALU,
        (false, true) if source.bits <= 32 && architecture.converts_integers_on_alu => Cost::ALU,
        _ => Cost::SPECIAL,
    }
}
