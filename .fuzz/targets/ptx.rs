#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| foretune_fuzz::ptx(bytes));
