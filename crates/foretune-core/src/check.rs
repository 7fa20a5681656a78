//! What a candidate's results are compared with, and how closely they must agree.

use serde::{Deserialize, Serialize};

use crate::{CFunction, Stages};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// The one output is right if it lies within `tolerance` times its magnitude of the expected value.
    ///
    /// After its named arguments the reference gets two zeroed arrays to fill: `double` values and summed magnitudes.
    Bounded { reference: CFunction, tolerance: f64, exact: Option<Box<ExactCheck>> },
    /// For a user's kernel: an expectation for each output, in order. Inputs and fences are checked on every device.
    ///
    /// `random_inputs` names the arguments that were drawn at random, and so have no structure for a kernel to rely on.
    Alike { reference: Reference, outputs: Vec<Expectation>, random_inputs: Vec<String> },
}

/// The check of a sum so long that the tolerance would hide one term. The operands are whole numbers, on which every
/// order of summing gives exactly the same result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExactCheck {
    /// The reference of [`Stages::unscaled`], where the expression has coefficients other than 1 and -1.
    pub unscaled_reference: Option<CFunction>,
    /// An output is exact if the magnitudes of its terms add up to no more than this.
    pub largest_magnitude: f64,
    /// A sum that would outgrow the exact range is checked in so many runs, each with zeros outside one window.
    pub windows: usize,
    /// The modes that those windows divide. It is empty where one run is enough.
    pub windowed: Vec<WindowedMode>,
}

/// One mode of a dense operand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowedMode {
    pub operand: String,
    pub extent: usize,
    /// The elements between two neighbours along the mode.
    pub stride: usize,
}

/// What gives the outputs that no file does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reference {
    /// Every output has a file.
    Files,
    /// It takes the kernel's arguments. C runs on the host, whatever the device.
    ///
    /// Its source may hold the kernel too, and not compile with some values. So the first of these that compiles is used.
    Function(Vec<Stages>),
    Control,
}

/// An element is right within `absolute + relative * |expected|`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    /// The operand that holds the expected values, if a file gave them.
    pub operand: Option<String>,
    pub relative: f64,
    /// By default, `relative` times the lower quartile of the distinct expected magnitudes.
    pub absolute: Option<f64>,
    /// A bound on the sum of the absolute differences, in place of the bounds on each element.
    pub total: Option<f64>,
    /// The user gave no tolerance. The worker then allows for the rounding of sums, and searches them for lost terms.
    pub is_default: bool,
}

impl Check {
    /// It goes up whenever the same code may get another verdict, so that stored verdicts are not reused.
    const VERSION: &str = "2";

    /// A hash of the rules and the code that judge a result.
    pub(crate) fn hash(&self) -> String {
        let reference = match self {
            Self::Bounded { reference, .. } => reference.hash(),
            Self::Alike { reference: Reference::Function(stages), .. } => {
                stages.first().map(Stages::hash).unwrap_or_default()
            }
            Self::Alike { .. } => String::new(),
        };
        crate::digest([Self::VERSION, &reference])
    }
}
