//! Prints the reads of tensors.

use super::Printer;
use super::expression::{Traits, Value};
use super::scope::Scope;
use super::workspace::array_name;
use crate::compute::{Access, Formula, TensorKind};
use crate::target::names::argument_name;

impl Printer<'_> {
    /// Reads an element, which is zero if a subscript is out of bounds.
    pub(super) fn read(&mut self, scope: &mut Scope, access: &Access) -> Value {
        if access.is_diagonal() {
            return self.diagonal(scope, access);
        }
        let tensor = &access.tensor;
        let (offset, conditions) = self.offset(scope, access);
        let guarded = |element: String, zero: &str| match &conditions[..] {
            [] => element,
            _ => format!("({} ? {element} : {zero})", conditions.join(" && ")),
        };
        if let Some(&traits) = self.assigned.get(&tensor.name) {
            return Value {
                text: guarded(format!("ft_load({}, {offset})", array_name(tensor)), "ft_exact(0)"),
                traits,
            };
        }
        let operand = if tensor.kind == TensorKind::Sparse { "values".to_owned() } else { argument_name(tensor) };
        let text = format!("ft_exact({})", guarded(format!("{operand}[{offset}]"), "0"));
        Value { text, traits: Traits { has_positive_zero: true, ..Traits::default() } }
    }

    /// Sums the entries that are stored on the diagonal of one row.
    fn diagonal(&mut self, scope: &mut Scope, access: &Access) -> Value {
        self.hoisted(scope, &access.indices().collect(), |printer, scope| {
            let name = printer.variable("diagonal");
            let row = printer.subscript(&access.subscripts[0]);
            scope.innermost().before += &format!(
                "ft_number {name} = ft_exact(0);
for (int64_t entry = row_ptr[{row}]; entry < row_ptr[{row} + 1]; entry++)
    if (col_idx[entry] == {row}) {name} = ft_add({name}, ft_exact(values[entry]));\n"
            );
            let traits = Traits { roundings: 1, may_be_extreme: false, may_repeat: true, has_positive_zero: true };
            Value { text: name, traits }
        })
    }

    /// The offset of an element in its tensor's array, and the conditions under which it is in bounds.
    pub(super) fn offset(&self, scope: &Scope, access: &Access) -> (String, Vec<String>) {
        let sparse_indices = access.entries().map_or(Vec::new(), |entries| entries.indices);
        let start = match &sparse_indices[..] {
            [] => "(int64_t)0".to_owned(),
            indices => scope.entry(indices).expect("a loop over entries encloses every read of a pattern"),
        };
        let modes = access.subscripts.iter().zip(&access.tensor.sizes).skip(sparse_indices.len());
        let spans_mode = |subscript: &Formula, size: &Formula| {
            scope.extents().any(|(index, extent)| subscript.index() == Some(index) && extent == size)
        };
        let in_bounds = |(subscript, size): (&Formula, &Formula)| {
            format!("0 <= {0} && {0} < {1}", self.subscript(subscript), self.instance.bind(size).in_c())
        };
        let conditions =
            modes.clone().filter(|(subscript, size)| !spans_mode(subscript, size)).map(in_bounds).collect();
        (self.row_major_offset(start, modes.map(|(subscript, size)| (self.subscript(subscript), size))), conditions)
    }

    /// `modes` has each subscript in C, with its mode's size.
    pub(super) fn row_major_offset<'a>(
        &self,
        start: String,
        modes: impl Iterator<Item = (String, &'a Formula)>,
    ) -> String {
        modes.fold(start, |offset, (subscript, size)| {
            format!("({offset}) * {} + {subscript}", self.instance.bind(size).in_c())
        })
    }

    fn subscript(&self, subscript: &Formula) -> String {
        let in_c = |formula| self.instance.bind(formula).in_c();
        match subscript.split_modulus() {
            (affine, Some(modulus)) => format!("ft_remainder({}, {})", in_c(affine), in_c(modulus)),
            (affine, None) => in_c(affine),
        }
    }
}
