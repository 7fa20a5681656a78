//! The control of a matrix product on the CPU. Stored times are ratios to the control's, so this text must not change.

use foretune_core::CFunction;

use super::function::control_function;
use super::loops::loop_header;
use super::matrix_product::MatrixProduct;
use super::sum_of_products::Term;
use crate::compute::Access;
use crate::instance::Instance;
use crate::target::names::argument_name;
use crate::target::support::{literal, real};

/// The loop that a user would write first, threaded by rows, over the first `control_rows` of the matrix.
pub(super) fn matrix_control(instance: &Instance, product: &MatrixProduct) -> CFunction {
    let kernel = &product.kernel;
    let element = |access: &Access| {
        let modes = access.subscripts.iter().zip(&access.tensor.sizes);
        let offset = modes.fold("0".to_owned(), |offset, (index, size)| {
            format!("({offset}) * {} + at_{index}", instance.bind(size).in_c())
        });
        format!("{}[{offset}]", argument_name(&access.tensor))
    };
    let multiply = |term: &Term, value: &str| {
        let first = format!("{}{value}", literal(term.coefficient, instance.dtype));
        term.factors.iter().fold(first, |text, factor| format!("{text} * {}", element(factor)))
    };
    let output_loops = |is_chosen: &dyn Fn(&String) -> bool| -> String {
        let modes = kernel.indices.iter().zip(&kernel.output.sizes).filter(|(index, _)| is_chosen(index));
        modes.map(|(index, size)| loop_header(index, "0", &instance.bind(size).in_c())).collect()
    };

    let out = element(&Access::at(&kernel.output, &kernel.indices));
    let start =
        kernel.terms[1..].iter().fold("0".to_owned(), |sum, addend| format!("{sum} + {}", multiply(addend, "")));
    let sparse = multiply(&kernel.terms[0], " * values[entry]");
    let [row, column] = &product.matrix_indices;
    let rows = loop_header(row, "0", "control_rows");
    let entries = format!(
        "for (int64_t entry = row_ptr[at_{row}]; entry < row_ptr[at_{row} + 1]; entry++) {{ \
         int64_t at_{column} = col_idx[entry];"
    );
    let columns = output_loops(&|index| !product.matrix_indices.contains(index));

    let mut options = "\"no-loop-unroll-and-jam\"".to_owned();
    let body = if product.is_transposed() {
        // Rows scatter into the same outputs, so the plain loop has one thread.
        let outputs = output_loops(&|_| true);
        format!("    {outputs}{out} = {start};\n    {rows}{entries} {columns}{out} += {sparse}; }}\n")
    } else if product.dense_columns == 1 {
        // The compiler's own gathers are slower than scalar loads.
        options += ", \"no-tree-vectorize\"";
        let row = format!("{} sum = {start}; {entries} sum += {sparse}; }} {out} = sum;", real(instance.dtype));
        format!("#pragma omp parallel for schedule(static)\n    {rows}{columns}{{ {row} }}\n")
    } else {
        let row = format!("{columns}{out} = {start}; {entries} {columns}{out} += {sparse}; }}");
        format!("#pragma omp parallel for schedule(static)\n    {rows}{{ {row} }}\n")
    };
    let pragma = format!("#ifndef __clang__\n#pragma GCC optimize({options})\n#endif\n");
    control_function(instance, &pragma, &body)
}
