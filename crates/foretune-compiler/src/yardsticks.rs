//! What a winner is held against: a vendor's library, the plain loop, and the least that any kernel must do.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foretune_core::{Body, CFunction, DType, Prepare, Processor, Stages, VendorCall};
use foretune_tensor::Pattern;

use crate::body::operand_names;
use crate::instance::Instance;
use crate::language::{Access, Role};
use crate::plain;
use crate::support::{CSR_ARGUMENTS, PACKER_BASE, opening};

/// A probe does no more than this, and its time is scaled up: so many times the last cache, and so many multiply-adds.
const MOST_CACHES_READ: usize = 8;
const MOST_MULTIPLY_ADDS: usize = 1 << 25;
/// With fewer vectors of work than this, one thread may be faster than several.
const SMALL_WORK: usize = 1 << 16;

/// One way for a library, or the plain loop, to compute the expression.
#[derive(Clone, Debug)]
pub struct Rival {
    pub name: String,
    pub stages: Stages,
}

/// Work that computes nothing, and that no kernel can beat. Its time is the least of its variants', times `scale`.
#[derive(Clone, Debug)]
pub struct Probe {
    pub variants: Vec<Stages>,
    pub scale: f64,
}

/// Whether it is the sparse matrix times one row-major operand, and nothing else.
fn is_plain_product(Instance { kernel, .. }: &Instance) -> bool {
    let roles = |access: &Access| access.indices.iter().map(|index| kernel.role(index)).collect::<Vec<_>>();
    let is_product = match (&kernel.product.factors[..], &roles(&kernel.output)[..]) {
        ([dense], [Role::Row, lane @ ..]) => roles(dense) == [&[Role::Column], lane].concat(),
        _ => false,
    };
    is_product && kernel.product.coefficient == 1.0 && kernel.addends.is_empty()
}

/// cuSPARSE's algorithms for CSR. There are none unless the expression is a plain product.
pub fn cusparse(instance: &Instance) -> Vec<Rival> {
    let mut names = CSR_ARGUMENTS.map(String::from).into_iter().chain(operand_names(instance));
    let arguments = std::array::from_fn(|_| names.next().unwrap_or_default());
    let (dtype, transposed, columns) = (instance.dtype, instance.kernel.is_transposed(), instance.lanes());
    // SpMV has two algorithms, and SpMM's third takes no transpose.
    let algorithms = if columns == 1 || transposed { 1..=2 } else { 1..=3 };
    let rival = |algorithm| {
        let body = Body::Vendor(VendorCall { algorithm, dtype, transposed, columns, arguments: arguments.clone() });
        let name = format!("CUSPARSE_{}_CSR_ALG{algorithm}", if columns == 1 { "SPMV" } else { "SPMM" });
        Rival { name, stages: Stages { prepare: None, body } }
    };
    algorithms.filter(|_| is_plain_product(instance)).map(rival).collect()
}

fn function(prelude: &str, source: &str, entry: &str, arguments: Vec<String>) -> CFunction {
    CFunction { prelude: prelude.into(), source: source.to_owned(), entry: entry.to_owned(), arguments, recipe: None }
}

/// MKL with and without optimising the matrix, on each code path that may be its fastest. Each needs a worker of its own.
pub fn mkl(instance: &Instance, processor: Processor, library: &Path) -> Vec<Rival> {
    let path: String = library.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    let (letter, lanes) = (if instance.dtype == DType::F32 { 's' } else { 'd' }, instance.lanes());
    let macros = format!("#define FT_MKL_PATH \"{path}\"\n#define FT_MKL_TYPE \"{letter}\"\n");
    let prelude = format!("#define _GNU_SOURCE\n{}#include <stdlib.h>\n{macros}", opening(instance.dtype));
    let own = |entry, arguments| function(&prelude, kernels_file!("support/mkl.c"), entry, arguments);

    let paths = [(64, "AVX-512"), (32, "AVX2"), (16, "SSE4.2")].into_iter().zip(0..);
    // Its widest SpMV is often not its fastest.
    let paths = paths.filter(|((bytes, _), _)| *bytes <= processor.vector_bytes).take(if lanes == 1 { 3 } else { 1 });
    let rivals = paths.flat_map(|path| [(path, true), (path, false)]).map(|(((_, name), number), is_optimised)| {
        let options = vec![number, is_optimised.into(), instance.kernel.is_transposed().into(), lanes as i64];
        let prepare = Some(Prepare { function: own("ft_mkl_prepare", CSR_ARGUMENTS.map(Into::into).into()), options });
        Rival {
            name: format!("MKL ({name}, {})", if is_optimised { "optimised" } else { "plain CSR" }),
            stages: Stages { prepare, body: Body::C(own("ft_mkl_run", operand_names(instance))) },
        }
    });
    rivals.filter(|_| is_plain_product(instance)).collect()
}

/// The control, over all the rows.
pub fn plain_loop(instance: &Instance) -> Rival {
    let mut function = plain::control(instance);
    function.arguments.iter_mut().filter(|name| *name == "control_rows").for_each(|name| "rows".clone_into(name));
    Rival { name: "the plain loop".to_owned(), stages: Stages { prepare: None, body: Body::C(function) } }
}

/// Reading what must be touched once, and then doing one multiply-add for each entry and output of its row.
pub fn probes(instance: &Instance, processor: Processor, pattern: &Pattern) -> [Probe; 2] {
    let (kernel, vector) = (&instance.kernel, processor.vector_bytes / instance.dtype.bytes());
    // Indices do not count, since a format may need hardly any. Nor does the operand of a column with no entry.
    let summed = if kernel.is_transposed() {
        pattern.row_lengths().filter(|length| *length > 0).count()
    } else {
        let mut is_used = vec![false; pattern.cols()];
        pattern.col_idx().iter().for_each(|col| is_used[*col as usize] = true);
        is_used.into_iter().filter(|is_used| *is_used).count()
    };
    let lanes_of = |factor| if kernel.uses(factor, Role::Lane) { instance.lanes() } else { 1 };
    let read = kernel.product.factors.iter().filter(|factor| kernel.uses(factor, Role::Column)).map(lanes_of).max();
    let written = instance.length(&kernel.output.tensor, pattern.rows(), pattern.cols());
    let vectors = (pattern.nonzeros() + summed * read.unwrap_or(0) + written).div_ceil(vector).max(1);
    let multiply_adds = (pattern.nonzeros() * instance.lanes()).div_ceil(vector).max(1);

    let support = kernels_file!("support/vectors.h");
    let prelude = format!("{}\n{support}\n{PACKER_BASE}\n#define FT_WIDEST ft_v{vector}\n", opening(instance.dtype));
    let own = |entry, arguments| function(&prelude, kernels_file!("support/bounds.c"), entry, arguments);
    let probe = |work: usize, most: usize, option: usize| {
        let mut options = vec![0; 2];
        options[option] = work.min(most) as i64;
        let variant = |entry| Stages {
            prepare: Some(Prepare { function: own("ft_bounds_prepare", Vec::new()), options: options.clone() }),
            body: Body::C(own(entry, vec!["state".to_owned(), "data".to_owned()])),
        };
        let entries =
            ["ft_bounds_threaded", "ft_bounds_serial"].into_iter().take(if work < SMALL_WORK { 2 } else { 1 });
        Probe { variants: entries.map(variant).collect(), scale: work as f64 / work.min(most) as f64 }
    };
    let most_vectors = MOST_CACHES_READ * processor.l3_bytes / processor.vector_bytes;
    [probe(vectors, most_vectors, 0), probe(multiply_adds, MOST_MULTIPLY_ADDS, 1)]
}
