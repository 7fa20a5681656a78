//! The arrays that the printed loops use. Those that the caller does not provide are parts of one allocation.

use foretune_core::DType;

use super::Arithmetic;
use crate::compute::{Formula, Symbols, Tensor, TensorKind};
use crate::instance::{ENTRIES, Instance};
use crate::target::names::argument_name;

pub(super) struct Workspace<'a> {
    instance: &'a Instance,
    symbols: &'a Symbols,
    /// The size of the allocation in the reference, on the input that is tuned for.
    pub bytes: u128,
    /// That size in C, for any input.
    bytes_in_c: String,
    /// The statements before the loops, which declare the arrays and fill those that describe the pattern.
    opening: String,
    /// The statements after the loops.
    closing: String,
    /// The arrays that describe the pattern.
    index_arrays: Vec<String>,
}

/// The name of the array that holds a tensor once it has been assigned.
pub(super) fn array_name(tensor: &Tensor) -> String {
    format!("array_{}", tensor.name)
}

fn length_in_c(shape: &[Formula]) -> String {
    shape.iter().fold("(int64_t)1".to_owned(), |length, extent| format!("{length} * {}", extent.in_c()))
}

impl<'a> Workspace<'a> {
    /// Declares an array for each result and each temporary.
    pub fn new(instance: &'a Instance, symbols: &'a Symbols, arithmetic: Arithmetic) -> Self {
        let mut workspace = Self {
            instance,
            symbols,
            bytes: 0,
            bytes_in_c: "(int64_t)1".to_owned(),
            opening: String::new(),
            closing: String::new(),
            index_arrays: Vec::new(),
        };
        for result in instance.kernel.results() {
            match arithmetic {
                Arithmetic::Plain => {
                    workspace.opening += &format!("ft_array {} = {};\n", array_name(result), argument_name(result));
                }
                Arithmetic::SumOfProducts | Arithmetic::Bounded => workspace.add_expected(result),
            }
        }
        for temporary in instance.kernel.tensors_of(TensorKind::Temporary) {
            workspace.add_array(&array_name(temporary), &instance.shape(temporary));
        }
        workspace
    }

    /// Declares an array of numbers. The extents must be bound.
    pub fn add_array(&mut self, name: &str, shape: &[Formula]) {
        let length = length_in_c(shape);
        self.count(shape, self.wide_bytes() + size_of::<f64>());
        self.bytes_in_c += &format!(" + FT_ARRAY_BYTES({length})");
        self.opening += &format!("ft_array {name} = ft_take_array(&unused, {length});\n");
    }

    /// Declares a result's array in the next parts of `expected` and `magnitude`. Wider values are copied at the end.
    fn add_expected(&mut self, result: &Tensor) {
        let name = array_name(result);
        let shape = self.instance.shape(result);
        let length = length_in_c(&shape);
        match self.instance.dtype {
            DType::F32 => {
                self.opening += &format!("ft_array {name} = {{expected, magnitude}};\nexpected += {length};\n")
            }
            DType::F64 => {
                let values = self.take(&shape, "ft_wide", self.wide_bytes());
                self.opening += &format!("ft_array {name} = {{{values}, magnitude}};\n");
                self.closing +=
                    &format!("for (int64_t n = 0; n < {length}; n++) *expected++ = (double){name}.values[n];\n");
            }
        }
        self.opening += &format!("magnitude += {length};\n");
    }

    fn wide_bytes(&self) -> usize {
        2 * self.instance.dtype.bytes()
    }

    fn count(&mut self, shape: &[Formula], element_bytes: usize) {
        let extents = shape.iter().map(|extent| extent.value(self.symbols).unwrap_or(0) as u128);
        self.bytes = self.bytes.saturating_add(extents.fold(element_bytes as u128, u128::saturating_mul));
    }

    /// Returns the C expression that takes a plain array from the allocation.
    fn take(&mut self, shape: &[Formula], c_type: &str, element_bytes: usize) -> String {
        let length = length_in_c(shape);
        self.count(shape, element_bytes);
        self.bytes_in_c += &format!(" + ft_padded({length}, sizeof({c_type}))");
        format!("ft_take(&unused, {length}, sizeof({c_type}))")
    }

    /// Declares an array that describes the pattern, unless it exists. `fill` is the call that fills it.
    fn index_array(&mut self, name: String, length: String, fill: &str) -> String {
        if !self.index_arrays.contains(&name) {
            let length = Formula::Symbol(length);
            let array = self.take(&[length], "int32_t", size_of::<i32>());
            self.opening += &format!("int32_t *{name} = {array};\n{fill};\n");
            self.index_arrays.push(name.clone());
        }
        name
    }

    /// The array with each entry's coordinate in a mode.
    pub fn coordinates(&mut self, mode: usize) -> String {
        match (self.instance.sparse_extent_symbols().len(), mode) {
            (2, 0) => {
                self.index_array("row_idx".to_owned(), ENTRIES.to_owned(), "ft_find_rows(row_idx, rows, row_ptr)")
            }
            (2, _) => "col_idx".to_owned(),
            _ => format!("coord{mode}"),
        }
    }

    /// The array with the number of entries before each coordinate of a mode, and then the number of all entries.
    pub fn slice_starts(&mut self, mode: usize) -> String {
        if mode == 0 {
            return "row_ptr".to_owned();
        }
        let extent = self.instance.sparse_extent_symbols()[mode];
        let fill = format!("ft_count_slices(starts{mode}, {extent}, {ENTRIES}, {})", self.coordinates(mode));
        self.index_array(format!("starts{mode}"), format!("({extent} + 1)"), &fill)
    }

    /// The array that lists the entries in the order of a mode other than the first.
    pub fn entry_order(&mut self, mode: usize) -> String {
        let extent = self.instance.sparse_extent_symbols()[mode];
        let starts = self.slice_starts(mode);
        let fill = format!("ft_sort_entries(order{mode}, {starts}, {extent}, {ENTRIES}, {})", self.coordinates(mode));
        self.index_array(format!("order{mode}"), ENTRIES.to_owned(), &fill)
    }

    /// The body of a function that has these loops.
    pub fn around(&self, loops: &str) -> String {
        let Self { bytes_in_c, opening, closing, .. } = self;
        format!(
            "char *workspace = ft_acquire({bytes_in_c});
if (!workspace) return \"out of memory\";
__attribute__((unused)) char *unused = workspace;
{opening}{loops}{closing}ft_release(workspace);
"
        )
    }
}
