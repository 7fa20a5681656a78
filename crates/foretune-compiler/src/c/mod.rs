//! C source: the printer, the functions that a worker runs, and exports.

mod export;
mod names;
mod plain;
mod print;

use std::sync::Arc;

use foretune_core::{CFunction, DType, digest};

pub use self::export::{Export, ExportLabel};
pub(crate) use self::export::{Variant, export};
pub use self::names::is_c_name;
pub(crate) use self::plain::{control, reference};
use crate::formats::Format;
use crate::ir::{ArgumentKind, Validated};

const OPTIONS: &str = include_str!("../../../../kernels/support/options.h");
const VECTORS: &str = include_str!("../../../../kernels/support/vectors.h");
const GATHER: &str = include_str!("../../../../kernels/support/gather.h");
const MATRIX: &str = include_str!("../../../../kernels/formats/matrix.c");
const PACK: &str = include_str!("../../../../kernels/formats/pack.c");

/// The caller's matrix, as `prepare`, the reference and the control take it.
pub(crate) const CSR_ARGUMENTS: [&str; 5] = ["rows", "cols", "row_ptr", "col_idx", "values"];

fn real(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// A constant of the given type.
fn literal(value: f64, dtype: DType) -> String {
    match dtype {
        DType::F32 => format!("{value:?}f"),
        DType::F64 => format!("{value:?}"),
    }
}

fn opening(dtype: DType) -> String {
    format!("{OPTIONS}\ntypedef {} ft_real;\ntypedef uint{}_t ft_bits;\n", real(dtype), 8 * dtype.bytes())
}

pub(crate) fn kernel_prelude(dtype: DType) -> Arc<str> {
    format!("{}\n{VECTORS}\n{GATHER}", opening(dtype)).into()
}

/// A candidate for a worker. Its name comes from its text, so that any set of candidates can share a file.
pub(crate) fn candidate(program: &Validated, dtype: DType, prelude: Arc<str>) -> CFunction {
    const PLACEHOLDER: &str = "ft@kernel";
    let text = print::function(program, dtype, PLACEHOLDER);
    let name = format!("ft_{}", digest([&text]));
    let passed = program.arguments().enumerate().map(|(position, argument)| match argument.kind {
        ArgumentKind::Scalar => format!("*(const int64_t *)arguments[{position}]"),
        _ => format!("arguments[{position}]"),
    });
    let passed = passed.collect::<Vec<_>>().join(", ");
    let entry = format!("{name}_entry");
    let source = text.replace(PLACEHOLDER, &name)
        + &format!("\nconst char *{entry}(void *const *arguments) {{\n    {name}({passed});\n    return 0;\n}}\n");
    CFunction { prelude, source, entry, arguments: program.arguments().map(|argument| argument.name.clone()).collect() }
}

/// A format's packer for a worker: the same text that an export holds.
pub(crate) fn packer(format: &dyn Format, dtype: DType) -> CFunction {
    let (name, own) = (format.name(), format.packer());
    let source = format!(
        "{own}
const char *ft_{name}_entry(void *const *arguments) {{
    ft_matrix a = {{*(const int64_t *)arguments[0], *(const int64_t *)arguments[1], arguments[2], arguments[3], NULL}};
    return ft_pack(&ft_{name}, arguments[5], a, arguments[4], arguments[6]);
}}
"
    );
    CFunction {
        prelude: format!("{}\n{MATRIX}\n{PACK}", opening(dtype)).into(),
        source,
        entry: format!("ft_{name}_entry"),
        arguments: CSR_ARGUMENTS.map(Into::into).into(),
    }
}
