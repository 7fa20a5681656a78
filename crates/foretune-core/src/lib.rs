//! Search spaces, and the types that the other Foretune crates share. Nothing here does I/O.
//!
//! - A [`Space`] has [`Parameter`]s, and constraints that are written as [`Expression`]s. A point in it is a
//!   [`Config`], which users and files know as [`Settings`] by name.
//! - A [`Job`] is all that a worker needs in order to build, verify and time one configuration.
//! - A [`Trial`] records the [`Outcome`] of one configuration on one [`Task`]. [`Records`] holds many trials.
//! - A [`Description`] is what a table says about an input or a device, and the catalogue has a [`GpuSpecification`] of
//!   each well-known GPU.
//! - A [`Featurizer`] describes configurations to a cost model, and a [`Surrogate`] is the search's view of that model.

mod catalogue;
mod description;
mod device;
mod digest;
mod element;
mod expression;
mod features;
mod frame;
mod job;
mod machine_fault;
mod parameter;
mod records;
mod selection;
mod settings;
mod space;
pub mod stats;
mod suggest;
mod surrogate;
mod task;
mod trial;
mod value;

pub use catalogue::{CudaGpu, GpuError, GpuSpecification};
pub use description::{Contradiction, Description};
pub use device::{AdapterAddress, AdapterClass, DeviceInfo, DeviceKind, Gpu, GpuLanguage, Hardware, Isa, Processor};
pub use digest::{digest, seed_of};
pub use element::Element;
pub use expression::{Binding, Constant, Constants, Expression, ExpressionError};
pub use features::{Features, Featurizer};
pub use frame::Frame;
pub use job::{
    AccessMode, BlasCall, BlasRoutine, Body, BuildOptions, CFunction, Check, Content, Control, DeclaredArgument,
    ExactCheck, Expectation, GpuArgument, GpuProgram, Job, Launch, Operand, Passing, Prepare, Problem, Reference,
    Signature, SparseCall, Stages, VendorFormat, WindowedMode,
};
pub use machine_fault::MachineFault;
pub use parameter::{MAX_PARAMETER_VALUES, Parameter};
pub use records::Records;
pub use selection::Selection;
pub use settings::Settings;
pub use space::{Config, Constraint, Count, Move, Rule, Space, SpaceError};
pub use suggest::nearest_name;
pub use surrogate::{Score, Surrogate};
pub use task::{CacheMode, DType, Images, InputInfo, Task};
pub use trial::{
    DEFAULT_MAX_INTERFERENCE, Failure, FailureCause, FailureKind, Outcome, Precedence, StoredFailure, Timer, Timing,
    Trial, Verification,
};
pub use value::{Real, Value};

/// The generator behind every seeded choice. Unlike `StdRng`, its stream is the same in every version of `rand`.
pub type SeededRng = rand::rngs::Xoshiro256PlusPlus;
