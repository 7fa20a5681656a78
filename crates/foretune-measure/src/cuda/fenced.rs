//! Device memory between two stretches of poison, which show a write that went past it.

use foretune_core::Failure;

use super::driver::{Memory, Stream};

/// A multiple of the allocator's alignment, which the data so keeps.
const FENCE: usize = 1024;

pub(super) struct Fenced {
    memory: Memory,
    /// Where the data begin, and the first fence ends.
    start: usize,
}

impl Fenced {
    /// The data lie `misalignment` bytes past an aligned address.
    pub fn new(bytes: usize, misalignment: usize) -> Result<Self, Failure> {
        let start = FENCE + misalignment;
        Ok(Self { memory: Memory::new(start + bytes + FENCE)?, start })
    }

    pub fn address(&self) -> u64 {
        self.memory.address + self.start as u64
    }

    /// Poisons all of it, and then writes any contents, which are as long as the data.
    pub fn reset(&self, stream: &Stream, poison: u8, contents: Option<&[u8]>) -> Result<(), Failure> {
        stream.fill(&self.memory, 0..self.memory.bytes, poison)?;
        contents.map_or(Ok(()), |bytes| stream.write(self.address(), bytes))
    }

    pub fn fill(&self, stream: &Stream, value: u8) -> Result<(), Failure> {
        stream.fill(&self.memory, self.start..self.memory.bytes - FENCE, value)
    }

    /// Returns whether both fences are whole.
    pub fn download(&self, stream: &Stream, poison: u8, into: &mut [u8]) -> Result<bool, Failure> {
        let mut fences = [[0; FENCE]; 2];
        stream.download(&self.memory, self.start, into)?;
        let mut places = fences.iter_mut().zip([self.start - FENCE, self.memory.bytes - FENCE]);
        places.try_for_each(|(fence, offset)| stream.download(&self.memory, offset, fence))?;
        Ok(fences == [[poison; FENCE]; 2])
    }
}
