//! The arguments that a user declared for a function, which are checked against those that it takes.

use serde::{Deserialize, Serialize};

use crate::{Element, Passing};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub function: String,
    /// They are in the function's order. A [`Passing::Constant`] one takes no place in it.
    pub arguments: Vec<DeclaredArgument>,
    /// They come from a T1 file. Kernel Tuner makes only `float` arrays from one, and passes every argument that it
    /// lists, so published files give `float` for integer buffers and list more than some kernels take.
    pub is_approximate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredArgument {
    pub name: String,
    pub element: Element,
    pub passing: Passing,
}

impl Signature {
    /// With this macro defined, a C source does not call the function, and defines [`Self::C_VARIABLE`] instead.
    pub const C_MACRO: &str = "FT_SIGNATURE";
    /// This variable is a pointer to the function.
    pub const C_VARIABLE: &str = "ft_signature";
}
