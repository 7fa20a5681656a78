//! Writes the text of random valid programs. This file chooses the declarations and the statements.

use std::collections::BTreeSet;

use foretune_core::SeededRng;
use rand::RngExt;

use self::text::{Text, subscripted};
use super::cases::{MANY_ROWS, work};
use super::syntax::{Program, Role};
use super::templates::{TEMPLATES, size_line};
use crate::support::random_expression::pick;
use crate::support::random_input::Input;

mod reads;
mod reducers;
mod text;
mod values;

/// The sizes that are never the sparse operand's.
const DENSE_SIZES: &str = "FH";

/// Every fourth seed gives a template, and the others give any program. It takes at most `max_work` on a small input.
pub fn random_program(seed: u64, max_work: f64, rng: &mut SeededRng) -> Program {
    loop {
        let program = match seed % 4 {
            0 => TEMPLATES[(seed / 4) as usize % TEMPLATES.len()].at_random_sizes(rng),
            _ => match Generator::new(rng).program() {
                Some(text) => Program::parse(&text),
                None => continue,
            },
        };
        let modes = program.sparse_shape().len();
        let entries = vec![vec![0; modes]; 30 * modes];
        if work(&program, &Input { extents: vec![12; modes], entries, ..Input::default() }) <= max_work {
            return program;
        }
    }
}

#[derive(Clone)]
struct Declared {
    name: String,
    role: Role,
    /// The size of each mode.
    sizes: String,
    has_pattern: bool,
    /// The tensor is a temporary whose latest value no statement has read.
    awaits_read: bool,
}

/// What an expression may refer to.
#[derive(Clone, Default)]
struct Scope {
    indices: String,
    /// The indices that another term sums implicitly, which no reducer may bind.
    reserved: String,
    /// The indices at which the innermost reducer over entries, or else the target, visits them.
    pattern: Option<String>,
}

struct Generator<'a> {
    rng: &'a mut SeededRng,
    /// The size of each of the sparse operand's modes. It is empty in a dense program.
    sparse_sizes: &'static str,
    /// The tensors that may be read.
    tensors: Vec<Declared>,
}

