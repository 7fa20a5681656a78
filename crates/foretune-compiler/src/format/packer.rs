//! The packers, and one call of a packer with its options.
//!
//! A packer is a C function that runs once, before a kernel. It adds named buffers and scalars to a table, and returns
//! NULL or a reason for refusing.

use std::borrow::Cow;

use super::options::Options;
use super::{fibres, items, sections, vendor, workspace};

/// The C that every packer needs: the types of the caller's matrix and of a packer's result.
pub(crate) const PACKER_BASE: &str =
    concat!(kernels_file!("formats/matrix.c"), "\n", kernels_file!("formats/packed.c"));
/// The C functions that compute a matrix's statistics, by which a selector chooses a variant.
pub(crate) const STATISTICS: &str = kernels_file!("formats/statistics.c");
/// The C that codes values, which sections and items share.
pub(super) const CODES: &str = kernels_file!("formats/codes.c");
/// The type of the caller's tensor, and its validation.
pub(super) const TENSOR: &str = kernels_file!("formats/tensor.c");

/// A file of C, or a generated definition.
pub(super) type Source = Cow<'static, str>;

/// The sources of a later packer may use those of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Packer {
    BeginWorkspace,
    RowBlocks,
    Sections,
    Items,
    MatrixFibres,
    TensorFibres,
    MatrixSummaries,
    TensorSummaries,
    AllocatePartial,
    Transposition,
    Vendor,
}

impl Packer {
    /// The name of its function, and the arguments that follow its options.
    fn signature(self) -> [&'static str; 2] {
        match self {
            Self::BeginWorkspace => ["ft_begin_workspace", "lengths, packed"],
            Self::RowBlocks => ["ft_cut_row_blocks", "&a, packed"],
            Self::Sections => ["ft_pack_sections", "&a, values, packed"],
            Self::Items => ["ft_pack_items", "&a, values, packed"],
            Self::MatrixFibres => ["ft_pack_matrix_fibres", "&a, values, packed"],
            Self::TensorFibres => ["ft_pack_fibres", "&a, values, packed"],
            Self::MatrixSummaries => ["ft_summarise_matrix", "&a, values, packed"],
            Self::TensorSummaries => ["ft_summarise_tensor", "&a, packed"],
            Self::AllocatePartial => ["ft_allocate_partial", "packed"],
            Self::Transposition => ["ft_store_transposed", "a, values, packed"],
            Self::Vendor => ["ft_store_for_vendor", "a, values, packed"],
        }
    }

    /// Its source. That of [`Self::Sections`] holds the formats at these positions in the list of formats.
    pub fn sources(self, format_numbers: &[usize]) -> Vec<Source> {
        match self {
            Self::BeginWorkspace | Self::AllocatePartial => workspace::sources(),
            Self::RowBlocks => workspace::row_block_sources(),
            Self::Sections => sections::sources(format_numbers),
            Self::Items => items::sources(),
            Self::MatrixFibres | Self::TensorFibres => fibres::sources(),
            Self::MatrixSummaries | Self::TensorSummaries => workspace::summary_sources(),
            Self::Vendor => vendor::sources(),
            Self::Transposition => vec![kernels_file!("support/transposed.c").into()],
        }
    }
}

/// An argument that points to structs of options.
#[derive(Clone, Debug)]
struct Argument {
    c_type: &'static str,
    /// A list has any number of structs, and that number is passed after it. Any other argument has one.
    is_list: bool,
    initialisers: Vec<String>,
    values: Vec<i64>,
}

/// A call of a packer. A worker reads its options from an array, and an export has them as constants.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub packer: Packer,
    arguments: Vec<Argument>,
}

impl Call {
    pub fn new(packer: Packer) -> Self {
        Self { packer, arguments: Vec::new() }
    }

    pub fn with<Struct: Options>(mut self, options: Struct) -> Self {
        self.arguments.push(Argument {
            c_type: Struct::C_NAME,
            is_list: false,
            initialisers: vec![options.initialiser("")],
            values: options.values(),
        });
        self
    }

    /// A call has at most one list.
    pub fn with_list<Struct: Options>(mut self, list: &[Struct]) -> Self {
        self.arguments.push(Argument {
            c_type: Struct::C_NAME,
            is_list: true,
            initialisers: list.iter().map(|options| options.initialiser("    ")).collect(),
            values: list.iter().flat_map(Struct::values).collect(),
        });
        self
    }

    fn expression(&self, options: impl Iterator<Item = String>) -> String {
        let [function, later_arguments] = self.packer.signature();
        format!("{function}({}{later_arguments})", String::from_iter(options.map(|argument| argument + ", ")))
    }

    /// Its record in a worker's array: the record's length, the packer, the length of any list, and the options.
    pub fn record(&self) -> Vec<i64> {
        let list = self.arguments.iter().find(|argument| argument.is_list);
        let mut record = vec![0, self.packer as i64, list.map_or(0, |list| list.initialisers.len() as i64)];
        record.extend(self.arguments.iter().flat_map(|argument| &argument.values));
        record[0] = record.len() as i64;
        record
    }

    /// The C expression that makes any call of this packer whose [`Self::record`] is at `options`.
    pub fn worker_expression(&self) -> String {
        let mut start = 3;
        self.expression(self.arguments.iter().map(|Argument { c_type, is_list, values, .. }| {
            let pointer = format!("(const {c_type} *)(options + {start})");
            start += values.len();
            if *is_list { pointer + ", options[2]" } else { pointer }
        }))
    }

    /// The definitions of its options in an export. Their names begin with `stem`.
    pub fn constants(&self, stem: &str) -> String {
        let definition = |Argument { c_type, is_list, initialisers, .. }: &Argument| match &initialisers[..] {
            [] => String::new(),
            [only] if !is_list => format!("static const {c_type} {stem}_options = {only};\n"),
            _ => format!("static const {c_type} {stem}_list[] = {{\n    {},\n}};\n", initialisers.join(",\n    ")),
        };
        self.arguments.iter().map(definition).collect()
    }

    /// The C expression that makes the call with those [`Self::constants`].
    pub fn export_expression(&self, stem: &str) -> String {
        self.expression(self.arguments.iter().map(|argument| match (argument.is_list, argument.initialisers.len()) {
            (false, _) => format!("&{stem}_options"),
            (true, 0) => "NULL, 0".to_owned(),
            (true, length) => format!("{stem}_list, {length}"),
        }))
    }
}
