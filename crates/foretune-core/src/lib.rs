//! Search spaces, and the vocabulary that the other Foretune crates share. Nothing here does I/O.

mod check;
mod device;
mod digest;
mod element;
mod expression;
mod features;
mod job;
mod machine_fault;
mod records;
mod selection;
mod signature;
mod space;
pub mod stats;
mod surrogate;
mod task;
mod trial;
mod value;

pub use check::{Check, ExactCheck, Expectation, Reference, WindowedMode};
pub use device::{AdapterAddress, AdapterClass, DeviceInfo, Gpu, GpuLanguage, Hardware, Isa, Processor};
pub use digest::{digest, seed_of};
pub use element::Element;
pub use expression::{Binding, Constant, Constants, Expression, ExpressionError};
pub use features::{Features, Featurizer};
pub use job::{
    Access, BlasCall, BlasRoutine, Body, CFunction, Content, Control, GpuArgument, GpuProgram, Job, Launch, Operand,
    Passing, Prepare, Problem, Recipe, SparseCall, Stages,
};
pub use machine_fault::MachineFault;
pub use records::Records;
pub use selection::Selection;
pub use signature::{DeclaredArgument, Signature};
pub use space::{Config, Constraint, Count, MOST_VALUES, Move, Parameter, Rule, Space, SpaceError};
pub use surrogate::{Score, Surrogate};
pub use task::{CacheMode, DType, Images, InputInfo, Task};
pub use trial::{
    DEFAULT_MOST_INTERFERENCE, Failure, FailureKind, Outcome, Precedence, Timer, Timing, Trial, Verification,
};
pub use value::{Real, Settings, Value, nearest_name};

/// The generator behind every seeded choice. Unlike `StdRng`, its stream is the same in every version of `rand`.
pub type SeededRng = rand::rngs::Xoshiro256PlusPlus;
