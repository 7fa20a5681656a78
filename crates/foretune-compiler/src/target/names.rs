//! Makes a user's identifiers and text safe to put in C source.

use crate::compute::{Summary, Tensor, TensorKind};

/// Keywords of C and C++, macros that compilers and standard headers define, and the parameters of an exported header.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl complex \
    concept const consteval constexpr constinit continue decltype default delete do double else enum errno explicit \
    export extern false float for friend goto i386 if imaginary inline int linux long mutable namespace new noexcept \
    noreturn not not_eq nullptr operator or or_eq plan private protected public register requires restrict return \
    short signed sizeof static stderr stdin stdout stream struct switch template this throw true try typedef typeid typename \
    typeof union unix unsigned using virtual void volatile while workspace xor xor_eq I";

/// This prefix keeps an operand's name from colliding with keywords, macros and the packers' names.
pub(crate) const OPERAND_PREFIX: &str = "op_";

/// Whether the text is a C identifier that can be the prefix of an export's functions.
pub fn is_c_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A tensor's name in generated code.
pub(crate) fn argument_name(tensor: &Tensor) -> String {
    match tensor.kind {
        TensorKind::Sparse | TensorKind::Dense | TensorKind::InOut | TensorKind::Output => {
            format!("{OPERAND_PREFIX}{}", tensor.name)
        }
        TensorKind::Temporary => format!("temp_{}", tensor.name),
        TensorKind::Summary(summary) => summary_name(summary),
    }
}

pub(crate) fn summary_name(summary: Summary) -> String {
    format!("summary_{}", summary.name())
}

/// Whether a word is a keyword of C or C++, or a common macro.
pub fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

/// An operand's name in an exported header. It gets a prefix if an earlier header may have defined it as a macro.
pub(crate) fn parameter_name(name: &str) -> String {
    let may_be_macro = name.contains('_') || (name.len() > 2 && name == name.to_ascii_uppercase());
    if may_be_macro || is_reserved(name) { format!("{OPERAND_PREFIX}{name}") } else { name.to_owned() }
}

/// Escapes text for a C comment, so that it cannot end the comment, nest another, form a trigraph or break the line.
pub fn comment_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c == '\\', " ")
        .replace("*/", "* /")
        .replace("/*", "/ *")
        .replace("??", "? ?")
}
