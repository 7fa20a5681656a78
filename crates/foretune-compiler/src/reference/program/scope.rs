//! The loops that enclose the expression that is being printed.

use std::collections::BTreeSet;

use super::Printer;
use crate::compute::{Entries, Formula};
use crate::instance::ENTRIES;
use crate::reference::loops::loop_header;

/// A nest with fewer points than this runs on one thread.
const MIN_THREADED_POINTS: f64 = 4096.0;

/// An index with its extent, which is not yet bound.
pub(super) type Extent = (String, Formula);

/// One loop, or the block around a whole nest.
#[derive(Default)]
pub(super) struct Level {
    /// The lines before the loop.
    pub pragma: String,
    /// The loop's header, its opening brace and the definitions of its indices.
    pub header: String,
    /// The indices that it defines.
    pub extents: Vec<Extent>,
    /// For a loop over entries, the indices of all their modes. Some may be defined further out.
    pub entry_indices: Vec<String>,
    /// The statements before the next loop.
    pub before: String,
    /// The statements after the next loop.
    pub after: String,
    /// The average number of iterations.
    pub trip_count: f64,
}

/// The levels of one loop nest, from the outside in.
pub(super) struct Scope {
    pub levels: Vec<Level>,
    /// An array over all the nest's indices that nothing else uses until the nest writes it.
    pub spare_array: Option<String>,
}

impl Scope {
    pub fn new() -> Self {
        Self {
            levels: vec![Level { header: "{\n".to_owned(), trip_count: 1.0, ..Level::default() }],
            spare_array: None,
        }
    }

    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.levels.iter().flat_map(|level| &level.extents)
    }

    /// The extents of these indices, from the outermost to the innermost.
    pub fn extents_of(&self, indices: &BTreeSet<&String>) -> Vec<Extent> {
        self.extents().filter(|(index, _)| indices.contains(index)).cloned().collect()
    }

    pub fn defines(&self, index: &str) -> bool {
        self.extents().any(|(defined, _)| defined == index)
    }

    /// The variable with the position of the entry that has these indices, if a loop visits it.
    pub fn entry(&self, indices: &[String]) -> Option<String> {
        self.levels.iter().rposition(|level| level.entry_indices == indices).map(|depth| format!("entry{depth}"))
    }

    /// Whether a loop over entries visits only some combinations of these indices.
    pub fn is_sparse_in(&self, indices: &BTreeSet<&String>) -> bool {
        self.levels.iter().any(|level| level.entry_indices.iter().filter(|index| indices.contains(index)).count() > 1)
    }

    /// The outermost level at which an expression with these free indices can be evaluated.
    pub fn depth_of(&self, indices: &BTreeSet<&String>) -> usize {
        let is_needed = |level: &Level| {
            let reads_entry =
                !level.entry_indices.is_empty() && level.entry_indices.iter().all(|index| indices.contains(index));
            reads_entry || level.extents.iter().any(|(index, _)| indices.contains(index))
        };
        self.levels.iter().rposition(is_needed).unwrap_or(0)
    }

    /// How often the innermost level's body runs.
    pub fn points(&self) -> f64 {
        self.levels.iter().map(|level| level.trip_count).product()
    }

    pub fn innermost(&mut self) -> &mut Level {
        self.levels.last_mut().expect("a scope has its outermost block")
    }

    /// Shares the outermost loop among threads, if the nest is large enough. `clauses` are OpenMP's.
    pub fn parallelise(&mut self, clauses: &str) {
        if self.points() >= MIN_THREADED_POINTS {
            self.levels[1].pragma = format!("#pragma omp parallel for{clauses}\n");
        }
    }

    /// Removes the levels from `depth` inwards, and returns their text.
    pub fn close(&mut self, depth: usize) -> String {
        self.levels.drain(depth..).rfold(String::new(), |inner, Level { pragma, header, before, after, .. }| {
            format!("{pragma}{header}{before}{inner}{after}}}\n")
        })
    }
}

impl Printer<'_> {
    /// The number of combinations of these indices, on the input that is tuned for.
    pub(super) fn volume<'a>(&self, extents: impl IntoIterator<Item = &'a Extent>) -> f64 {
        extents.into_iter().map(|(_, extent)| self.instance.evaluate(extent, self.symbols) as f64).product()
    }

    /// Opens the loops over those of the `extents` that are not yet defined: first over the entries, and then in order.
    pub(super) fn open(&mut self, scope: &mut Scope, extents: &[Extent], entries: Option<&Entries>) {
        if let Some(entries) = entries.filter(|entries| scope.entry(&entries.indices).is_none()) {
            let is_visited = |(index, _): &&Extent| entries.indices.contains(index);
            let visited = Vec::from_iter(extents.iter().chain(scope.extents()).filter(is_visited).cloned());
            let of_mode = |index| visited.iter().find(|(known, _)| known == index).expect("an index has an extent");
            self.open_entries(scope, &Vec::from_iter(entries.indices.iter().map(of_mode).cloned()));
        }
        extents.iter().for_each(|extent| self.open_dense(scope, extent));
    }

    fn open_dense(&self, scope: &mut Scope, extent: &Extent) {
        let (index, size) = extent;
        if !scope.defines(index) {
            let header = loop_header(index, "0", &self.instance.bind(size).in_c()) + "{\n";
            let trip_count = self.volume([extent]);
            scope.levels.push(Level { header, extents: vec![extent.clone()], trip_count, ..Level::default() });
        }
    }

    /// Opens the loop over one slice of the pattern. It skips the entries that differ from any other defined index.
    fn open_entries(&mut self, scope: &mut Scope, modes: &[Extent]) {
        let sliced_mode = modes.iter().position(|(index, _)| scope.defines(index)).unwrap_or(0);
        self.open_dense(scope, &modes[sliced_mode]);
        let depth = scope.levels.len();
        let starts = self.workspace.slice_starts(sliced_mode);
        let slice = format!("at_{}", modes[sliced_mode].0);
        let place = format!("place{depth}");
        let entry = match sliced_mode {
            0 => place.clone(),
            _ => format!("{}[{place}]", self.workspace.entry_order(sliced_mode)),
        };
        let mut header = format!(
            "for (int64_t {place} = {starts}[{slice}]; {place} < {starts}[{slice} + 1]; {place}++) {{
int64_t entry{depth} = {entry};\n"
        );
        let mut extents = Vec::new();
        for (mode, extent) in modes.iter().enumerate().filter(|(mode, _)| *mode != sliced_mode) {
            let index = &extent.0;
            let coordinate = format!("{}[entry{depth}]", self.workspace.coordinates(mode));
            if scope.defines(index) {
                header += &format!("if ({coordinate} != at_{index}) continue;\n");
            } else {
                header += &format!("__attribute__((unused)) int64_t at_{index} = {coordinate};\n");
                extents.push(extent.clone());
            }
        }
        scope.levels.push(Level {
            header,
            extents,
            entry_indices: modes.iter().map(|(index, _)| index.clone()).collect(),
            trip_count: self.symbols[ENTRIES] as f64 / self.volume([&modes[sliced_mode]]).max(1.0),
            ..Level::default()
        });
    }
}