impl<'a> Generator<'a> {
    fn new(rng: &'a mut SeededRng) -> Self {
        let sparse_sizes = pick(rng, &["", "", "MK", "MK", "MK", "NN", "NN", "NN", "MKL"]);
        let mut generator = Self { rng, sparse_sizes, tensors: Vec::new() };
        if !sparse_sizes.is_empty() {
            let sparse = generator.new_tensor(Role::Sparse, sparse_sizes, true);
            generator.tensors.push(Declared { name: "A".to_owned(), ..sparse });
        }
        generator
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(self.rng, choices)
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Lists the program's indices, each with the size that it always runs over.
    fn indices(&self) -> impl Iterator<Item = (char, char)> + use<> {
        let (indices, sizes) = match self.sparse_sizes {
            "NN" => ("ikl", "NNN"),
            "MKL" => ("ikln", "MKLK"),
            _ => ("ikmn", "MKMK"),
        };
        indices.chars().zip(sizes.chars()).chain([('f', 'F'), ('g', 'F'), ('h', 'H')])
    }

    fn size_of(&self, index: char) -> char {
        self.indices().find(|(known, _)| *known == index).unwrap().1
    }

    /// Draws a distinct index for each size, among those that `is_allowed`.
    fn indices_for(&mut self, sizes: &str, is_allowed: impl Fn(char) -> bool) -> Option<String> {
        let mut chosen = String::new();
        for size in sizes.chars() {
            let fitting = self.indices().filter(|&(index, other)| other == size && !chosen.contains(index));
            let choices = Vec::from_iter(fitting.map(|(index, _)| index).filter(|index| is_allowed(*index)));
            chosen.push((!choices.is_empty()).then(|| self.pick(&choices))?);
        }
        Some(chosen)
    }

    fn new_tensor(&self, role: Role, sizes: &str, has_pattern: bool) -> Declared {
        let name = format!("{}{}", &keyword(role)[..1], self.tensors.len());
        Declared { name, role, sizes: sizes.to_owned(), has_pattern, awaits_read: false }
    }

    /// Returns `None` if no statement happens to use the sparse operand.
    fn program(mut self) -> Option<String> {
        let count = self.pick(&[1, 2, 2, 3, 3, 4]);
        let statements = Vec::from_iter((1..=count).map(|number| self.statement(number == count)));
        let with_pattern = self.tensors.iter().filter(|tensor| tensor.has_pattern).count();
        if with_pattern == 1 && statements.iter().all(|statement| !statement.contains("A[")) {
            return None;
        }
        let mut lines = Vec::from_iter(self.tensors.iter().map(|tensor| {
            let like = if tensor.has_pattern && tensor.role != Role::Sparse { " like A" } else { "" };
            format!("{} {}{like}", keyword(tensor.role), subscripted(&tensor.name, tensor.sizes.chars()))
        }));
        let mut sizes = BTreeSet::from_iter(self.tensors.iter().flat_map(|tensor| tensor.sizes.chars()));
        sizes.retain(|size| !self.sparse_sizes.contains(*size));
        let is_ranged = self.chance(0.3);
        for size in sizes {
            let value = match size {
                'M' if self.chance(0.6) => self.pick(&MANY_ROWS),
                _ if DENSE_SIZES.contains(size) => self.pick(&[1, 2, 3, 4, 5, 8, 16, 17, 33]),
                _ => self.pick(&[1, 3, 8, 16, 35, 70]),
            };
            // The driver passes at most three sizes.
            lines.push(size_line(size, value, is_ranged && size != 'H' && self.chance(0.6)));
        }
        Some([lines, statements].concat().join("\n"))
    }

    /// Draws a tensor that is written already, or a new one. A new temporary or output is not yet among the tensors.
    fn target(&mut self, is_last: bool) -> Declared {
        let may_be_target = |role: Role| matches!(role, Role::InOut | Role::Output) || (role == Role::Temp && !is_last);
        let written = Vec::from_iter(self.tensors.iter().filter(|tensor| may_be_target(tensor.role)).cloned());
        if !written.is_empty() && self.chance(0.25) {
            return self.pick(&written);
        }
        let roles = [Role::Output, Role::Output, Role::InOut, Role::Temp, Role::Temp, Role::Temp, Role::Temp];
        let role = self.pick(if is_last { &roles[..3] } else { &roles });
        if role != Role::InOut && !self.sparse_sizes.is_empty() && self.chance(0.2) {
            return self.new_tensor(role, self.sparse_sizes, true);
        }
        let indices = self.pick(&["", "i", "i", "i", "if", "if", "if", "ih", "k", "kf", "fi", "ik", "ki", "fh", "ifh"]);
        let sizes = String::from_iter(indices.chars().map(|index| self.size_of(index)));
        let target = self.new_tensor(role, &sizes, false);
        self.tensors.extend((role == Role::InOut).then(|| target.clone()));
        target
    }

    fn statement(&mut self, is_last: bool) -> String {
        let mut target = self.target(is_last);
        let position = self.tensors.iter().position(|tensor| tensor.name == target.name);
        let indices = self.indices_for(&target.sizes, |_| true).unwrap();
        let pattern = target.has_pattern.then(|| indices.clone());
        let mut scope = Scope { indices: indices.clone(), pattern, ..Scope::default() };
        let assignment = if position.is_some() { self.pick(&["=", "=", "+=", "+=", "-=", "*=", "/="]) } else { "=" };

        let implicit_sum = if assignment != "/=" && self.chance(0.35) { self.implicit_sum(&mut scope) } else { None };
        let mut terms = Vec::from_iter(implicit_sum);
        if terms.is_empty() || self.chance(0.4) {
            let depth = self.pick(&[1, 2, 2, 3]);
            terms.push(self.value(&scope, depth));
        }
        if !target.has_pattern && self.chance(0.7) {
            terms.extend(self.unowned_term(&scope));
        }
        if position.is_some() && !target.has_pattern && self.chance(0.5) {
            // The statement reads elements of its target that it also overwrites.
            terms.extend(self.read_of(&target, &scope, 0.7));
        }
        for temporary in self.tensors.clone() {
            if temporary.awaits_read && (is_last || self.chance(0.7)) {
                terms.push(self.term_that_reads(&temporary, &scope));
            }
        }
        let mut value = terms.into_iter().reduce(|sum, term| Text::binary(sum, self.pick(&["+", "-"]), term)).unwrap();
        if assignment == "/=" {
            value = self.positive(value);
        }

        target.awaits_read = target.role == Role::Temp;
        let statement = format!("{} {assignment} {value}", subscripted(&target.name, indices.chars()));
        match position {
            Some(position) => self.tensors[position] = target,
            None => self.tensors.push(target),
        }
        statement
    }
}

fn keyword(role: Role) -> String {
    format!("{role:?}").to_lowercase()
}
