//! The interpreter's results, which a kernel shows by the place that it loads from.

use super::*;

/// Checks that `%result` has the expected value in the thread of this index.
#[track_caller]
fn assert_result(instructions: &str, thread: u32, expected: i64) {
    let body = format!(
        "{instructions} setp.eq.u32 %chosen, %thread, {thread}; setp.eq.and.s32 %right, %result, {expected}, %chosen;
        @%right ld.global.u32 %value, [%data];"
    );
    assert_eq!(
        counts_of_one_warp(&body)[crate::Counter::GlobalLoads],
        1.0,
        "`{instructions}` does not give {expected}"
    );
}

#[test]
fn integer_arithmetic_follows_the_manual() {
    let cases = [
        ("div.s32 %result, -7, 2;", -3),
        ("rem.s32 %result, -7, 2;", -1),
        ("div.u32 %result, -8, 2;", 0x7fff_fffc),
        ("shr.s32 %result, -8, 1;", -4),
        ("shr.u32 %result, -8, 28;", 15),
        ("shr.s32 %result, -8, 40;", -1),
        ("mul.hi.u32 %result, 0x80000000, 6;", 3),
        ("mul.hi.s32 %result, 0x80000000, 6;", -3),
        ("mul.wide.s32 %wide, -2, 0x40000000; shr.s64 %high, %wide, 31; cvt.u32.u64 %result, %high;", -1),
        ("min.u32 %result, -1, 5;", 5),
        ("min.s32 %result, -1, 5;", -1),
        ("cvt.s32.s8 %result, 0x1fe;", -2),
        ("bfe.s32 %result, 0xe0, 4, 4;", -2),
        ("bfe.u32 %result, 0xe0, 4, 4;", 14),
        ("bfi.b32 %result, 5, 0xfff, 4, 4;", 0xf5f),
        ("prmt.b32 %result, 0x44332211, 0x88776655, 0x0415;", 0x1155_2266),
        ("shf.l.wrap.b32 %result, 0x80000000, 1, 1;", 3),
        ("lop3.b32 %result, 12, 10, 1, 0xea;", 9),
        ("clz.b32 %result, 256;", 23),
        ("popc.b32 %result, -1;", 32),
        ("bfind.u32 %result, 256;", 8),
        ("brev.b32 %result, 0x40000000;", 2),
        ("mov.b64 %packed, {7, 9}; mov.b64 {%low, %result}, %packed;", 9),
    ];
    cases.into_iter().for_each(|(instructions, expected)| assert_result(instructions, 0, expected));
}

#[test]
fn floating_point_values_convert_and_compare_as_on_the_device() {
    let cases = [
        ("cvt.rzi.s32.f32 %result, 0fC0200000;", -2),
        ("cvt.rmi.s32.f32 %result, 0fC0200000;", -3),
        ("cvt.rni.s32.f32 %result, 0f40200000;", 2),
        ("cvt.rzi.u32.f32 %result, 0fC0200000;", 0),
        (
            "cvt.rn.f32.s32 %x, -5; fma.rn.f32 %y, %x, %x, 0f41300000; sqrt.rn.f32 %z, %y; cvt.rzi.s32.f32 %result, %z;",
            6,
        ),
        ("setp.geu.f32 %holds, 0f7FC00000, 0f00000000; selp.u32 %result, 1, 2, %holds;", 1),
        ("setp.ge.f32 %holds, 0f7FC00000, 0f00000000; selp.u32 %result, 1, 2, %holds;", 2),
    ];
    cases.into_iter().for_each(|(instructions, expected)| assert_result(instructions, 0, expected));
}

#[test]
fn threads_exchange_values_within_their_segments() {
    let cases = [
        ("shfl.sync.down.b32 %result|%inside, %thread, 4, 31, -1;", 20, 24),
        ("shfl.sync.down.b32 %result, %thread, 4, 0x181f, -1;", 21, 21),
        ("shfl.sync.up.b32 %result, %thread, 4, 0x1800, -1;", 19, 19),
        ("shfl.sync.up.b32 %result, %thread, 4, 0x1800, -1;", 21, 17),
        ("shfl.sync.bfly.b32 %result, %thread, 5, 31, -1;", 20, 17),
        ("shfl.sync.idx.b32 %result, %thread, 1, 0x181f, -1;", 20, 17),
        ("setp.lt.u32 %low, %thread, 3; vote.sync.ballot.b32 %result, %low, -1;", 9, 7),
        ("redux.sync.add.s32 %result, %thread, -1;", 9, 496),
        ("atom.shared.add.u32 %result, [tile], 2;", 9, 18),
    ];
    cases.into_iter().for_each(|(instructions, thread, expected)| assert_result(instructions, thread, expected));
}

#[test]
#[should_panic = "does not give 3"]
fn a_wrong_expectation_is_noticed() {
    assert_result("add.s32 %result, 1, 1;", 0, 3);
}
