//! The addresses that the analysis gives to buffers and variables.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::launch::{Argument, Launch};
use crate::ptx::{StateSpace, Variable};

/// Each global or constant array has a region of addresses of its own, and begins in the middle of it. An address just
/// outside an array then still tells which array was meant.
const REGION_BITS: u32 = 40;
const REGION_MIDDLE: u64 = 1 << (REGION_BITS - 1);
/// A generic address at or above one of these is in shared or in local memory.
const SHARED_WINDOW: u64 = 1 << 60;
const LOCAL_WINDOW: u64 = 1 << 61;
/// Dynamic shared memory begins after the most static shared memory that a kernel can have.
const DYNAMIC_SHARED_ADDRESS: u64 = 48 << 10;

/// An array in global or constant memory.
pub(crate) struct Region<'a> {
    pub name: &'a str,
    pub bytes: u64,
    pub contents: Cow<'a, [u8]>,
    pub is_constant: bool,
}

#[derive(Default)]
pub(crate) struct Layout<'a> {
    pub regions: Vec<Region<'a>>,
    addresses: FxHashMap<&'a str, u64>,
    shared_bytes: u64,
    local_bytes: u64,
}

/// The amount that converts an address in this space to a generic one.
pub(crate) fn window_of(space: StateSpace) -> u64 {
    match space {
        StateSpace::Shared => SHARED_WINDOW,
        StateSpace::Local => LOCAL_WINDOW,
        StateSpace::Global | StateSpace::Const | StateSpace::Param => 0,
    }
}

/// The index of the region that a global or constant address lies in, and its offset from the start of the array.
#[inline]
pub(crate) fn locate(address: u64) -> (usize, i64) {
    let offset = (address & ((1 << REGION_BITS) - 1)) as i64 - REGION_MIDDLE as i64;
    (((address >> REGION_BITS) as usize).wrapping_sub(1), offset)
}

impl<'a> Layout<'a> {
    /// Returns the value of each of a launch's arguments.
    pub fn place_arguments(&mut self, launch: &Launch<'a>) -> Vec<u64> {
        let place = |argument: &Argument<'a>| match *argument {
            Argument::Scalar(bits) => bits,
            Argument::Pointer(buffer) => self.add_region(Region {
                name: buffer.name,
                bytes: buffer.bytes,
                contents: buffer.contents.into(),
                is_constant: false,
            }),
        };
        launch.arguments.iter().map(place).collect()
    }

    fn add_region(&mut self, region: Region<'a>) -> u64 {
        self.regions.push(region);
        ((self.regions.len() as u64) << REGION_BITS) + REGION_MIDDLE
    }

    /// A variable's address in its own space. It is placed when it is first asked for.
    pub fn address_of(&mut self, variable: &Variable<'a>, launch: &Launch<'a>) -> u64 {
        if let Some(address) = self.addresses.get(variable.name) {
            return *address;
        }
        let append = |used_bytes: &mut u64| {
            let address = used_bytes.checked_next_multiple_of(variable.alignment).unwrap_or(0);
            *used_bytes = address.saturating_add(variable.bytes);
            address
        };
        let address = match variable.space {
            StateSpace::Shared if variable.bytes == 0 => DYNAMIC_SHARED_ADDRESS,
            StateSpace::Shared => append(&mut self.shared_bytes),
            StateSpace::Local | StateSpace::Param => append(&mut self.local_bytes),
            StateSpace::Global | StateSpace::Const => {
                let given = launch.constants.iter().find(|constant| constant.name == variable.name);
                self.add_region(Region {
                    name: variable.name,
                    bytes: variable.bytes,
                    contents: given.map_or_else(|| variable.initial.clone().into(), |given| given.contents.into()),
                    is_constant: variable.space == StateSpace::Const,
                })
            }
        };
        *self.addresses.entry(variable.name).or_insert(address)
    }

    /// The space that a generic address points into.
    pub fn space_of(&self, address: u64) -> StateSpace {
        if address >= LOCAL_WINDOW {
            StateSpace::Local
        } else if address >= SHARED_WINDOW {
            StateSpace::Shared
        } else if self.regions.get(locate(address).0).is_some_and(|region| region.is_constant) {
            StateSpace::Const
        } else {
            StateSpace::Global
        }
    }
}
