//! The arguments by which C code takes the caller's sparse operand and sizes.

use crate::instance::{ENTRIES, Instance};
use crate::target::support::real;

/// The C type and name of each argument for the sparse operand and the ranged sizes. `prepare`, the reference and the
/// control all begin with these arguments.
pub(crate) fn input_arguments(instance: &Instance) -> Vec<(String, String)> {
    let ranged = instance.ranged.keys().map(|name| ("int64_t ".to_owned(), name.clone()));
    sparse_arguments(instance).into_iter().chain(ranged).collect()
}

/// The C type and name of each argument for the sparse operand: its extents, its index arrays and its values.
pub(crate) fn sparse_arguments(instance: &Instance) -> Vec<(String, String)> {
    let size = |name: &&str| ("int64_t ".to_owned(), (*name).to_owned());
    let index_array = |name: &str| ("const int32_t *".to_owned(), name.to_owned());
    let mut arguments = Vec::from_iter(instance.sparse_extent_symbols().iter().map(size));
    match instance.sparse_extent_symbols().len() {
        0 => return Vec::new(),
        2 => arguments.extend(["row_ptr", "col_idx"].map(index_array)),
        _ => {
            arguments.push(size(&ENTRIES));
            arguments.extend(["coord0", "coord1", "coord2"].map(index_array));
        }
    }
    arguments.push((format!("const {} *", real(instance.dtype)), "values".to_owned()));
    arguments
}

/// Returns a C statement that collects the [`sparse_arguments`] in a struct `a`, and a C condition that validates them.
pub(crate) fn sparse_struct_and_check(instance: &Instance) -> Option<[&'static str; 2]> {
    match instance.sparse_extent_symbols().len() {
        0 => None,
        2 => Some([
            "ft_matrix a = {rows, cols, row_ptr, col_idx, NULL};",
            "ft_is_valid_matrix(rows, cols, row_ptr, col_idx, values)",
        ]),
        _ => Some([
            "ft_tensor a = {3, {extent0, extent1, extent2}, entries, {coord0, coord1, coord2}};",
            "ft_is_valid_tensor(&a, values)",
        ]),
    }
}

/// The C expression by which a worker's entry point reads an argument. A scalar is passed by its address.
pub(crate) fn read_argument(c_type: &str, position: usize) -> String {
    format!("{}arguments[{position}]", if c_type.contains('*') { "" } else { "*(const int64_t *)" })
}

/// The opening of a worker's entry point, which declares the caller's arguments, `options` and `packed`.
pub(crate) fn entry_opening(instance: &Instance, entry: &str) -> String {
    let mut arguments = input_arguments(instance);
    arguments.push(("const int64_t *".to_owned(), "options".to_owned()));
    arguments.push(("ft_packed *".to_owned(), "packed".to_owned()));
    let lines = arguments
        .iter()
        .enumerate()
        .map(|(position, (c_type, name))| format!("    {c_type}{name} = {};\n", read_argument(c_type, position)));
    format!("const char *{entry}(void *const *arguments) {{\n{}", lines.collect::<String>())
}
