//! The processor that this process may use.

use std::fs;

use foretune_core::{DeviceInfo, Hardware, Isa, Processor, digest};
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, System};

/// Assumed for a cache that the system does not describe.
const USUAL_CACHES: [usize; 3] = [32 << 10, 1 << 20, 32 << 20];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cpu {
    pub info: DeviceInfo,
    pub isa: Isa,
    /// For each physical core, the logical processors on it that this process may use.
    cores: Vec<Vec<usize>>,
    /// The processors that its container's quota pays for.
    quota: usize,
}

impl Cpu {
    pub fn detect() -> Self {
        Self::described(Isa::Native, instruction_set())
    }

    /// As if it had only these instructions. `None` if it lacks them.
    pub(crate) fn limited_to(isa: Isa) -> Option<Self> {
        let native @ (name, ..) = instruction_set();
        let (limited, is_had) = match isa {
            Isa::Native => (native, true),
            Isa::Avx2 => (AVX2, ["avx2", "avx512"].contains(&name)),
            Isa::Sse2 => (SSE2, cfg!(target_arch = "x86_64")),
        };
        is_had.then(|| Self::described(isa, limited))
    }

    fn described(limit: Isa, (isa, vector_bytes, vector_registers): InstructionSet) -> Self {
        let mut cores: Vec<(Option<String>, Vec<usize>)> = Vec::new();
        for logical in allowed_processors() {
            let core = describe(logical, "topology/thread_siblings_list");
            match cores.iter_mut().find(|(known, _)| core.is_some() && *known == core) {
                Some((_, siblings)) => siblings.push(logical),
                None => cores.push((core, vec![logical])),
            }
        }
        let cores: Vec<Vec<usize>> = cores.into_iter().map(|(_, siblings)| siblings).collect();

        let mut system = System::new();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        let brand = system.cpus().first().map_or("", |cpu| cpu.brand().trim());
        let name = if brand.is_empty() { std::env::consts::ARCH } else { brand }.to_owned();

        let [l1_bytes, l2_bytes, l3_bytes] = [1, 2, 3].map(|level| cache_bytes(cores[0][0], level));
        // Clouds give several generations of processor one name. Their caches and instructions tell them apart.
        let id = digest([&name, isa, &format!("{l1_bytes},{l2_bytes},{l3_bytes}")]);
        let processor = Processor { vector_bytes, vector_registers, l1_bytes, l2_bytes, l3_bytes };
        Self {
            info: DeviceInfo {
                id,
                kind: "cpu".to_owned(),
                name,
                isa: isa.to_owned(),
                hardware: Hardware::Cpu(processor),
            },
            isa: limit,
            cores,
            quota: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// The physical cores that this process may use, within its container's quota.
    pub fn default_threads(&self) -> usize {
        self.cores.len().min(self.quota)
    }

    pub fn logical_processors(&self) -> usize {
        self.cores.iter().map(Vec::len).sum()
    }

    /// One logical processor for each thread: a core each while they last, and then their siblings.
    pub(crate) fn places(&self, threads: usize) -> Vec<usize> {
        let mut cores: Vec<&Vec<usize>> = self.cores.iter().collect();
        if (1..cores.len()).contains(&threads) {
            // The system put this process on an idle core. Starting there keeps concurrent runs apart.
            // SAFETY: `sched_getcpu` has no preconditions.
            let here = unsafe { libc::sched_getcpu() } as usize;
            let start = cores.iter().position(|siblings| siblings.contains(&here)).unwrap_or(0);
            cores.rotate_left(start - start % threads);
        }
        let siblings =
            (0..self.logical_processors()).flat_map(|nth| cores.iter().filter_map(move |core| core.get(nth)));
        siblings.take(threads).copied().collect()
    }
}

/// Never empty.
fn allowed_processors() -> Vec<usize> {
    // SAFETY: all zeros is an empty set, the call gets its true size, and every index is below `CPU_SETSIZE`.
    let allowed: Vec<usize> = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&logical| libc::CPU_ISSET(logical, &set)).collect()
    };
    if allowed.is_empty() { vec![0] } else { allowed }
}

fn describe(logical: usize, property: &str) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{logical}/{property}"))
        .ok()
        .map(|text| text.trim().to_owned())
}

fn cache_bytes(logical: usize, level: usize) -> usize {
    let size = (0..8).find_map(|index| {
        let property = |name| describe(logical, &format!("cache/index{index}/{name}"));
        let holds_data = property("level")? == level.to_string() && property("type")? != "Instruction";
        holds_data.then(|| property("size")?.strip_suffix('K')?.parse::<usize>().ok())?
    });
    size.filter(|kilobytes| *kilobytes > 0).map_or(USUAL_CACHES[level - 1], |kilobytes| kilobytes << 10)
}

/// The widest vector instructions, the bytes in one of their registers, and the number of those.
type InstructionSet = (&'static str, usize, usize);
const AVX2: InstructionSet = ("avx2", 32, 16);
const SSE2: InstructionSet = ("sse2", 16, 16);

#[cfg(target_arch = "x86_64")]
fn instruction_set() -> InstructionSet {
    if is_x86_feature_detected!("avx512f") {
        ("avx512", 64, 32)
    } else if is_x86_feature_detected!("avx2") {
        AVX2
    } else {
        SSE2
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn instruction_set() -> InstructionSet {
    (std::env::consts::ARCH, 16, 32)
}

#[cfg(test)]
mod tests {
    use super::Cpu;

    #[test]
    fn threads_take_a_core_each_before_any_shares_one() {
        let cpu = Cpu { cores: vec![vec![0, 1], vec![2, 3], vec![4]], ..Cpu::detect() };
        assert_eq!(cpu.places(3), [0, 2, 4]);
        assert_eq!(cpu.places(9), [0, 2, 4, 1, 3]);
    }
}
