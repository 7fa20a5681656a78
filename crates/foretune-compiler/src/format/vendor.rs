//! The packer of cuSPARSE's sliced and blocked formats, and the options of `kernels/formats/vendor.c`.

use super::options::Options;
use super::packer::{Call, Packer, Source};

c_options! {
    /// The format in which a vendor's library gets the matrix.
    struct VendorOptions as ft_vendor_options {
        /// The transpose is stored.
        is_transposed: bool,
        /// The format is BSR. Otherwise it is Sliced-ELL.
        has_blocks: bool,
        /// The rows in a slice, or in a block.
        height: usize,
    }
}

pub(super) fn call(is_transposed: bool, has_blocks: bool, height: usize) -> Call {
    Call::new(Packer::Vendor).with(VendorOptions { is_transposed, has_blocks, height })
}

pub(super) fn sources() -> Vec<Source> {
    vec![VendorOptions::definition().into(), kernels_file!("formats/vendor.c").into()]
}
