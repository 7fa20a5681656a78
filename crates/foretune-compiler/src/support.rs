//! The C that every back end's packer stands on.

use foretune_core::{CFunction, DType};

pub(crate) const OPTIONS: &str = kernels_file!("support/options.h");
/// The caller's matrix, and what a packer returns.
pub(crate) const PACKER_BASE: &str =
    concat!(kernels_file!("formats/matrix.c"), "\n", kernels_file!("formats/packed.c"));

/// The caller's matrix, as `prepare`, the reference and the control take it.
pub(crate) const CSR_ARGUMENTS: [&str; 5] = ["rows", "cols", "row_ptr", "col_idx", "values"];

pub(crate) fn real(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// A constant of the given type.
pub(crate) fn literal(value: f64, dtype: DType) -> String {
    match dtype {
        DType::F32 => format!("{value:?}f"),
        DType::F64 => format!("{value:?}"),
    }
}

/// The first lines of a C file.
pub(crate) fn opening(dtype: DType) -> String {
    let (real, bytes) = (real(dtype), dtype.bytes());
    format!("{OPTIONS}\n#define FT_REAL_BYTES {bytes}\ntypedef {real} ft_real;\ntypedef uint{}_t ft_bits;\n", 8 * bytes)
}

/// A packer for a worker, from the same text that an export holds. `leading` are `ft_pack`'s arguments before the options.
pub(crate) fn packer(dtype: DType, name: &str, shared: &str, own: &str, leading: &str) -> CFunction {
    let source = format!(
        "{own}
const char *ft_{name}_entry(void *const *arguments) {{
    ft_matrix a = {{*(const int64_t *)arguments[0], *(const int64_t *)arguments[1], arguments[2], arguments[3], NULL}};
    return ft_pack({leading}arguments[5], a, arguments[4], arguments[6]);
}}
"
    );
    CFunction {
        prelude: format!("{}\n{PACKER_BASE}\n{shared}", opening(dtype)).into(),
        source,
        entry: format!("ft_{name}_entry"),
        arguments: CSR_ARGUMENTS.map(Into::into).into(),
        recipe: None,
    }
}
