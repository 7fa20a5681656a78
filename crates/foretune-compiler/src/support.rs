//! How generated C begins, and spells reals.

use foretune_core::DType;

const OPTIONS: &str = kernels_file!("support/options.h");
/// Defines `FT_HELPER`, which the packers and the kernels' support code use.
pub(crate) const HELPER: &str = kernels_file!("support/helper.h");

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
    format!(
        "{OPTIONS}\n{HELPER}\n#define FT_REAL_BYTES {bytes}\ntypedef {real} ft_real;\ntypedef uint{}_t ft_bits;\n",
        8 * bytes
    )
}
