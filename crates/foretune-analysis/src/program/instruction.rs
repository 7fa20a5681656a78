//! An instruction whose opcode has been decoded, and whose names have been resolved.

use smallvec::SmallVec;
use strum::{EnumCount, EnumString, VariantArray};

use super::types::{Kind, Type};
use crate::ptx::StateSpace;

/// The index of a virtual register. The [`SpecialRegister`]s come first.
pub(crate) type Register = usize;

/// The read-only registers whose values differ among a launch's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, EnumCount, VariantArray)]
pub(crate) enum SpecialRegister {
    #[strum(serialize = "%tid.x")]
    ThreadX,
    #[strum(serialize = "%tid.y")]
    ThreadY,
    #[strum(serialize = "%tid.z")]
    ThreadZ,
    #[strum(serialize = "%ctaid.x")]
    BlockX,
    #[strum(serialize = "%ctaid.y")]
    BlockY,
    #[strum(serialize = "%ctaid.z")]
    BlockZ,
    #[strum(serialize = "%laneid")]
    Lane,
    #[strum(serialize = "%warpid")]
    Warp,
    #[strum(serialize = "%lanemask_eq")]
    OwnLaneMask,
    #[strum(serialize = "%lanemask_lt")]
    LanesBelow,
    #[strum(serialize = "%lanemask_le")]
    LanesUpTo,
    #[strum(serialize = "%lanemask_gt")]
    LanesAbove,
    #[strum(serialize = "%lanemask_ge")]
    LanesFrom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Register(Register),
    Constant(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Guard {
    pub predicate: Register,
    pub runs_if: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction<'a> {
    pub operation: Operation,
    /// The type of the sources, or of the elements in memory.
    pub value_type: Type,
    pub guard: Option<Guard>,
    pub destinations: SmallVec<[Register; 2]>,
    /// A memory instruction's first source is its address.
    pub sources: SmallVec<[Source; 3]>,
    /// The opcode as it is written. It is empty if the instruction only helps to interpret another, and costs nothing.
    pub opcode: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    /// A copy. With several sources it packs them, and with several destinations it unpacks.
    Move,
    Arithmetic(Arithmetic),
    Convert {
        target: Type,
        rounding: Rounding,
    },
    /// `setp`, with the logical operation that joins a third source to the comparison.
    Compare(Comparison, Option<Arithmetic>),
    Collective(Collective),
    Load(Access),
    Store(Access),
    /// An atomic update. Compare-and-swap and exchange have no arithmetic.
    Atomic(Access, Option<Arithmetic>),
    /// A tensor-core product of this many multiply-adds.
    MatrixProduct(u32),
    /// An instruction whose cost is that of plain arithmetic, and whose result is not interpreted.
    Opaque,
    /// A jump to the instruction of this index.
    Branch(usize),
    Barrier,
    /// A wait for all the thread's memory accesses.
    Fence,
    Exit,
    /// Reaching this instruction ends the analysis.
    Unsupported,
}

/// The operations that each thread computes from its own sources, by their opcodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    #[strum(serialize = "mul", serialize = "mul24")]
    Mul,
    #[strum(serialize = "mad", serialize = "mad24", serialize = "fma")]
    Mad,
    /// `mul` and `mad` with the modifiers `.hi` and `.wide`. The third source is optional.
    #[strum(disabled)]
    MulHigh,
    #[strum(disabled)]
    MulWide,
    Div,
    Rem,
    Abs,
    Neg,
    Min,
    Max,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    /// `shf.l` and `shf.r`.
    #[strum(disabled)]
    FunnelLeft,
    #[strum(disabled)]
    FunnelRight,
    Selp,
    Lop3,
    Prmt,
    Bfe,
    Bfi,
    Popc,
    Clz,
    Bfind,
    Brev,
    Copysign,
    Rcp,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Lg2,
    Ex2,
    Tanh,
}

/// How a conversion rounds to an integral value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
pub(crate) enum Rounding {
    #[strum(disabled)]
    None,
    #[strum(serialize = "rni")]
    Nearest,
    #[strum(serialize = "rzi")]
    TowardZero,
    #[strum(serialize = "rmi")]
    Down,
    #[strum(serialize = "rpi")]
    Up,
}

/// A comparison, as its result for each way in which two values can be ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Comparison {
    pub if_less: bool,
    pub if_equal: bool,
    pub if_greater: bool,
    pub if_unordered: bool,
}

/// The operations that read the values of a warp's other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Collective {
    #[strum(serialize = "shfl.up")]
    ShuffleUp,
    #[strum(serialize = "shfl.down")]
    ShuffleDown,
    #[strum(serialize = "shfl.bfly")]
    ShuffleButterfly,
    #[strum(serialize = "shfl.idx")]
    ShuffleIndexed,
    #[strum(serialize = "vote.all")]
    All,
    #[strum(serialize = "vote.any")]
    Any,
    #[strum(serialize = "vote.uni")]
    Uniform,
    #[strum(serialize = "vote.ballot")]
    Ballot,
    #[strum(serialize = "match.any")]
    Match,
    #[strum(serialize = "activemask.b32")]
    ActiveMask,
    #[strum(disabled)]
    Reduce(Arithmetic),
}

/// What each thread of a memory instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    /// Without one, the address is generic, and tells the space.
    pub space: Option<StateSpace>,
    pub offset: i64,
    pub bytes: u64,
    pub mode: AccessMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessMode {
    Plain,
    /// No store of the kernel changes what is loaded, so the load may move above any.
    ReadOnly,
    Volatile,
    /// A half of `cp.async`, for which the thread does not wait.
    Asynchronous,
    /// A tensor core's fragment. Only this many lanes give addresses, and the values are not interpreted.
    Fragment(u8),
}

impl Source {
    pub fn register(self) -> Option<Register> {
        if let Self::Register(register) = self { Some(register) } else { None }
    }
}

impl Instruction<'_> {
    pub fn access(&self) -> Option<&Access> {
        match &self.operation {
            Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _) => Some(access),
            _ => None,
        }
    }

    pub fn reads_memory(&self) -> bool {
        matches!(self.operation, Operation::Load(_) | Operation::Atomic(..))
    }

    pub fn writes_memory(&self) -> bool {
        matches!(self.operation, Operation::Store(_) | Operation::Atomic(..))
    }

    /// Whether the instruction may access this space. A generic address may be in any.
    pub fn may_access(&self, space: StateSpace) -> bool {
        self.access().is_some_and(|access| access.space.is_none_or(|known| known == space))
    }

    /// The registers that the instruction reads, with its guard's.
    pub fn inputs(&self) -> impl Iterator<Item = Register> {
        self.sources.iter().filter_map(|source| source.register()).chain(self.guard.map(|guard| guard.predicate))
    }

    /// The source at this position. One that is absent reads as zero.
    pub fn source(&self, position: usize) -> Source {
        self.sources.get(position).copied().unwrap_or(Source::Constant(0))
    }

    pub fn has_modifier(&self, modifier: &str) -> bool {
        self.opcode.split('.').any(|part| part == modifier)
    }

    pub fn result_type(&self) -> Type {
        match self.operation {
            Operation::Convert { target, .. } => target,
            Operation::Compare(..) => Type::PREDICATE,
            Operation::Arithmetic(Arithmetic::MulWide) if self.value_type.kind != Kind::Packed => {
                Type { bits: (2 * self.value_type.bits).min(64), ..self.value_type }
            }
            _ => self.value_type,
        }
    }
}
