//! Operands in memory that notices misuse.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use memmap2::MmapMut;

/// As a real of any width this is NaN, and as an index -1.
pub(crate) const POISON: u8 = 0xff;
/// As a real this is small and finite. It shows what [`POISON`] cannot: a -1 that is not written, and a sum onto a
/// margin.
pub(super) const OTHER_POISON: u8 = 0x3c;
/// Callers who care for speed align their arrays to a cache line.
const ALIGNMENT: usize = 64;

/// Bytes between two pages that fault when touched. What is left over on either side of them is poisoned.
pub(crate) struct Buffer {
    mapping: MmapMut,
    accessible: Range<usize>,
    data: Range<usize>,
    poison: u8,
}

impl Buffer {
    pub fn poisoned(bytes: usize) -> io::Result<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let accessible = page..page + bytes.next_multiple_of(page);
        let start = accessible.end - bytes.next_multiple_of(ALIGNMENT);
        let mut buffer = Self {
            mapping: MmapMut::map_anon(accessible.end + page)?,
            data: start..start + bytes,
            accessible,
            poison: POISON,
        };
        buffer.protect(0..page, libc::PROT_NONE)?;
        buffer.protect(buffer.accessible.end..buffer.accessible.end + page, libc::PROT_NONE)?;
        buffer.poison(POISON);
        Ok(buffer)
    }

    /// A buffer that `fill` writes, and that faults on a candidate's writes.
    pub fn read_only(bytes: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<Self> {
        let mut buffer = Self::poisoned(bytes)?;
        buffer.rewrite(fill)?;
        Ok(buffer)
    }

    /// Lets `write` change the contents, and leaves the buffer read-only.
    pub fn rewrite(&mut self, write: impl FnOnce(&mut [u8])) -> io::Result<()> {
        self.protect(self.accessible.clone(), libc::PROT_READ | libc::PROT_WRITE)?;
        write(&mut self.mapping[self.data.clone()]);
        self.protect(self.accessible.clone(), libc::PROT_READ)
    }

    /// Not for a read-only buffer.
    pub fn poison(&mut self, poison: u8) {
        self.poison = poison;
        self.mapping[self.accessible.clone()].fill(poison);
    }

    pub fn address(&mut self) -> *mut c_void {
        self.mapping.as_mut_ptr().wrapping_add(self.data.start).cast()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.mapping[self.data.clone()]
    }

    /// Not for a read-only buffer.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.data.clone()]
    }

    /// The addresses of the fence before it, of the pages that hold it, and of the fence after it.
    pub fn regions(&self) -> [Range<usize>; 3] {
        let [first, start, end, last] = [0, self.accessible.start, self.accessible.end, self.mapping.len()]
            .map(|offset| self.mapping.as_ptr().addr() + offset);
        [first..start, start..end, end..last]
    }

    pub fn was_overrun(&self) -> bool {
        let margins = [self.accessible.start..self.data.start, self.data.end..self.accessible.end];
        margins.into_iter().any(|margin| self.mapping[margin].iter().any(|byte| *byte != self.poison))
    }

    fn protect(&mut self, pages: Range<usize>, access: libc::c_int) -> io::Result<()> {
        // SAFETY: the range is whole pages of this mapping, and only `accessible` is ever read or written from Rust.
        match unsafe { libc::mprotect(self.mapping.as_mut_ptr().add(pages.start).cast(), pages.len(), access) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
