//! What is computed, with nothing yet about how.
//!
//! A [`Kernel`] is statements over an expression [`Tree`]. [`Plans`] turns them into sequences of [`Nest`]s: `chain`
//! factors chains of products, `inline` fuses statements, `build` makes a nest of each reduction, and `row_fusion`
//! finds the nests that can share a loop over rows.

mod bind;
mod build;
mod chain;
mod formula;
pub(crate) mod function;
mod inline;
mod kernel;
mod linearity;
mod nest;
mod plan;
mod read;
mod row_fusion;
mod row_local;
mod text;
mod tree;

pub(crate) use self::formula::{Formula, Operation, Symbols};
pub(crate) use self::function::Function;
pub use self::kernel::Kernel;
pub(crate) use self::kernel::{
    Access, Entries, Expression, Operand, Pattern, Reduction, SizeLine, Statement, Summary, Tensor, TensorKind,
    input_dependent_sizes,
};
pub(crate) use self::nest::{Index, IndexKind, Input, Nest, RowReduction, Scalar, VALUE};
pub(crate) use self::plan::{Plan, Plans, Step};
pub(crate) use self::read::{Motion, Read, Subscript};
pub(crate) use self::tree::{MAX_COEFFICIENT, Reducer, Tree};
