//! A few rows that share each load of the dense operand, with no fill: their columns are grouped by which rows have them.

use foretune_core::{Parameter, Rule, Settings};
use foretune_tensor::Pattern;

use super::{Format, Layout, Steps, Tally, rows_of, sampled_steps};
use crate::matrix::cpu::space::{LONGEST_TURN, Limits};

pub(super) struct Shared;

impl Format for Shared {
    fn name(&self) -> &'static str {
        "shared"
    }

    fn packer(&self) -> &'static str {
        kernels_file!("formats/shared.c")
    }

    fn has_fill(&self) -> bool {
        false
    }

    fn has_exact_columns(&self) -> bool {
        true
    }

    fn has_one_run(&self) -> bool {
        false
    }

    fn suits(&self, limits: &Limits) -> bool {
        limits.lanes > 1
    }

    fn knobs(&self, _: &Limits) -> Vec<Parameter> {
        vec![Parameter::new("shared_rows", "rows that share loads", [2usize, 3, 4])]
    }

    fn step_shape(&self) -> [&'static str; 2] {
        ["shared_rows", "1"]
    }

    fn unroll_rule(&self) -> Option<Rule> {
        let condition = format!("shared_rows * 2 ** shared_rows * tile * unroll <= {}", 4 * LONGEST_TURN);
        Some(Rule::new(condition, "each set of rows has a loop, and the code must stay short"))
    }

    fn layout(&self, settings: &Settings) -> Layout {
        Layout { height: settings.count("shared_rows").unwrap_or(1), ..Layout::ONE_ENTRY }
    }

    fn runs(&self, Layout { height, .. }: Layout) -> Vec<Vec<usize>> {
        (1..1 << height).rev().map(|bits| (0..height).filter(|down| bits >> down & 1 == 1).collect()).collect()
    }

    fn steps(&self, layout: Layout, pattern: &Pattern) -> Steps {
        let (rows, mut columns) = (|group| rows_of(group, layout, pattern), Vec::<u32>::new());
        sampled_steps(
            layout,
            pattern,
            |group| rows(group).map(<[u32]>::len).sum(),
            |group| {
                columns.clear();
                columns.extend(rows(group).flatten());
                columns.sort();
                columns.dedup();
                Tally { steps: columns.len() as u32, left_out: 0 }
            },
        )
    }
}
