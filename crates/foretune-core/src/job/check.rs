//! What a candidate's results are compared with, and how closely they must agree.

use serde::{Deserialize, Serialize};

use super::code::{CFunction, Stages};

/// How a candidate's outputs are verified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// The check of a generated kernel. An output element is correct if its error is at most `tolerance` times its
    /// magnitude, which for a sum of products is the sum of their absolute values. An expected NaN or infinity must be
    /// matched. An infinite magnitude marks an element that cannot be checked, and admits anything.
    ///
    /// The reference reads an [`crate::AccessMode::InOut`] operand's initial content under that operand's name. After
    /// its named arguments it gets two zeroed `double` arrays to fill: the values and the magnitudes. Each holds all the
    /// operands that are written, one after another in the problem's order.
    ///
    /// Without an exact check, the worker gives the [`crate::Content::Random`] operands another distribution if too
    /// few elements can be checked. They may then all be positive.
    Generated { reference: CFunction, tolerance: f64, exact: Option<Box<ExactCheck>> },
    /// The check of a hand-written kernel, with an expectation for each output, in order. On every device, the inputs
    /// and the guard zones around the arrays must also be unchanged.
    ///
    /// `random_inputs` names the arguments that were drawn at random, and so have no structure for a kernel to rely on.
    HandWritten { reference: Reference, outputs: Vec<Expectation>, random_inputs: Vec<String> },
}

/// The check of a sum so long that the tolerance would hide one term. The operands are integers, on which every
/// order of summation gives exactly the same result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExactCheck {
    /// The reference of [`Stages::unscaled`], where the expression has coefficients other than 1 and -1.
    pub unscaled_reference: Option<CFunction>,
    /// An output is exact if the magnitudes of its terms add up to no more than this.
    pub largest_magnitude: f64,
    /// A sum that would outgrow the exact range is checked in this many runs, each with zeros outside one window.
    pub windows: usize,
    /// The modes that those windows divide. It is empty where one run is enough.
    pub windowed: Vec<WindowedMode>,
}

/// One mode of a dense operand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowedMode {
    pub operand: String,
    pub extent: usize,
    /// The distance between neighbours along the mode, in elements.
    pub stride: usize,
}

/// The source of a hand-written kernel's expected outputs, for those that no file gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reference {
    /// Every output has a file.
    Files,
    /// A reference function that takes the kernel's arguments. If it is C, it runs on the host whatever the device.
    ///
    /// Its source may hold the kernel too, and so fail to compile with some parameter values. The first of these
    /// alternatives that compiles is used.
    Function(Vec<Stages>),
    /// The control's outputs are the expected ones.
    Control,
}

/// The tolerance of one output. An element is correct if its error is at most `absolute + relative * |expected|`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    /// The operand that holds the expected values, if a file gave them.
    pub operand: Option<String>,
    pub relative: f64,
    /// It defaults to `relative` times the lower quartile of the distinct expected magnitudes.
    pub absolute: Option<f64>,
    /// A bound on the sum of the absolute differences, in place of the bounds on each element.
    pub total: Option<f64>,
    /// Whether the user gave no tolerance. The worker then allows for the rounding of sums, and tests for missing
    /// terms.
    pub is_default: bool,
}

impl Check {
    /// Increase this whenever the same code may get a different verdict, so that stored verdicts are not reused.
    const VERSION: &str = "2";

    /// A hash of the rules and the code that verify a result.
    pub(crate) fn hash(&self) -> String {
        let reference = match self {
            Self::Generated { reference, .. } => reference.hash(),
            Self::HandWritten { reference: Reference::Function(stages), .. } => {
                stages.first().map(Stages::hash).unwrap_or_default()
            }
            Self::HandWritten { .. } => String::new(),
        };
        crate::digest([Self::VERSION, &reference])
    }
}
