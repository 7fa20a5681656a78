//! Compressed sparse rows.

use super::{Dimension, Format, Layout, LayoutField, Limits, Outputs, Properties};

#[derive(Debug)]
pub(super) struct Csr;

impl Format for Csr {
    fn name(&self) -> &'static str {
        "csr"
    }

    fn packer(&self) -> &'static str {
        include_str!("packer.c")
    }

    fn properties(&self) -> Properties {
        Properties::default()
    }

    fn serves(&self) -> &'static [Outputs] {
        Outputs::ALL
    }

    fn has_exact_columns(&self) -> bool {
        true
    }

    fn dimensions(&self, _: &Limits) -> Vec<Dimension> {
        Vec::new()
    }

    fn layout(&self, _: &dyn Fn(LayoutField) -> usize) -> Layout {
        Layout::ONE_ENTRY
    }
}
