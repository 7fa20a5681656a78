// WGSL has no infinite constants, and a device may assume that no value is NaN. Both are therefore handled as bits.
const FT_SIGN_BIT = 0x80000000u;
const FT_MIN_NORMAL_BITS = 0x00800000u;
const FT_INFINITY_BITS = 0x7f800000u;
const FT_NAN_BITS = 0x7fc00000u;

// Returns the bits of the absolute value.
fn ft_unsigned_bits(value: f32) -> u32 {
    return bitcast<u32>(value) & ~FT_SIGN_BIT;
}

fn ft_is_nan(value: f32) -> bool {
    return ft_unsigned_bits(value) > FT_INFINITY_BITS;
}

// Returns `value`, unless the condition holds. It then returns the number that has these bits.
fn ft_unless(value: f32, condition: bool, bits: u32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(value), bits, condition));
}
