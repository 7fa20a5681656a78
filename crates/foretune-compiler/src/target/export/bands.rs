//! `prepare64` of a C export, which takes 64-bit row offsets.
//!
//! A matrix that 32-bit offsets cannot address becomes a list of plans, one for each band of its rows. The kernels keep
//! their narrow offsets, and so move no more bytes.

use foretune_core::Selection;

use super::interface::Interface;
use super::join;
use crate::compute::{Formula, Tensor};
use crate::instance::ENTRIES;

/// The C that cuts a matrix into bands.
const SOURCE: &str = kernels_file!("formats/bands.c");

impl Interface<'_> {
    /// Returns the fields that make a plan one of a list. There are none unless the program can run band by band.
    pub(super) fn band_fields(&self) -> String {
        if !self.has_bands {
            return String::new();
        }
        format!(
            "    {name}_plan *next_band; /* The plan of the following rows, or NULL. */
    int64_t first_row; /* The rows of the earlier bands. */
    int64_t first_entry; /* Their entries. */
",
            name = self.label.name
        )
    }

    /// Returns the C expression for the first element of an operand that the band of `plan` reads or writes.
    pub(super) fn band_of(&self, operand: &Tensor, name: String) -> String {
        let shape = self.instance.shape(operand);
        let first = match shape.first().filter(|_| self.has_bands) {
            Some(Formula::Symbol(size)) if size == ENTRIES => "plan->first_entry",
            Some(Formula::Symbol(size)) if size == self.instance.sparse_extent_symbols()[0] => "plan->first_row",
            _ => return name,
        };
        let in_plan = |leaf: &Formula| match leaf {
            Formula::Symbol(size) => Some(Formula::Symbol(format!("plan->{size}"))),
            other => Some(other.clone()),
        };
        let sizes = shape[1..].iter().map(|size| size.substitute(&in_plan).expect("no number changes").in_c());
        format!("FT_SKIP({name}, {})", join([first.to_owned()].into_iter().chain(sizes), " * "))
    }

    /// Wraps statements in a loop that makes `plan` each band in turn, if there may be several.
    pub(super) fn for_each_band(&self, statements: &str) -> String {
        if !self.has_bands {
            return statements.to_owned();
        }
        let indented = String::from_iter(statements.lines().map(|line| format!("    {line}\n")));
        format!("    for (; plan; plan = plan->next_band) {{\n{indented}    }}\n")
    }

    /// Returns the commented declaration of `prepare64`, which only a kernel with a matrix has.
    pub(super) fn prepare64_declaration(&self) -> String {
        let limit = match self.has_bands {
            true => "The matrix may have 2^31 entries or more.",
            false => "This program needs the whole matrix at once, and so fewer than 2^31 entries.",
        };
        let declaration =
            || format!("/* As prepare, with 64-bit row offsets. {limit} */\n{};\n\n", self.prepare64_signature());
        self.has_matrix().then(declaration).unwrap_or_default()
    }

    fn prepare64_signature(&self) -> String {
        self.prepare_signature().replace("_prepare(", "_prepare64(").replace("int32_t *row_ptr", "int64_t *row_ptr")
    }

    /// Returns the definition of `prepare64`.
    pub(super) fn prepare64_definition(&self) -> String {
        if !self.has_matrix() {
            return String::new();
        }
        let name = self.label.name;
        let sizes = String::from_iter(self.selection.sizes.iter().map(|size| format!(", {}", Selection::symbol(size))));
        let body = match self.has_bands {
            false => format!(
                "    int32_t *narrow_ptr = ft_narrow_offsets(rows, row_ptr);
    {name}_plan *plan = narrow_ptr ? {name}_prepare(rows, cols, narrow_ptr, col_idx, values{sizes}) : NULL;
    free(narrow_ptr);
    return plan;
"
            ),
            true => format!(
                "    {name}_plan *first_band = NULL;
    {name}_plan **link = &first_band;
    int64_t first_row = 0;
    do {{
        int64_t band_rows = ft_count_band_rows(rows, row_ptr, first_row);
        int64_t first_entry = row_ptr[first_row];
        int32_t *band_ptr = ft_narrow_offsets(band_rows, row_ptr + first_row);
        const int32_t *band_idx = FT_SKIP(col_idx, first_entry);
        const ft_real *band_values = FT_SKIP(values, first_entry);
        {name}_plan *band = band_ptr ? {name}_prepare(band_rows, cols, band_ptr, band_idx, band_values{sizes}) : NULL;
        free(band_ptr);
        if (!band) {{
            {name}_free(first_band);
            return NULL;
        }}
        band->first_row = first_row;
        band->first_entry = first_entry;
        *link = band;
        link = &band->next_band;
        first_row += band_rows;
    }} while (first_row < rows);
    return first_band;
"
            ),
        };
        format!(
            "{SOURCE}
{signature} {{
    if (!ft_are_valid_offsets(rows, row_ptr)) {{
        return NULL;
    }}
{body}}}

",
            signature = self.prepare64_signature()
        )
    }
}
