//! Search spaces, and the vocabulary that the other Foretune crates share. Nothing here does I/O.

mod constraint;
mod device;
mod digest;
mod features;
mod job;
mod space;
pub mod stats;
mod surrogate;
mod task;
mod trial;
mod value;

pub use constraint::{Condition, ConditionError, evaluate_size};
pub use device::{AdapterAddress, AdapterClass, DeviceInfo, Gpu, GpuLanguage, Hardware, Processor};
pub use digest::digest;
pub use features::{Features, Featurizer};
pub use job::{
    Body, CFunction, Check, Content, Control, Element, GpuArgument, GpuProgram, Job, Launch, Operand, Passing, Prepare,
    Problem, Stages, VendorCall,
};
pub use space::{Config, Constraint, Count, Parameter, Rule, Space, SpaceError};
pub use surrogate::{Score, Surrogate};
pub use task::{CacheMode, DType, InputInfo, Task};
pub use trial::{Failure, FailureKind, Outcome, Records, Timer, Timing, Trial, Verification};
pub use value::{Settings, Value, nearest_name};

/// The generator behind every seeded choice. Unlike `StdRng`, its stream is the same in every version of `rand`.
pub type SeededRng = rand::rngs::Xoshiro256PlusPlus;
