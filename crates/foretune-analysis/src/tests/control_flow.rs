use super::*;
use crate::Counter::*;

/// Threads below the limit run one side, and the others the other.
fn two_sides(limit: u32, length: usize) -> String {
    let side = additions(length);
    format!(
        "setp.ge.u32 %other, %thread, {limit}; @%other bra ELSE; {side} bra.uni JOIN; ELSE: {side} JOIN: mul.rn.f64 %x, %x, %x;"
    )
}

/// A loop of one addition, which runs while `%counter` is below `%end`, and at least once.
const LOOP: &str = "LOOP: add.rn.f32 %sum, %sum, %sum; add.s32 %counter, %counter, 1; setp.lt.s32 %more, %counter, %end; @%more bra LOOP;";

#[test]
fn a_divergent_warp_runs_both_sides_and_reconverges() {
    let counts = counts_of_one_warp(&two_sides(8, 20));
    assert_eq!([counts[Fp32], counts[Fp64], counts[Branches], counts[DivergentBranches]], [40.0, 1.0, 1.0, 1.0]);
    let shared_instructions = counts.instructions() - 40.0;
    assert_eq!(counts[ThreadInstructions], 20.0 * 8.0 + 20.0 * 24.0 + 32.0 * shared_instructions);
}

#[test]
fn warps_that_each_take_one_side_do_not_diverge() {
    let body = two_sides(32, 20);
    let counts = TestLaunch { threads: 64, ..TestLaunch::of_one_warp(&body) }.totals();
    assert_eq!([counts[Fp32], counts[Branches], counts[DivergentBranches]], [40.0, 2.0, 0.0]);
}

#[test]
fn a_short_branch_is_predicated_and_so_issues_both_sides() {
    let counts = counts_of_one_warp(&two_sides(32, 3));
    assert_eq!([counts[Fp32], counts[Branches]], [6.0, 0.0]);
}

#[test]
fn a_cold_block_that_is_placed_after_the_end_still_reconverges() {
    let body = format!(
        "setp.eq.u32 %rare, %thread, 0; @%rare bra COLD; JOIN: mul.rn.f64 %x, %x, %x; ret; COLD: {} bra.uni JOIN;",
        additions(20)
    );
    assert_eq!(counts_of_one_warp(&body)[Fp64], 1.0);
}

#[test]
fn a_loop_of_any_length_is_counted_exactly_in_a_few_steps() {
    for iterations in (1..40).chain([1000, 1_000_000_007]) {
        let analysis = TestLaunch::of_one_warp(&format!("mov.u32 %counter, 0; mov.u32 %end, {iterations}; {LOOP}"))
            .analyse()
            .unwrap();
        assert_close(analysis.totals()[Fp32], iterations.into(), 1e-12);
        assert!(analysis.interpreted_steps < 200, "{iterations} iterations took {} steps", analysis.interpreted_steps);
    }
}

#[test]
fn a_counter_may_fall_through_zero_until_it_equals_its_end() {
    let body = "mov.u32 %counter, 3000; LOOP: add.rn.f32 %sum, %sum, %sum; add.s32 %counter, %counter, -3;
        setp.ne.s32 %more, %counter, -6000; @%more bra LOOP;";
    assert_close(counts_of_one_warp(body)[Fp32], 3000.0, 1e-12);
}

#[test]
fn threads_leave_a_loop_one_by_one() {
    let counts = counts_of_one_warp(&format!("mov.u32 %counter, 0; mad.lo.s32 %end, %thread, 1000, 1000; {LOOP}"));
    assert_close(counts[Fp32], 32_000.0, 1e-12);
    assert_eq!(counts[DivergentBranches], 31.0);
    // On average, 16.5 of the 32 threads are still in the loop.
    assert_close(counts[ThreadInstructions] / counts.instructions(), 16.5, 1e-3);
}

#[test]
fn a_triangular_nest_is_estimated_closely() {
    let body = format!(
        "mov.u32 %end, 1; OUTER: mov.u32 %counter, 0; {LOOP} add.s32 %end, %end, 1; setp.le.s32 %again, %end, 10000; @%again bra OUTER;"
    );
    assert_close(counts_of_one_warp(&body)[Fp32], 10_000.0 * 10_001.0 / 2.0, 0.01);
}

#[test]
fn a_loop_that_ends_on_loaded_data_is_not_extrapolated() {
    let body = "mov.u32 %counter, 0; LOOP: add.rn.f32 %sum, %sum, %sum; mad.wide.u32 %slot, %counter, 4, %indices; ld.global.u32 %found, [%slot];
        add.s32 %counter, %counter, 1; setp.eq.u32 %absent, %found, 0; setp.lt.and.s32 %more, %counter, 1000, %absent; @%more bra LOOP;";
    let indices = Vec::from_iter((0..1000).map(|position| u32::from(position == 77)));
    assert_eq!(TestLaunch { indices: &indices, ..TestLaunch::of_one_warp(body) }.totals()[Fp32], 78.0);
}

#[test]
fn a_loop_that_counts_the_length_of_a_later_one_is_run_in_full() {
    let body = format!(
        "mov.u32 %position, 0; mov.u32 %end, 0; COUNT: mad.wide.u32 %slot, %position, 4, %indices; ld.global.u32 %found, [%slot];
        add.s32 %end, %end, %found; add.s32 %position, %position, 1; setp.lt.s32 %again, %position, 1000; @%again bra COUNT;
        mov.u32 %counter, 0; {LOOP}"
    );
    let indices = Vec::from_iter((0..1000).map(|position| u32::from(position >= 700)));
    assert_close(TestLaunch { indices: &indices, ..TestLaunch::of_one_warp(&body) }.totals()[Fp32], 300.0, 1e-12);
}

