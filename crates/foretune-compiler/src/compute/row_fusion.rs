//! Finds the runs of consecutive nests that can be computed together, one block of rows after another.
//!
//! That is legal where a nest needs only the same rows of what its neighbours write. A nest that reduces over the rows
//! may take part too, but its output is complete only after the whole group.

use super::formula::Formula;
use super::nest::{IndexKind, Nest};
use super::plan::RowGroup;
use super::read::Read;

/// A nest that reduces over the rows has a copy of its output for each thread, which may have this many elements.
const MAX_REDUCED_OUTPUTS: f64 = 4096.0;

/// A nest with its index over the rows.
#[derive(Clone, Copy)]
struct Member<'a> {
    nest: &'a Nest,
    row: usize,
}

/// Returns each nest's group, if it has one.
pub(super) fn groups(nests: &[Nest]) -> Vec<Option<RowGroup>> {
    let mut groups = Vec::new();
    while groups.len() < nests.len() {
        let first_step = groups.len();
        let runs = memberships(&nests[first_step]).into_iter().map(|first| grow(first, &nests[first_step + 1..]));
        match runs.rev().max_by_key(Vec::len) {
            Some(run) if run.len() > 1 => {
                groups.extend(run.iter().map(|member| Some(RowGroup { first_step, index: member.row })));
            }
            _ => groups.push(None),
        }
    }
    groups
}

fn grow<'a>(first: Member<'a>, later: &'a [Nest]) -> Vec<Member<'a>> {
    let mut run = vec![first];
    for nest in later {
        let may_join =
            |next: &Member<'_>| next.extent() == first.extent() && run.iter().all(|member| member.may_precede(next));
        match memberships(nest).into_iter().find(may_join) {
            Some(next) => run.push(next),
            None => break,
        }
    }
    run
}

/// The indices that can be a nest's rows, with the most natural first.
fn memberships(nest: &Nest) -> Vec<Member<'_>> {
    let mut rows = match nest.modes() {
        [] => Vec::from_iter(nest.dense(IndexKind::Output).into_iter().take(1)),
        [row, _] if nest.is_output_mode(0) => vec![*row],
        _ => Vec::new(),
    };
    let has_fixed_output = nest.output.subscripts.iter().all(|subscript| subscript.size.number().is_some());
    if nest.sparse.is_none() && has_fixed_output && nest.output.length() <= MAX_REDUCED_OUTPUTS {
        rows.extend(nest.dense(IndexKind::Reduced).first());
    }
    rows.into_iter().map(|row| Member { nest, row }).collect()
}

impl Member<'_> {
    fn extent(&self) -> &Formula {
        &self.nest.indices[self.row].extent
    }

    fn reduces_rows(&self) -> bool {
        self.nest.indices[self.row].kind == IndexKind::Reduced
    }

    fn may_precede(&self, later: &Self) -> bool {
        let written = &self.nest.output.buffer;
        let overwritten = &later.nest.output.buffer;
        if self.reduces_rows() {
            // Its epilogue runs after the later nest.
            let reads_late = self.nest.epilogue.reads().iter().any(|read| read.buffer == *overwritten);
            if reads_late || !later.nest.accesses_to(written).is_empty() {
                return false;
            }
        }
        let is_shared_by_rows = |buffer: &str| {
            let members = [self, later];
            members.iter().any(|member| member.nest.accesses_to(buffer).is_empty())
                || members.iter().all(|member| member.nest.keeps_to_rows(buffer, member.row))
        };
        is_shared_by_rows(written) && (later.reduces_rows() || is_shared_by_rows(overwritten))
    }
}

impl Nest {
    /// Its reads and its write of one array.
    pub fn accesses_to(&self, buffer: &str) -> Vec<&Read> {
        self.all_reads().into_iter().chain([&self.output]).filter(|read| read.buffer == buffer).collect()
    }

    /// Whether each value of the index `row` touches only that row of the array, or the entries of that row.
    pub fn keeps_to_rows(&self, buffer: &str, row: usize) -> bool {
        self.accesses_to(buffer).iter().all(|read| {
            read.subscripts.first().is_some_and(|first| {
                (first.is_index(row) && first.size == self.indices[row].extent)
                    || self.position().is_some_and(|position| first.is_index(position))
            })
        })
    }
}
