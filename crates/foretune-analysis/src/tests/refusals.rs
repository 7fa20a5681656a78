use super::*;

fn refusal(body: &str) -> NoEstimate {
    TestLaunch::of_one_warp(body).analyse().unwrap_err()
}

#[test]
fn an_unknown_instruction_is_named_only_if_it_is_reached() {
    let guarded = |limit| {
        format!(
            "setp.ge.u32 %skips, %thread, {limit}; @%skips bra END; suld.b.1d.b32.trap %x, [%data, {{%thread}}]; END:"
        )
    };
    assert_eq!(refusal(&guarded(1)), NoEstimate::Instruction("suld.b.1d.b32.trap".to_owned()));
    assert!(TestLaunch::of_one_warp(&guarded(0)).analyse().is_ok());
    assert_eq!(
        refusal("call.uni (retval0), vprintf, (param0, param1);"),
        NoEstimate::Instruction("vprintf".to_owned())
    );
}

#[test]
fn a_result_that_cannot_be_computed_matters_only_to_an_address_or_a_branch() {
    let product = "dp4a.u32.u32 %index, %thread, %thread, 0;";
    assert!(TestLaunch::of_one_warp(&format!("{product} st.global.u32 [%data], %index;")).analyse().is_ok());
    let gather = format!("{product} mad.wide.u32 %address, %index, 4, %data; ld.global.f32 %value, [%address];");
    assert_eq!(refusal(&gather), NoEstimate::Value("dp4a.u32.u32".to_owned()));
}

#[test]
fn a_loop_that_cannot_be_followed_is_named() {
    let spin = "WAIT: ld.volatile.global.u32 %flag, [%data]; setp.eq.u32 %unset, %flag, 0; @%unset bra WAIT;";
    assert_eq!(refusal(spin), NoEstimate::Loop("WAIT".to_owned()));
    let queue = "NEXT: atom.global.add.u32 %item, [%data], 1; setp.lt.u32 %more, %item, 1000; @%more bra NEXT;";
    assert_eq!(refusal(queue), NoEstimate::WorkQueue("NEXT".to_owned()));
    let tangle = "setp.eq.u32 %first, %thread, 0; @%first bra B; A: add.s32 %n, %n, 1; B: setp.lt.u32 %more, %n, 9; @%more bra A;";
    assert!(matches!(refusal(tangle), NoEstimate::IrreducibleLoop(_)));
}

#[test]
fn recursion_is_followed_only_so_deep() {
    let functions = ".func again() { call.uni again, (); call.uni again, (); ret; }";
    let launch = TestLaunch { functions, ..TestLaunch::of_one_warp("call.uni again, ();") };
    assert_eq!(launch.analyse().unwrap_err(), NoEstimate::Instruction("again".to_owned()));
}

#[test]
fn malformed_text_is_a_syntax_error() {
    for body in ["ld.global.f32 %value, [%data;", "add.s32 %sum, 0xZ, 1;", "{", "mov.b32 %x, {{{{{{1}}}}}};"] {
        assert!(matches!(refusal(body), NoEstimate::Syntax(_)), "{body}");
    }
}

#[test]
fn resources_are_read_for_the_right_kernel() {
    let log = "ptxas info    : Compiling entry function 'tile2' for 'sm_80'
ptxas info    : Function properties for tile2
ptxas         .     24 bytes stack frame, 20 bytes spill stores, 16 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers, 24 bytes cumulative stack size, 8448 bytes smem, 376 bytes cmem[0]
ptxas info    : Compiling entry function 'tile' for 'sm_80'
ptxas info    : Function properties for tile
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 12 registers, 376 bytes cmem[0]";
    let spilling = Resources {
        registers: 255,
        static_shared_bytes: 8448,
        stack_bytes: 24,
        spill_store_bytes: 20,
        spill_load_bytes: 16,
        code_bytes: None,
    };
    assert_eq!(Resources::from_log(log, "tile2"), Some(spilling));
    assert_eq!(Resources::from_log(log, "tile"), Some(Resources { registers: 12, ..Resources::default() }));
    assert_eq!(Resources::from_log(log, "til"), None);
}
