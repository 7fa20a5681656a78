//! `prepare64`. The builds here cut even small matrices into bands.

use foretune_core::{DType, SeededRng};
use rand::SeedableRng;

use crate::support::driver::Build;
use crate::support::exported_program::export_label;
use crate::support::programs::schedule::*;
use crate::support::programs::templates::*;
use crate::support::random_program::random_cpu;
use crate::support::seeds::check_each;

const IN_BANDS: Platform = Platform {
    build: Build::Host(
        "-O1 -march=native -fopenmp -fsanitize=address -Wall -Wextra -Werror -DFT_MAX_WHOLE_ENTRIES=400",
    ),
    ..SANITIZED_C
};

#[test]
fn programs_give_the_same_results_band_by_band() {
    let templates = [GRAPH_CONVOLUTION, ATTENTION, CONJUGATE_GRADIENTS, JACOBI, ACCUMULATED_SPMV, SDDMM, RANGED_SPMM];
    check_each(21, &templates, |template, rng, report| {
        Schedule::random(template.at_random_sizes(rng), random_cpu, rng, report).verify(IN_BANDS, rng, report);
    });
    assert_random_programs_are_correct(22, 8, IN_BANDS);
}

#[test]
fn only_a_program_whose_rows_are_independent_takes_any_number_of_entries() {
    let rng = &mut SeededRng::seed_from_u64(0);
    for (template, has_bands) in
        [(MIN_PLUS_VECTOR, true), (RANGED_SPMM, true), (SDDMM, true), (CONJUGATE_GRADIENTS, false), (JACOBI, false)]
    {
        let schedule = Schedule::with_default(template.at_random_sizes(rng), DType::F32, random_cpu(rng));
        let export = schedule.task.export(&schedule.config, None, export_label()).unwrap();
        let (_, header) = &export.files[1];
        assert!(header.contains("op_prepare64("), "{header}");
        assert_eq!(header.contains("may have 2^31 entries or more"), has_bands, "{header}");
    }
}
