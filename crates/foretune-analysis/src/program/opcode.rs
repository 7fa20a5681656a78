//! Decodes an opcode and its modifiers, as the PTX manual defines them.

use super::instruction::{Access, AccessMode, Arithmetic, Collective, Comparison, Operation, Rounding};
use super::types::{Kind, Type};
use crate::ptx::StateSpace;

/// These cost as much as other arithmetic, and seldom decide an address.
const OPAQUE_OPCODES: [&str; 24] = [
    "addc",
    "subc",
    "madc",
    "sad",
    "dp4a",
    "dp2a",
    "cnot",
    "set",
    "slct",
    "testp",
    "fns",
    "szext",
    "bmsk",
    "isspacep",
    "vadd",
    "vsub",
    "vabsdiff",
    "vmin",
    "vmax",
    "vabsdiff2",
    "vabsdiff4",
    "movmatrix",
    "prefetch",
    "createpolicy",
];

/// An opcode such as `ld.global.v2.f32`.
#[derive(Clone, Copy)]
pub(super) struct Opcode<'a>(pub &'a str);

impl<'a> Opcode<'a> {
    pub fn name(self) -> &'a str {
        self.0.split_once('.').map_or(self.0, |(name, _)| name)
    }

    /// The modifiers, each without a qualifier such as `::cta`.
    fn modifiers(self) -> impl Iterator<Item = &'a str> {
        self.0.split('.').skip(1).map(|modifier| modifier.split_once(':').map_or(modifier, |(main, _)| main))
    }

    pub fn has(self, modifier: &str) -> bool {
        self.modifiers().any(|present| present == modifier)
    }

    fn first<T: std::str::FromStr>(self) -> Option<T> {
        self.modifiers().find_map(|modifier| modifier.parse().ok())
    }

    pub fn space(self) -> Option<StateSpace> {
        self.first()
    }

    fn types(self) -> impl Iterator<Item = Type> {
        self.modifiers().filter_map(Type::parse)
    }

    /// The type of the sources. A tensor-core product gives its accumulator's type first and last.
    pub fn value_type(self) -> Type {
        let product_type = matches!(self.name(), "mma" | "wmma").then(|| self.types().min_by_key(|kind| kind.bits));
        product_type.unwrap_or_else(|| self.types().last()).unwrap_or(Type::U32)
    }

    /// The extents of a modifier such as `m16n8k16`.
    pub fn matrix_shape(self) -> Option<[u32; 3]> {
        self.modifiers().find_map(|modifier| {
            let (rows, rest) = modifier.strip_prefix('m')?.split_once('n')?;
            let (columns, depth) = rest.split_once('k')?;
            let extent = |digits: &str| digits.parse::<u8>().ok().filter(|extent| *extent > 0).map(u32::from);
            Some([extent(rows)?, extent(columns)?, extent(depth)?])
        })
    }

    /// The operation of an instruction that needs no knowledge of its operands.
    pub fn operation(self) -> Operation {
        self.known_operation().unwrap_or(Operation::Unsupported)
    }

    fn known_operation(self) -> Option<Operation> {
        Some(match self.name() {
            "mov" => Operation::Move,
            "cvt" if self.has("pack") => Operation::Opaque,
            "cvt" => {
                Operation::Convert { target: self.types().next()?, rounding: self.first().unwrap_or(Rounding::None) }
            }
            "setp" => Operation::Compare(self.comparison()?, self.first()),
            "ld" | "ldu" => Operation::Load(self.access()),
            "st" => Operation::Store(self.access()),
            "ldmatrix" => Operation::Load(self.fragment_access()),
            "stmatrix" => Operation::Store(self.fragment_access()),
            "atom" | "red" if self.has("inc") || self.has("dec") => {
                Operation::Atomic(self.access(), Some(Arithmetic::Add))
            }
            "atom" | "red" => Operation::Atomic(self.access(), self.first()),
            "mma" | "wmma" => Operation::MatrixProduct(self.matrix_shape()?.iter().product()),
            "redux" => Operation::Collective(Collective::Reduce(self.first()?)),
            "shfl" | "vote" | "match" | "activemask" => {
                let mode = self.modifiers().find(|modifier| *modifier != "sync")?;
                Operation::Collective(format!("{}.{mode}", self.name()).parse().ok()?)
            }
            "bar" | "barrier" if self.has("warp") || self.has("arrive") => Operation::Opaque,
            "bar" | "barrier" if !self.has("cluster") => Operation::Barrier,
            "membar" | "fence" => Operation::Fence,
            "exit" => Operation::Exit,
            "shf" => {
                Operation::Arithmetic(if self.has("l") { Arithmetic::FunnelLeft } else { Arithmetic::FunnelRight })
            }
            name if OPAQUE_OPCODES.contains(&name) => Operation::Opaque,
            name => Operation::Arithmetic(match name.parse().ok()? {
                Arithmetic::Mul | Arithmetic::Mad if self.has("hi") => Arithmetic::MulHigh,
                Arithmetic::Mul | Arithmetic::Mad if self.has("wide") => Arithmetic::MulWide,
                arithmetic => arithmetic,
            }),
        })
    }

    fn comparison(self) -> Option<Comparison> {
        let relation = self.modifiers().next()?;
        let ordered_relation = relation.strip_suffix('u').filter(|_| self.value_type().kind != Kind::Unsigned);
        let [if_less, if_equal, if_greater] = match ordered_relation.unwrap_or(relation) {
            "eq" => [false, true, false],
            "ne" => [true, false, true],
            "lt" | "lo" => [true, false, false],
            "le" | "ls" => [true, true, false],
            "gt" | "hi" => [false, false, true],
            "ge" | "hs" => [false, true, true],
            "num" => [true; 3],
            "nan" => [false; 3],
            _ => return None,
        };
        Some(Comparison {
            if_less,
            if_equal,
            if_greater,
            if_unordered: ordered_relation.is_some() || relation == "nan",
        })
    }

    /// The number in a modifier such as `v4`, or else 1.
    fn count(self, prefix: char) -> u8 {
        let count = self.modifiers().find_map(|modifier| modifier.strip_prefix(prefix)?.parse().ok());
        count.filter(|count| [2, 4, 8].contains(count)).unwrap_or(1)
    }

    fn access(self) -> Access {
        let mode = if self.has("nc") || self.name() == "ldu" {
            AccessMode::ReadOnly
        } else if self.has("volatile") {
            AccessMode::Volatile
        } else {
            AccessMode::Plain
        };
        Access { space: self.space(), offset: 0, bytes: self.value_type().bytes() * u64::from(self.count('v')), mode }
    }

    /// Each of the `xN` matrices has eight rows of 16 bytes, and one lane gives the address of each row.
    fn fragment_access(self) -> Access {
        Access { space: self.space(), offset: 0, bytes: 16, mode: AccessMode::Fragment((8 * self.count('x')).min(32)) }
    }
}
