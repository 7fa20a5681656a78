use super::*;
use crate::Counter::*;

/// Each thread loads from `data` at this many bytes times its index, plus an offset.
fn global_load(opcode: &str, stride: u32, offset: u32) -> Counts {
    counts_of_one_warp(&format!(
        "mad.wide.u32 %address, %thread, {stride}, %data; {opcode} %value, [%address+{offset}];"
    ))
}

fn shared_access(stride: u32, accesses: &str) -> Counts {
    counts_of_one_warp(&format!("mov.u32 %base, tile; mad.lo.s32 %address, %thread, {stride}, %base; {accesses}"))
}

#[test]
fn a_global_request_takes_the_sectors_and_lines_that_its_threads_touch() {
    // Each case is a stride and an offset in bytes, and then the sectors and the lines.
    for (stride, offset, sectors, lines) in
        [(4, 0, 4, 1), (4, 4, 5, 2), (8, 0, 8, 2), (32, 0, 32, 8), (128, 0, 32, 32), (0, 0, 1, 1)]
    {
        let counts = global_load("ld.global.f32", stride, offset);
        let found = [counts[GlobalLoads], counts[LoadSectors], counts[GlobalLines]];
        assert_eq!(found, [1, sectors, lines].map(f64::from), "stride {stride}, offset {offset}");
    }
    assert_eq!(global_load("ld.global.v4.f32", 16, 0)[LoadSectors], 16.0);
    assert_eq!(global_load("ld.global.u8", 1, 0)[LoadSectors], 1.0);
}

#[test]
fn a_generic_address_is_counted_in_the_space_that_it_points_into() {
    assert_eq!(global_load("ld.f32", 4, 0)[LoadSectors], 4.0);
    let counts =
        shared_access(128, "cvt.u64.u32 %wide, %address; cvta.shared.u64 %generic, %wide; ld.f32 %value, [%generic];");
    assert_eq!([counts[GlobalLoads], counts[SharedWavefronts]], [0.0, 32.0]);
}

#[test]
fn a_sector_that_the_block_has_loaded_hits() {
    let body = "mad.wide.u32 %address, %thread, 4, %data; ld.global.f32 %left, [%address]; ld.global.f32 %right, [%address+4];";
    let counts = counts_of_one_warp(body);
    assert_eq!([counts[LoadSectors], counts[MissedSectors]], [9.0, 5.0]);
}

#[test]
fn a_second_pass_hits_only_if_the_first_fits_in_the_cache() {
    let missed_sectors = |lines: u32| {
        let body = format!(
            "mov.u32 %pass, 0;
            PASS: mad.wide.u32 %address, %thread, 4, %data; mov.u32 %line, 0;
            LINE: ld.global.f32 %value, [%address]; add.s64 %address, %address, 128; add.s32 %line, %line, 1;
            setp.lt.u32 %more, %line, {lines}; @%more bra LINE;
            add.s32 %pass, %pass, 1; setp.lt.u32 %again, %pass, 2; @%again bra PASS;"
        );
        counts_of_one_warp(&body)[MissedSectors] / (4.0 * f64::from(lines))
    };
    // Each of 32 blocks has 40 lines of the 160 KiB that their reserved shared memory leaves.
    assert_eq!([missed_sectors(30), missed_sectors(1000)], [1.0, 2.0]);
}

#[test]
fn a_shared_request_takes_a_pass_for_each_word_of_its_fullest_bank() {
    for (stride_words, passes) in [(0, 1), (1, 1), (2, 2), (3, 1), (8, 8), (32, 32), (33, 1)] {
        let counts = shared_access(4 * stride_words, "ld.shared.f32 %value, [%address];");
        assert_eq!(
            [counts[SharedWavefronts], counts[BankConflicts]],
            [passes, passes - 1].map(f64::from),
            "{stride_words}"
        );
    }
}

