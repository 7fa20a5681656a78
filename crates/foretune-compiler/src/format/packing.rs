//! All that a variant stores before it runs, as a sequence of calls of packers.
//!
//! A worker and an export compile the same packers, so what is exported is what was measured.

use std::collections::{BTreeMap, BTreeSet};

use foretune_core::{CFunction, Prepare, VendorFormat};

use super::arguments::{entry_opening, input_arguments, sparse_struct_and_check};
use super::packer::{Call, PACKER_BASE, Packer, STATISTICS, Source, TENSOR};
use super::workspace::{row_block_call, summary_call};
use super::{FORMATS, ItemRequest, SectionRequest, Workspace, fibres, vendor};
use crate::compute::Summary;
use crate::instance::Instance;
use crate::schedule::Walk;
use crate::target::support::opening;

/// What a variant's kernels need from `prepare`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Storage {
    pub requests: Vec<Request>,
    pub summaries: Vec<Summary>,
    /// The rows in a block of a matrix, or 0 if no nests run block by block.
    pub fused_rows: usize,
    pub workspace: Workspace,
}

/// One form in which the sparse operand is stored. The names of its buffers and scalars have a [`prefix`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Sections(SectionRequest),
    Fibres(Vec<Walk>),
    Items(ItemRequest),
}

/// The start of the names of a request's buffers and scalars, as `ft_write_name` gives it.
pub(crate) fn prefix(request: usize) -> String {
    if request == 0 { String::new() } else { format!("s{request}_") }
}

/// Whether `update` may change the packed buffer that has this name.
pub(crate) fn holds_values(buffer: &str) -> bool {
    ["value", "value_table", "code", "is_coded"].iter().any(|name| buffer.ends_with(name)) || buffer == "summary"
}

/// The stage that gives a vendor's library the matrix, or its transpose, in a format. The caller's own CSR needs none.
pub(crate) fn vendor_storage(instance: &Instance, format: VendorFormat, is_transposed: bool) -> Option<Prepare> {
    let call = match format {
        VendorFormat::Csr { .. } => is_transposed.then(|| Call::new(Packer::Transposition))?,
        VendorFormat::SlicedEll { height } => vendor::call(is_transposed, false, height),
        VendorFormat::Bsr { side } => vendor::call(is_transposed, true, side),
    };
    Some(Packing { calls: vec![call], ..Packing::default() }.prepare(instance))
}

/// A `prepare` function that takes no options and packs nothing. It returns a matrix's statistics as scalars.
pub(crate) fn statistics(instance: &Instance) -> Option<CFunction> {
    let [declare_a, _] = sparse_struct_and_check(instance).filter(|_| instance.sparse_extent_symbols().len() == 2)?;
    let body = format!("    {declare_a}\n    return ft_statistics(&a, packed);\n}}\n");
    Some(entry_point(instance, STATISTICS, &body))
}

/// The function with this body, which a worker calls with the caller's arguments. `source` has what the body calls.
fn entry_point(instance: &Instance, source: &str, body: &str) -> CFunction {
    // Functions with equal preludes may share a file, so different ones need different names.
    let entry = format!("ft_pack_{}", foretune_core::digest([&entry_opening(instance, ""), body]));
    CFunction {
        prelude: format!("{}\n{PACKER_BASE}\n{source}", opening(instance.dtype)).into(),
        source: entry_opening(instance, &entry) + body,
        entry,
        arguments: input_arguments(instance).into_iter().map(|(_, name)| name).collect(),
        recipe: None,
    }
}

#[derive(Clone, Default)]
pub(crate) struct Packing {
    calls: Vec<Call>,
    /// Calls of packers that other variants of the task may need. The worker's text holds them too, to be shared.
    spare_calls: Vec<Call>,
    /// The positions in [`FORMATS`] of the formats in use.
    format_numbers: Vec<usize>,
    /// The C statement that declares the lengths of the workspace's arrays.
    declare_lengths: String,
    /// The C statements that replace the values in `packed`, and keep the pattern.
    updates: Vec<String>,
    /// A layout follows the values. The plan then keeps the pattern, and has no `updates`.
    depends_on_values: bool,
    has_tensor: bool,
}

