//! NumPy's `.npy` files.

use foretune_core::Element;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

/// The array in row-major order, as little-endian elements of the wanted type, which must hold every value.
pub(crate) fn read(mut file: &[u8], wanted: Element) -> Result<Vec<u8>, String> {
    if file.starts_with(b"PK") {
        return Err("it is an archive, as `numpy.savez` writes; save the one array with `numpy.save`".to_owned());
    }
    let header = NpyHeader::from_reader(&mut file).map_err(|cause| format!("it is not a whole .npy file: {cause}"))?;
    let unsupported = || format!("its type is {}, and not a plain integer or real one", header.dtype().descr());
    let DType::Plain(kind) = header.dtype() else { return Err(unsupported()) };
    let stored = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Int, 1) => Element::I8,
        (TypeChar::Int, 2) => Element::I16,
        (TypeChar::Int, 4) => Element::I32,
        (TypeChar::Int, 8) => Element::I64,
        (TypeChar::Uint | TypeChar::Bool, 1) => Element::U8,
        (TypeChar::Uint, 2) => Element::U16,
        (TypeChar::Uint, 4) => Element::U32,
        (TypeChar::Uint, 8) => Element::U64,
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float, 4) => Element::F32,
        (TypeChar::Float, 8) => Element::F64,
        // NumPy has no bfloat16 of its own, and saves that of `ml_dtypes` as two raw bytes.
        (TypeChar::RawData, 2) if wanted == Element::Bf16 => Element::Bf16,
        _ => return Err(unsupported()),
    };
    let (shape, width) = (header.shape(), stored.bytes());
    if shape.iter().try_fold(width as u64, |bytes, extent| bytes.checked_mul(*extent)) != Some(file.len() as u64) {
        return Err(format!(
            "it is truncated or damaged: {} bytes follow a header for {shape:?} of {stored}",
            file.len()
        ));
    }
    let (is_big, is_fortran) = (kind.endianness() == Endianness::Big, header.order() == Order::Fortran);
    if stored == wanted && !is_big && !is_fortran {
        return Ok(file.to_vec());
    }
    let mut converted = vec![0; file.len() / width * wanted.bytes()];
    for (index, into) in converted.chunks_exact_mut(wanted.bytes()).enumerate() {
        // The last axis is the fastest in `index`, and the slowest in a Fortran array.
        let turn =
            |(place, rest), extent: &u64| (place * *extent as usize + rest % *extent as usize, rest / *extent as usize);
        let place = if is_fortran { shape.iter().rev().fold((0, index), turn).0 } else { index };
        let one = &mut [0; 8][..width];
        one.copy_from_slice(&file[place * width..][..width]);
        if is_big {
            one.reverse();
        }
        let held = match stored.read_whole(one) {
            Some(whole) => wanted.write_whole(whole, into),
            None => wanted.write(stored.read(one), into),
        };
        if !held {
            return Err(format!("element {index} is {}, which {wanted} cannot hold", stored.read(one)));
        }
    }
    Ok(converted)
}
