//! Refusing sizes before anything is allocated for them.

use rlimit::Resource;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Patterns have 32-bit signed indices, as the exported C interface does.
const INDEX_LIMIT: u128 = i32::MAX as u128;
/// Asking the system costs more than an allocation this small can hurt.
const ALWAYS_FITS: u128 = 16 << 20;

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum TooLarge {
    #[error("{count} {what} are too many: 32-bit indices allow at most {INDEX_LIMIT}")]
    Index { what: &'static str, count: u128 },
    #[error("it is too large: it needs about {:.1} GB of memory, and {:.1} GB is available", gigabytes(*.needed), gigabytes(*.available))]
    Memory { needed: u128, available: u128 },
}

fn gigabytes(bytes: u128) -> f64 {
    bytes as f64 / 1e9
}

/// Checks that this many more bytes fit in the machine, in the container if there is one, and within `ulimit -v` and `-d`.
pub fn ensure_memory(needed: u128) -> Result<(), TooLarge> {
    if needed <= ALWAYS_FITS {
        return Ok(());
    }
    let mut system = System::new();
    system.refresh_memory();
    // A container's own "free" figure counts the page cache as used, so go by what its processes hold.
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    let available = system.available_memory().min(container).min(room_within_limits(&mut system)).into();
    if needed > available { Err(TooLarge::Memory { needed, available }) } else { Ok(()) }
}

/// The address space that this process may still map. A worker inherits the same limits.
fn room_within_limits(system: &mut System) -> u64 {
    let limits = [Resource::AS, Resource::DATA].map(|resource| resource.get_soft().unwrap_or(rlimit::INFINITY));
    let Ok(this) = sysinfo::get_current_pid() else { return u64::MAX };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[this]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    let used = system.process(this).map_or([0; 2], |process| [process.virtual_memory(), process.memory()]);
    limits[0].saturating_sub(used[0]).min(limits[1].saturating_sub(used[1]))
}

pub(crate) fn ensure_index(what: &'static str, count: u128) -> Result<(), TooLarge> {
    if count > INDEX_LIMIT { Err(TooLarge::Index { what, count }) } else { Ok(()) }
}

/// As [`ensure_pattern`], for two extents or three.
pub(crate) fn ensure_sparse(extents: &[u64], entries: u128, bytes_per_entry: u128) -> Result<(), TooLarge> {
    if let [_, _, _] = extents {
        extents.iter().try_for_each(|&extent| ensure_index("coordinates in a mode", extent.into()))?;
    }
    // A tensor is summarised as the matrix of its first and last modes.
    ensure_pattern(extents[0].into(), extents[extents.len() - 1].into(), entries, bytes_per_entry)
}

/// Checks that a pattern of this size can be indexed, built and summarised.
pub(crate) fn ensure_pattern(rows: u128, cols: u128, entries: u128, bytes_per_entry: u128) -> Result<(), TooLarge> {
    for (what, count) in [("rows", rows), ("columns", cols), ("entries", entries)] {
        ensure_index(what, count)?;
    }
    // Beside the entries come the offsets, the summary's counters, and at least a vector along each side.
    ensure_memory(entries * bytes_per_entry + 40 * rows + 16 * cols)
}
