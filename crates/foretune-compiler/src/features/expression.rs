//! The features of an expression. They name no index or operand, so a cost model can compare any two expressions.

use super::work::distinct_elements;
use super::{Named, program};
use crate::compute::{IndexKind, Input, Nest, Plans, Read, Subscript, VALUE};

/// Describes the default plan's lead nest at its sizes. Most of the features describe its innermost loop's last term.
pub(super) fn features(plans: &Plans) -> Named {
    let plan = &plans.plans[0];
    let lead = program::lead(plans, plan);
    let terms = lead.inner().terms();
    let factors = Vec::from_iter(terms[terms.len() - 1].leaves().into_iter().filter_map(|leaf| match leaf {
        Input::Read(read) if read.buffer != VALUE => Some(read),
        _ => None,
    }));
    // These nests make up the lead's statement, where that has several reductions.
    let nests = plan.steps.iter().map(|step| plans.nest(step));
    let writers = Vec::from_iter(nests.filter(|nest| nest.output.buffer == lead.output.buffer));
    let dense_elements = distinct_elements(writers.iter().flat_map(|nest| nest.all_reads()).chain([&lead.output]));

    let log_extents = |kind| Vec::from_iter(lead.dense(kind).iter().map(|index| lead.volume(&[*index]).ln()));
    let log_output_extents = log_extents(IndexKind::Output);
    let log_reduction_extents = log_extents(IndexKind::Reduced);
    let points = plans.work(lead) / terms.len() as f64;
    let log_reuse = |read: &Read| (points / read.length()).ln();
    let log_factor_reuse = Vec::from_iter(factors.iter().map(|factor| log_reuse(factor)));

    let fraction_of_factors = |predicate: &dyn Fn(&Read) -> bool| {
        factors.iter().filter(|factor| predicate(factor)).count() as f64 / factors.len().max(1) as f64
    };
    let last_output = lead.indices.iter().rposition(|index| index.kind == IndexKind::Output);
    let is_along_output = |factor: &Read| last_mode_indices(factor).any(|index| last_output == Some(index));
    let is_along_reduction =
        |factor: &Read| last_mode_indices(factor).any(|index| lead.indices[index].kind == IndexKind::Reduced);
    let is_gathered = |factor: &Read| lead.modes().iter().any(|index| factor.uses(*index));
    let is_shifted = |factor: &Read| factor.subscripts.iter().any(is_shifted);
    let is_strided =
        |factor: &Read| factor.subscripts.iter().flat_map(|subscript| &subscript.steps).any(|(_, step)| step.abs() > 1);

    vec![
        ("expression_log_terms", (term_count(&writers) as f64).ln()),
        ("expression_factors", factors.len() as f64),
        ("expression_walked_indices", lead.modes().len() as f64),
        ("expression_walked_outputs", lead.output_modes() as f64),
        ("expression_is_like", f64::from(lead.has_sparse_output())),
        // These describe the dense loops.
        ("expression_output_indices", log_output_extents.len() as f64),
        ("expression_summed_indices", log_reduction_extents.len() as f64),
        ("expression_log_last_output", log_output_extents.last().copied().unwrap_or(0.0)),
        ("expression_log_longest_output", max_or_zero(&log_output_extents)),
        ("expression_log_longest_sum", max_or_zero(&log_reduction_extents)),
        // Reuse is how often an element of a dense factor is read, or how often an element of the output is updated.
        ("expression_log_least_reuse", log_factor_reuse.iter().copied().reduce(f64::min).unwrap_or(0.0)),
        ("expression_log_most_reuse", max_or_zero(&log_factor_reuse)),
        ("expression_log_output_reuse", log_reuse(&lead.output)),
        ("expression_log_dense_bytes", (dense_elements * plans.instance.dtype.bytes() as f64).ln()),
        // These are the fractions of the dense factors that have each access pattern.
        ("expression_along_output", fraction_of_factors(&is_along_output)),
        ("expression_along_sum", fraction_of_factors(&is_along_reduction)),
        ("expression_gathered", fraction_of_factors(&is_gathered)),
        ("expression_shifted", fraction_of_factors(&is_shifted)),
        ("expression_strided", fraction_of_factors(&is_strided)),
    ]
}

/// The terms of a sum that these nests compute in turn. What a later nest reads of the output is no term of it.
fn term_count(nests: &[&Nest]) -> usize {
    let terms = |nest: &&Nest| nest.body.as_ref().map_or(0, |body| body.terms().len()) + nest.addends();
    nests.iter().map(terms).sum::<usize>() - nests[1..].iter().filter(|nest| nest.reads_output()).count()
}

/// The indices in a read's last subscript, along which its elements are adjacent in memory.
fn last_mode_indices(read: &Read) -> impl Iterator<Item = usize> {
    read.subscripts.last().into_iter().flat_map(|subscript| &subscript.steps).map(|(index, _)| *index)
}

/// Whether a subscript moves, and is more than a lone index.
fn is_shifted(subscript: &Subscript) -> bool {
    subscript.steps.first().is_some_and(|(index, _)| !subscript.is_index(*index))
}

fn max_or_zero(values: &[f64]) -> f64 {
    values.iter().copied().reduce(f64::max).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use foretune_core::DType;

    use super::*;
    use crate::{Instance, Kernel};

    fn features_of(text: &str) -> Named {
        let kernel = Kernel::parse("k.ft", text).unwrap();
        let instance = Instance::new(&kernel, DType::F32, &Default::default(), &Default::default()).unwrap();
        features(&Plans::new(&instance, instance.symbols(None)))
    }

    #[test]
    fn the_features_of_a_matrix_product_ignore_names_and_match_a_calculation_by_hand() {
        let product = features_of("dense A[8, 2]\ndense B[2, 4]\noutput C[8, 4]\nC[i, j] = A[i, k] * B[k, j]");
        assert_eq!(product, features_of("dense P[8, 2]\ndense Q[2, 4]\noutput R[8, 4]\nR[k, a] = Q[i, a] * P[k, i]"));
        let feature =
            |suffix: &str| product.iter().find(|(name, _)| *name == format!("expression_{suffix}")).unwrap().1;
        let logs = ["log_least_reuse", "log_most_reuse", "log_output_reuse", "log_last_output"].map(feature);
        assert_eq!(logs, [4.0, 8.0, 2.0, 4.0].map(f64::ln));
        assert_eq!(["along_output", "along_sum", "shifted"].map(feature), [0.5, 0.5, 0.0]);
    }
}