#[test]
fn wide_shared_requests_take_several_passes_that_are_no_conflicts() {
    for (opcode, stride, passes, conflicts) in
        [("f64", 8, 2, 0), ("f64", 16, 4, 2), ("v4.f32", 16, 4, 0), ("v4.f32", 128, 32, 28), ("v4.f32", 0, 2, 0)]
    {
        let counts = shared_access(stride, &format!("ld.shared.{opcode} %value, [%address];"));
        assert_eq!(
            [counts[SharedWavefronts], counts[BankConflicts]],
            [passes, conflicts].map(f64::from),
            "{opcode} {stride}"
        );
    }
}

#[test]
fn atomic_updates_of_one_shared_word_take_turns() {
    assert_eq!(shared_access(0, "red.shared.add.u32 [%address], 1;")[SharedWavefronts], 32.0);
}

#[test]
fn neighbouring_shared_loads_merge_only_if_they_are_aligned_and_no_store_intervenes() {
    let loads = Vec::from_iter((0..4).map(|word| format!("ld.shared.f32 %value{word}, [%address+{}];", 4 * word)));
    let requests = |stride, accesses: String| shared_access(stride, &accesses)[SharedRequests];
    assert_eq!([16, 8, 4].map(|stride| requests(stride, loads.concat())), [1.0, 2.0, 4.0]);
    assert_eq!(requests(16, loads.join("st.shared.f32 [%base+8192], %thread;")), 4.0 + 3.0);
}

#[test]
fn a_gather_follows_the_real_indices_even_through_shared_memory() {
    let direct = "mad.wide.u32 %slot, %thread, 4, %indices; ld.global.u32 %index, [%slot];";
    // The second warp's indices reach the first warp, and the first's the second.
    let staged = "mad.wide.u32 %slot, %thread, 4, %indices; ld.global.u32 %own, [%slot];
        mov.u32 %base, tile; mad.lo.s32 %place, %thread, 4, %base; st.shared.u32 [%place], %own; bar.sync 0;
        xor.b32 %other, %place, 128; ld.shared.u32 %index, [%other];";
    let indices = Vec::from_iter((0..64).map(|thread| if thread < 32 { 7 } else { 100 * thread }));
    for load_index in [direct, staged] {
        let body = format!("{load_index} mad.wide.u32 %address, %index, 4, %data; ld.global.f32 %value, [%address];");
        let analysis =
            TestLaunch { threads: 64, indices: &indices, ..TestLaunch::of_one_warp(&body) }.analyse().unwrap();
        assert_eq!(analysis.totals()[LoadSectors], 8.0 + 1.0 + 32.0);
        assert_eq!(Vec::from_iter(analysis.traffic.iter().map(|array| array.is_gathered)), [true, false]);
    }
}

#[test]
fn independent_loads_are_in_flight_together_and_chained_ones_are_not() {
    let exposed_misses = |second_address: &str| {
        let body = format!(
            "mad.wide.u32 %address, %thread, 8, %data; ld.global.u64 %left, [%address]; add.s64 %chained, %address, %left;
            ld.global.u64 %right, [{second_address}+4096]; add.s64 %sum, %left, %right; st.global.u64 [%address], %sum;"
        );
        counts_of_one_warp(&body)[ExposedMisses]
    };
    assert_eq!([exposed_misses("%address"), exposed_misses("%chained")], [1.0, 2.0]);
}

#[test]
fn an_asynchronous_copy_is_a_global_load_and_a_shared_store_in_one_instruction() {
    let counts = shared_access(
        16,
        "mad.wide.u32 %from, %thread, 16, %data; cp.async.cg.shared.global [%address], [%from], 16; cp.async.wait_all;",
    );
    assert_eq!(
        [counts[LoadStore], counts[LoadSectors], counts[SharedWavefronts], counts[ExposedMisses]],
        [1.0, 16.0, 4.0, 1.0]
    );
}

#[test]
fn a_tensor_core_product_and_its_fragments_are_counted() {
    let counts = shared_access(
        128,
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%a0, %a1, %a2, %a3}, [%address];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%c0, %c1, %c2, %c3}, {%a0, %a1, %a2, %a3}, {%b0, %b1}, {%c0, %c1, %c2, %c3};",
    );
    // The eight rows of each matrix fall on the same banks.
    assert_eq!([counts[SharedWavefronts], counts[Tensor], counts[TensorMultiplyAdds]], [32.0, 1.0, 2048.0]);
}
