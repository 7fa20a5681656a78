//! Prints assignments, and the other loop nests that set every element of an array.

use super::expression::{Traits, Value};
use super::scope::{Extent, Scope};
use super::workspace::array_name;
use super::{Arithmetic, Printer};
use crate::compute::{Access, Entries, Expression, Statement};

impl Printer<'_> {
    pub(super) fn statement(&mut self, statement: &Statement) {
        let Statement { target, value, .. } = statement;
        let written = statement.written();
        let reads_target = |access: &&Access| access.tensor == *target;
        let reads = Vec::from_iter(value.accesses().into_iter().filter(reads_target));
        let is_reduced = value.reductions().iter().any(|reduction| reduction.body.accesses().iter().any(reads_target));
        let is_in_place = !is_reduced && reads.iter().all(|access| **access == written);
        let home = array_name(target);
        let array = if is_in_place { home.clone() } else { self.variable("next") };

        let open = |printer: &mut Self| {
            let mut scope = Scope::new();
            printer.open(&mut scope, &statement.extents(), written.entries().as_ref());
            let offset = printer.offset(&scope, &written).0;
            (scope, offset)
        };
        let (mut scope, offset) = open(self);
        if reads.is_empty() && target.pattern.is_none() {
            scope.spare_array = Some(home.clone());
        }
        let Value { text, mut traits } = self.expression(&mut scope, value);
        let is_finished = self.arithmetic == Arithmetic::Plain && text == format!("ft_load({home}, {offset})");
        if !is_finished {
            self.assign(scope, &array, &offset, &format!("ft_settle({text})"));
        }
        if !is_in_place {
            self.workspace.add_array(&array, &self.instance.shape(target));
            let (scope, offset) = open(self);
            self.assign(scope, &home, &offset, &format!("ft_load({array}, {offset})"));
        }
        traits.may_repeat |= value.free_indices().len() < statement.indices.len();
        self.assigned.insert(target.name.clone(), traits);
    }

    /// Finishes a nest that stores a number at each of its points.
    fn assign(&mut self, mut scope: Scope, array: &str, offset: &str, number: &str) {
        self.work += scope.points();
        scope.innermost().before += &format!("ft_store({array}, {offset}, {number});\n");
        scope.parallelise("");
        self.passes += &scope.close(0);
    }

    /// Declares a dense array over these indices, and returns its name.
    pub(super) fn new_array(&mut self, extents: &[Extent]) -> String {
        let name = self.variable("array");
        let shape = Vec::from_iter(extents.iter().map(|(_, extent)| self.instance.bind(extent)));
        self.workspace.add_array(&name, &shape);
        name
    }

    /// The offset of the current element of a dense array over these indices.
    pub(super) fn dense_offset(&self, extents: &[Extent]) -> String {
        let modes = extents.iter().map(|(index, extent)| (format!("at_{index}"), extent));
        self.row_major_offset("(int64_t)0".to_owned(), modes)
    }

    pub(super) fn scope_over(&mut self, extents: &[Extent], entries: Option<&Entries>) -> Scope {
        let mut scope = Scope::new();
        self.open(&mut scope, extents, entries);
        scope
    }

    /// Sets every element of a dense array to a C expression.
    pub(super) fn fill(&mut self, array: &str, extents: &[Extent], number: &str) {
        let scope = self.scope_over(extents, None);
        self.assign(scope, array, &self.dense_offset(extents), number);
    }

    /// Evaluates an expression into a dense array over its free indices.
    pub(super) fn tabulate(&mut self, array: &str, extents: &[Extent], expression: &Expression) -> Traits {
        let mut scope = self.scope_over(extents, None);
        let Value { text, traits } = self.expression(&mut scope, expression);
        self.assign(scope, array, &self.dense_offset(extents), &text);
        traits
    }
}
