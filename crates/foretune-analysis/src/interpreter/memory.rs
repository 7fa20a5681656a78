//! The contents of memory, as one block sees them.

use rustc_hash::FxHashMap;

use crate::program::{Layout, locate};
use crate::ptx::StateSpace;

/// No GPU has more shared memory for a block than this, and the analysis drops what is stored beyond it.
const MAX_SHARED_BYTES: usize = 1 << 19;

/// A byte's place. An address in shared or local memory has 32 bits.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub space: StateSpace,
    pub address: u64,
    /// The thread whose local memory is meant.
    pub thread: usize,
}

/// Each block starts from the launch's initial memory, and sees no other block's stores.
pub(super) struct Memory<'p> {
    layout: &'p Layout<'p>,
    shared: Vec<u8>,
    /// The bytes that have been written to local memory, by thread and address.
    local: FxHashMap<(usize, u32), u8>,
    /// The bytes that have been written to global memory.
    global: FxHashMap<u64, u8>,
}

/// Reads a little-endian value, in which bytes outside the slice are zero.
#[inline]
fn read_from(bytes: &[u8], offset: usize, length: usize) -> u64 {
    let present = bytes.get(offset..).unwrap_or_default();
    match present.first_chunk() {
        Some(word) => u64::from_le_bytes(*word) & (u64::MAX >> (64 - 8 * length)),
        None => present.iter().take(length).rev().fold(0, |value, byte| value << 8 | u64::from(*byte)),
    }
}

impl<'p> Memory<'p> {
    pub fn new(layout: &'p Layout<'p>) -> Self {
        Self { layout, shared: Vec::new(), local: FxHashMap::default(), global: FxHashMap::default() }
    }

    /// Reads a value of one to eight bytes.
    #[inline]
    pub fn read(&self, Location { space, address, thread }: Location, length: usize) -> u64 {
        let assembled = |byte_at: &dyn Fn(u64) -> u8| {
            (0..length as u64)
                .rev()
                .fold(0, |value, position| value << 8 | u64::from(byte_at(address.wrapping_add(position))))
        };
        match space {
            StateSpace::Shared => read_from(&self.shared, address as u32 as usize, length),
            StateSpace::Local => assembled(&|address| self.local.get(&(thread, address as u32)).copied().unwrap_or(0)),
            _ if self.global.is_empty() => self.initial(address, length),
            _ => assembled(&|address| {
                self.global.get(&address).copied().unwrap_or_else(|| self.initial(address, 1) as u8)
            }),
        }
    }

    #[inline]
    fn initial(&self, address: u64, length: usize) -> u64 {
        let (region, offset) = locate(address);
        self.layout.regions.get(region).map_or(0, |region| read_from(&region.contents, offset as usize, length))
    }

    pub fn write(&mut self, Location { space, address, thread }: Location, length: usize, value: u64) {
        let bytes = &value.to_le_bytes()[..length];
        let addressed = (0..).map(|position| address.wrapping_add(position)).zip(bytes.iter().copied());
        match space {
            StateSpace::Shared => {
                let start = address as u32 as usize;
                if start + length <= MAX_SHARED_BYTES {
                    self.shared.resize(self.shared.len().max(start + length), 0);
                    self.shared[start..][..length].copy_from_slice(bytes);
                }
            }
            StateSpace::Local => self.local.extend(addressed.map(|(address, byte)| ((thread, address as u32), byte))),
            _ => self.global.extend(addressed),
        }
    }
}
