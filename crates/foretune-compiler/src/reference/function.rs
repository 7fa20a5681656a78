//! Wraps plain loops in a C function that a worker can call.

use foretune_core::{CFunction, digest};

use crate::compute::{Tensor, TensorKind};
use crate::format::{input_arguments, read_argument};
use crate::instance::{ENTRIES, Instance};
use crate::target::names::argument_name;
use crate::target::support::real;

/// The scalar that tells a control how many iterations of its outermost loop to run.
pub(crate) const CONTROL_ROWS: &str = "control_rows";
/// A scalar that is larger than any extent. Passed in place of [`CONTROL_ROWS`], it makes the loops run in full.
pub(crate) const ALL_ROWS: &str = "all_rows";

/// Wraps the body of a control, which takes [`CONTROL_ROWS`] and the results after the dense inputs.
pub(super) fn control_function(instance: &Instance, prelude: &str, body: &str) -> CFunction {
    let kernel = &instance.kernel;
    let mut named = Vec::from_iter(kernel.tensors_of(TensorKind::Dense).map(|tensor| read_only(instance, tensor)));
    named.push(("int64_t ".to_owned(), CONTROL_ROWS.to_owned()));
    named.extend(kernel.results().map(|tensor| (format!("{} *", real(instance.dtype)), argument_name(tensor))));
    function(instance, &named, &[], prelude, body)
}

/// Wraps the body of a reference, which takes the two arrays that [`foretune_core::Check`] describes after the inputs.
pub(super) fn reference_function(instance: &Instance, prelude: &str, body: &str) -> CFunction {
    let inputs = Vec::from_iter(instance.kernel.inputs().map(|tensor| read_only(instance, tensor)));
    function(instance, &inputs, &["double *expected", "double *magnitude"], prelude, body)
}

fn read_only(instance: &Instance, tensor: &Tensor) -> (String, String) {
    (format!("const {} *", real(instance.dtype)), argument_name(tensor))
}

/// The function takes the sparse operand and the `named` arguments, which a worker looks up by name,
/// and then the `trailing` ones, which a worker appends. A named argument is a pair of a C type and a name.
fn function(
    instance: &Instance,
    named: &[(String, String)],
    trailing: &[&str],
    prelude: &str,
    body: &str,
) -> CFunction {
    let mut arguments = input_arguments(instance);
    arguments.extend(match instance.sparse_extent_symbols().len() {
        0 => None,
        2 => Some(("int64_t ".to_owned(), ENTRIES.to_owned())),
        _ => Some(("const int32_t *".to_owned(), "row_ptr".to_owned())),
    });
    arguments.extend_from_slice(named);

    let declare = |(c_type, name): &(String, String)| {
        format!("{c_type}{}{name}", if c_type.ends_with('*') { "restrict " } else { "" })
    };
    let declarations = Vec::from_iter(arguments.iter().map(declare).chain(trailing.iter().map(ToString::to_string)));
    let values = declarations.iter().enumerate().map(|(position, declaration)| read_argument(declaration, position));
    let values = Vec::from_iter(values).join(", ");
    let parameters = declarations.join(", ");
    let name = format!("ft_plain_{}", digest([body, &parameters]));
    let source = format!(
        "static __attribute__((noinline)) const char *{name}({parameters}) {{\n{body}    return 0;\n}}\n\n\
         const char *{name}_entry(void *const *arguments) {{ return {name}({values}); }}\n"
    );
    CFunction {
        prelude: format!("{prelude}\n#include <stdint.h>\n#include <stdlib.h>\n").into(),
        source,
        entry: format!("{name}_entry"),
        arguments: arguments.into_iter().map(|(_, name)| name).collect(),
        recipe: None,
    }
}
