//! Microbenchmarks for a roofline bound on a CPU: the compulsory memory traffic, and the compulsory arithmetic.

use foretune_core::{Body, Config, Featurizer, Prepare, Processor, Stages};
use foretune_tensor::Sparse;

use super::baseline::c_function;
use crate::compute::{Access, Entries, Expression, Formula, Operand, Plans, Tensor, TensorKind};
use crate::features::{MATRIX_BYTES_PER_ENTRY, used_coordinates};
use crate::format::PACKER_BASE;
use crate::instance::ENTRIES;
use crate::search_task::SearchTask;
use crate::target::support::opening;

/// The memory probe reads at most this multiple of the last-level cache. Its time is scaled up to the full traffic.
const MAX_CACHE_MULTIPLE: usize = 8;
/// The arithmetic probe does at most this many vector multiply-adds. Its time is scaled up to the full count.
const MAX_MULTIPLY_ADDS: usize = 1 << 25;
/// With fewer vectors than this, one thread may be faster than several, so both are timed.
const MAX_SERIAL_VECTORS: usize = 1 << 16;

/// A microbenchmark that no kernel can beat. Its time is the minimum over its variants, multiplied by `scale`.
#[derive(Clone, Debug)]
pub struct Probe {
    pub variants: Vec<Stages>,
    pub scale: f64,
}

/// The resource that a probe saturates.
#[derive(Clone, Copy)]
enum Resource {
    Memory,
    Arithmetic,
}

/// Returns the memory probe, which reads each necessary element once, and the arithmetic probe, which does one
/// multiply-add for each point of each term of the cheapest plan. The matrix counts as `config` stores it.
pub fn probes(task: &SearchTask, config: &Config, processor: Processor) -> [Probe; 2] {
    let instance = task.instance();
    let lanes = processor.vector_bytes / instance.dtype.bytes();
    let support = kernels_file!("support/vectors.h");
    let prelude = format!("{}\n{support}\n{PACKER_BASE}\n#define FT_WIDEST ft_v{lanes}\n", opening(instance.dtype));
    let function = |entry, arguments| c_function(&prelude, kernels_file!("support/roofline.c"), entry, arguments);

    let probe = |resource, elements: usize, max_vectors: usize| {
        let vectors = elements.div_ceil(lanes).max(1);
        let timed_vectors = vectors.min(max_vectors);
        let options = match resource {
            Resource::Memory => vec![timed_vectors as i64, 0],
            Resource::Arithmetic => vec![0, timed_vectors as i64],
        };
        let variant = |entry| {
            let prepare = Prepare { function: function("ft_bounds_prepare", Vec::new()), options: options.clone() };
            Stages::new(Some(prepare), Body::C(function(entry, vec!["state".to_owned(), "data".to_owned()])))
        };
        let mut variants = vec![variant("ft_bounds_threaded")];
        if vectors < MAX_SERIAL_VECTORS {
            variants.push(variant("ft_bounds_serial"));
        }
        Probe { variants, scale: vectors as f64 / timed_vectors as f64 }
    };
    let plans = task.plans();
    let least_work = plans.plans.iter().map(|plan| plans.total_work(plan)).fold(f64::INFINITY, f64::min);
    // The bytes of a format include those of any tensor that is `like` the matrix, which are counted as an operand's.
    let has_positions = plans.nests.iter().any(|named| named.nest.position().is_some());
    let stored = task.features(config).get(MATRIX_BYTES_PER_ENTRY).filter(|bytes| bytes.is_finite() && !has_positions);
    let elements_per_entry = stored.map_or(1.0, |log_bytes| f64::from(log_bytes).exp() / instance.dtype.bytes() as f64);
    let max_vectors_read = MAX_CACHE_MULTIPLE * processor.l3_bytes / processor.vector_bytes;
    [
        probe(Resource::Memory, compulsory_elements(plans, task.sparse(), elements_per_entry), max_vectors_read),
        probe(Resource::Arithmetic, least_work as usize, MAX_MULTIPLY_ADDS),
    ]
}

/// The elements that any kernel must read or write, if it stores this many for each entry of the sparse operand.
fn compulsory_elements(plans: &Plans, sparse: Option<&Sparse>, elements_per_entry: f64) -> usize {
    let Plans { instance, symbols, .. } = plans;
    let kernel = &instance.kernel;
    let distinct_coordinates = sparse.map_or(Vec::new(), used_coordinates);
    let mut footprints = Footprints { plans, distinct_coordinates, reads: Vec::new() };
    for statement in &kernel.statements {
        footprints.add(&statement.value, &statement.extents(), statement.written().entries().as_ref());
    }
    let largest_footprint = |tensor: &Tensor| {
        let reads = footprints.reads.iter().filter(|(name, _)| **name == tensor.name);
        reads.map(|(_, elements)| *elements).max().unwrap_or(0)
    };
    let read: usize = kernel.tensors_of(TensorKind::Dense).map(largest_footprint).sum();
    let written: usize = kernel.results().map(|tensor| instance.length(tensor, symbols)).sum();
    let reads_values = |access: &Access| access.tensor.kind == TensorKind::Sparse && !access.is_diagonal();
    let values = sparse.filter(|_| kernel.accesses().any(reads_values)).map_or(0, Sparse::nonzeros);
    read + written + (values as f64 * elements_per_entry) as usize
}

/// Counts the distinct elements that each read touches.
struct Footprints<'a> {
    plans: &'a Plans,
    /// This has a count for each mode of the sparse operand.
    distinct_coordinates: Vec<usize>,
    /// Each read has its tensor's name, and its number of elements.
    reads: Vec<(&'a String, usize)>,
}

impl<'a> Footprints<'a> {
    /// `extents` has the indices that are in scope, and `entries` those of them that visit only stored entries.
    fn add(&mut self, expression: &'a Expression, extents: &[(String, Formula)], entries: Option<&Entries>) {
        for operand in expression.leaves() {
            match operand {
                Operand::Read(access) => self.reads.push((&access.tensor.name, self.count(access, extents, entries))),
                Operand::Size(_) => {}
                Operand::Reduce(reduction) => {
                    let extents = [extents, &reduction.indices].concat();
                    self.add(&reduction.body, &extents, reduction.entries.as_ref().or(entries));
                }
            }
        }
    }

    fn count(&self, access: &Access, extents: &[(String, Formula)], entries: Option<&Entries>) -> usize {
        let Plans { instance, symbols, .. } = self.plans;
        let mut sparse_points = 1.0;
        let mut dense_points = 1.0;
        for (index, extent) in extents.iter().filter(|(index, _)| access.indices().any(|used| used == index)) {
            match entries.and_then(|entries| entries.indices.iter().position(|sparse_index| sparse_index == index)) {
                Some(mode) => sparse_points *= self.distinct_coordinates[mode] as f64,
                None => dense_points *= instance.evaluate(extent, symbols) as f64,
            }
        }
        let stored = symbols.get(ENTRIES).map_or(1.0, |entries| (*entries).max(1) as f64);
        ((sparse_points.min(stored) * dense_points) as usize).min(instance.length(&access.tensor, symbols))
    }
}
