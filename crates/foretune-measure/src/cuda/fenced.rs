//! Device memory between two stretches of poison, which show a write that went past it.

use foretune_core::Failure;

use super::driver::{Memory, Stream};

/// A multiple of the allocator's alignment, which the data so keeps.
const FENCE: usize = 1024;

pub(super) struct Fenced(Memory);

impl Fenced {
    pub fn new(bytes: usize) -> Result<Self, Failure> {
        Memory::new(bytes + 2 * FENCE).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address + FENCE as u64
    }

    /// Poisons all of it, and then writes any contents, which are as long as the data.
    pub fn reset(&self, stream: &Stream, poison: u8, contents: Option<&[u8]>) -> Result<(), Failure> {
        stream.fill(&self.0, 0..self.0.bytes, poison)?;
        contents.map_or(Ok(()), |bytes| stream.write(self.address(), bytes))
    }

    pub fn fill(&self, stream: &Stream, value: u8) -> Result<(), Failure> {
        stream.fill(&self.0, FENCE..self.0.bytes - FENCE, value)
    }

    /// Returns whether both fences are whole.
    pub fn download(&self, stream: &Stream, poison: u8, into: &mut [u8]) -> Result<bool, Failure> {
        let mut fences = [[0; FENCE]; 2];
        stream.download(&self.0, FENCE, into)?;
        let mut places = fences.iter_mut().zip([0, self.0.bytes - FENCE]);
        places.try_for_each(|(fence, offset)| stream.download(&self.0, offset, fence))?;
        Ok(fences == [[poison; FENCE]; 2])
    }
}