impl Packing {
    pub fn new(instance: &Instance, Storage { requests, summaries, fused_rows, workspace }: Storage) -> Self {
        let modes = instance.sparse_extent_symbols().len();
        let has_tensor = modes > 2;
        let is_narrow = workspace.has_narrow_offsets;
        let mut packing = Self { declare_lengths: workspace.declare_lengths(), has_tensor, ..Self::default() };
        packing.calls.push(workspace.first_call());
        if modes == 2 {
            packing.add_if(fused_rows > 0, row_block_call(fused_rows));
        }
        for (number, request) in requests.iter().enumerate() {
            let (call, update) = match request {
                Request::Sections(sections) => {
                    packing.format_numbers.extend(sections.format_numbers());
                    packing.depends_on_values |= sections.depends_on_values();
                    (sections.call(number), "ft_update_sections")
                }
                Request::Fibres(walks) => {
                    let packer = if has_tensor { Packer::TensorFibres } else { Packer::MatrixFibres };
                    (fibres::call(packer, number, walks, is_narrow), "ft_update_fibres")
                }
                Request::Items(items) => (items.call(number), "ft_update_items"),
            };
            packing.calls.push(call);
            packing.updates.push(format!("{update}(packed, {number}, values);"));
        }
        if modes > 0 {
            let packer = if has_tensor { Packer::TensorSummaries } else { Packer::MatrixSummaries };
            packing.add_if(!summaries.is_empty(), summary_call(packer, &summaries, is_narrow));
        }
        if summaries.contains(&Summary::Diagonal) {
            packing.updates.push("ft_update_diagonal(packed, values);".to_owned());
        }
        if packing.depends_on_values {
            packing.updates.clear();
        }
        packing.calls.push(workspace.last_call());
        packing
    }

    fn add_if(&mut self, is_needed: bool, call: Call) {
        if is_needed { &mut self.calls } else { &mut self.spare_calls }.push(call);
    }

    /// The stage of a job that makes the calls. Its text depends only on the kinds of request, and its options on all
    /// the rest, so that the variants of a task share few compilations.
    pub fn prepare(&self, instance: &Instance) -> Prepare {
        let calls = BTreeMap::from_iter(self.calls.iter().chain(&self.spare_calls).map(|call| (call.packer, call)));
        let source = source(calls.keys().copied().collect(), &Vec::from_iter(0..FORMATS.len()), self.has_tensor);
        let mut declarations = Vec::from_iter(sparse_struct_and_check(instance).map(|[declare_a, _]| declare_a));
        if instance.sparse_extent_symbols().len() == 2 {
            declarations.push("int64_t entries __attribute__((unused)) = row_ptr[rows];");
        }
        declarations.push(&self.declare_lengths);
        let case = |call: &Call| {
            let number = call.packer as usize;
            format!("        case {number}:\n            error = {};\n            break;\n", call.worker_expression())
        };
        let body = format!(
            "    {declarations}
    const char *error = NULL;
    for (; !error && options[0]; options += options[0]) {{
        switch (options[1]) {{
{cases}        }}
    }}
    if (error) {{
        ft_release(packed);
    }}
    return error;
}}
",
            declarations = declarations.join("\n    "),
            cases = String::from_iter(calls.into_values().map(case)),
        );
        let function = entry_point(instance, &source, &body);
        Prepare { function, options: self.calls.iter().flat_map(Call::record).chain([0]).collect() }
    }

    /// The source that an export of these packings needs after [`PACKER_BASE`].
    pub fn export_source(packings: &[&Self]) -> String {
        let packers = packings.iter().flat_map(|packing| &packing.calls).map(|call| call.packer);
        let formats = BTreeSet::from_iter(packings.iter().flat_map(|packing| packing.format_numbers.iter().copied()));
        source(packers.collect(), &Vec::from_iter(formats), packings.iter().any(|packing| packing.has_tensor))
    }

    /// The definitions of its options in an export. Their names begin with `stem`.
    pub fn export_constants(&self, stem: &str) -> String {
        self.calls.iter().enumerate().map(|(number, call)| call.constants(&format!("{stem}_call{number}"))).collect()
    }

    /// The C statements that make its calls with those constants. They declare `error`, which is NULL or the reason
    /// for a refusal. They read `a`, `values`, `packed` and the run-time sizes.
    pub fn export_statements(&self, stem: &str) -> Vec<String> {
        let calls = self.calls.iter().enumerate().map(|(number, call)| {
            let assignment = if number == 0 { "const char *error =" } else { "error = error ? error :" };
            format!("{assignment} {};", call.export_expression(&format!("{stem}_call{number}")))
        });
        let keep_pattern =
            self.depends_on_values.then(|| "error = error ? error : ft_keep_pattern(&a, packed);".to_owned());
        [self.declare_lengths.clone()].into_iter().chain(calls).chain(keep_pattern).collect()
    }

    /// Whether new values must be packed anew, with the pattern that an export's plan keeps for that.
    pub fn depends_on_values(&self) -> bool {
        self.depends_on_values
    }

    /// The C statements that put new `values` in `packed`.
    pub fn updates(&self) -> &[String] {
        &self.updates
    }
}

/// The source of these packers, with each file once.
fn source(packers: BTreeSet<Packer>, format_numbers: &[usize], has_tensor: bool) -> String {
    let mut sources: Vec<Source> = Vec::from_iter(has_tensor.then(|| TENSOR.into()));
    for source in packers.into_iter().flat_map(|packer| packer.sources(format_numbers)) {
        if !sources.contains(&source) {
            sources.push(source);
        }
    }
    sources.join("\n")
}