#[test]
fn a_loop_that_stages_the_length_of_a_later_one_stores_every_element() {
    let body = format!(
        "mov.u32 %base, tile; mov.u32 %position, 0; STAGE: mad.lo.s32 %slot, %position, 4, %base; st.shared.u32 [%slot], %position;
        add.s32 %position, %position, 1; setp.lt.s32 %again, %position, 1000; @%again bra STAGE;
        ld.shared.u32 %end, [tile+400]; mov.u32 %counter, 0; {LOOP}"
    );
    assert_close(counts_of_one_warp(&body)[Fp32], 100.0, 1e-12);
}

#[test]
fn work_that_fills_only_the_middle_of_the_grid_is_not_taken_for_all_of_it() {
    let body = format!(
        "sub.s32 %offset, %block, 5000; abs.s32 %distance, %offset; setp.ge.s32 %outside, %distance, 500; @%outside bra END;
        mov.u32 %counter, 0; mov.u32 %end, 1000; {LOOP} END:"
    );
    assert_close(TestLaunch { blocks: 10_000, ..TestLaunch::of_one_warp(&body) }.totals()[Fp32], 999_000.0, 0.15);
}

#[test]
fn a_floating_point_branch_takes_many_samples_only_if_it_depends_on_the_block() {
    let steps = |operand: &str| {
        let body = format!(
            "cvt.rn.f32.u32 %real, {operand}; setp.lt.f32 %skips, %real, 0f00000000; @%skips bra END; {} END:",
            additions(20)
        );
        TestLaunch { blocks: 10_000, ..TestLaunch::of_one_warp(&body) }.analyse().unwrap().interpreted_steps
    };
    assert!(steps("%block") > 20 * steps("%thread"));
}

#[test]
fn the_last_block_counts_only_its_threads_that_are_in_range() {
    let body = format!(
        "mad.lo.s32 %element, %block, 256, %thread; setp.ge.u32 %outside, %element, 25633; @%outside bra END; {} END:",
        additions(20)
    );
    // The 25,633 elements take 100 whole blocks of 8 warps, and 2 warps of one more.
    assert_close(
        TestLaunch { blocks: 101, threads: 256, ..TestLaunch::of_one_warp(&body) }.totals()[Fp32],
        20.0 * 802.0,
        1e-12,
    );
}

#[test]
fn the_longest_row_of_a_sparse_matrix_is_found_among_many_blocks() {
    let lengths = (0..50_000).map(|row| if row == 31_337 { 9000 } else { 2 });
    let offsets = Vec::from_iter(
        [0].into_iter().chain(lengths).scan(0, |offset, length| Some(*offset + length).inspect(|next| *offset = *next)),
    );
    let body = format!(
        "mad.wide.u32 %slot, %block, 4, %indices; ld.global.u32 %counter, [%slot]; ld.global.u32 %end, [%slot+4]; {LOOP}"
    );
    let analysis =
        TestLaunch { blocks: 50_000, indices: &offsets, ..TestLaunch::of_one_warp(&body) }.analyse().unwrap();
    assert_close(analysis.longest_block[Fp32], 9000.0, 1e-12);
}

#[test]
fn a_called_function_is_followed_with_its_arguments_and_its_result() {
    let functions = ".func (.param .b32 result) triple(.param .b32 argument) {
        ld.param.u32 %r1, [argument]; mul.lo.s32 %r2, %r1, 3; st.param.b32 [result+0], %r2; ret; }";
    let call = "{ .param .b32 param0; st.param.b32 [param0+0], %end; .param .b32 retval0;
        call.uni (retval0), triple, (param0); ld.param.b32 %end, [retval0+0]; }";
    let body = format!("mov.u32 %end, 5; {call} {call} mov.u32 %counter, 0; {LOOP}");
    assert_close(TestLaunch { functions, ..TestLaunch::of_one_warp(&body) }.totals()[Fp32], 45.0, 1e-12);
}

#[test]
fn an_indexed_branch_runs_each_case_that_a_thread_takes() {
    let case = additions(20);
    let body = format!(
        "and.b32 %case, %thread, 2; TABLE: .branchtargets A, B, C; brx.idx %case, TABLE; A: {case} ret; B: {case} {case} ret; C: {case}"
    );
    assert_eq!(counts_of_one_warp(&body)[Fp32], 40.0);
}

#[test]
fn copies_fixed_offsets_and_joined_predicates_cost_nothing() {
    let base = counts_of_one_warp("").instructions();
    let added = |body: &str| counts_of_one_warp(body).instructions() - base;
    assert_eq!(added("mov.u32 %copy, %thread; cvta.to.global.u64 %global, %data; neg.f32 %negated, %x;"), 0.0);
    assert_eq!(
        added(
            "mul.wide.u32 %offset, %thread, 4; add.s64 %sum, %data, %offset; add.s64 %next, %sum, 64; st.global.u32 [%next], %thread;"
        ),
        2.0
    );
    assert_eq!(added("setp.lt.u32 %low, %thread, 9; setp.gt.u32 %high, %thread, 3; and.pred %both, %low, %high;"), 2.0);
}
