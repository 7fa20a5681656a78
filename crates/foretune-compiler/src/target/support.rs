//! The first lines of every generated C file, and the spelling of floating-point types and constants.

use foretune_core::DType;

/// The compiler options and feature macros, which must precede every `#include`.
const OPTIONS: &str = kernels_file!("support/options.h");
/// The definition of `FT_HELPER`, which the packers and the kernels' support code use.
pub(crate) const HELPER: &str = kernels_file!("support/helper.h");

/// Returns the C name of a floating-point type.
pub(crate) fn real(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// Returns a floating-point constant of the given type, in the syntax that C and WGSL share.
pub(crate) fn literal(value: f64, dtype: DType) -> String {
    // A constant that is finite as a double may overflow a float.
    let rounded = if dtype == DType::F32 { f64::from(value as f32) } else { value };
    match dtype {
        _ if value.is_nan() => "ft_nan()".to_owned(),
        _ if rounded == f64::INFINITY => "ft_infinity()".to_owned(),
        _ if rounded == f64::NEG_INFINITY => "-ft_infinity()".to_owned(),
        _ if rounded == 0.0 && value != 0.0 => literal(rounded, dtype),
        DType::F32 => format!("{value:?}f"),
        DType::F64 => format!("{value:?}"),
    }
}

/// Returns the first lines of a C file. They define `ft_real`, and `ft_bits` as the unsigned integer of its width.
pub(crate) fn opening(dtype: DType) -> String {
    let real = real(dtype);
    let bytes = dtype.bytes();
    let bits = 8 * bytes;
    format!(
        "{OPTIONS}
{HELPER}
#define FT_REAL_BYTES {bytes}
typedef {real} ft_real;
typedef uint{bits}_t ft_bits;
"
    )
}
