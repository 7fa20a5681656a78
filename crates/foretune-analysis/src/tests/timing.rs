use foretune_core::{CacheMode, GpuSpecification};

use super::*;
use crate::{Bottleneck, Estimate, GpuModel, LaunchRefusal, OccupancyLimit, Unit};

/// A GPU of 100 multiprocessors at 1 GHz, with 1,000 GB/s.
fn gpu() -> GpuModel {
    let architecture = Architecture::of_capability(80).unwrap();
    GpuModel {
        architecture,
        multiprocessors: 100.0,
        clock_mhz: 1000.0,
        bandwidth_gbs: 1000.0,
        l2_bytes: 4e7,
        cache: CacheMode::Warm,
    }
}

fn estimate(body: &str, blocks: u32, threads: u32) -> Estimate {
    gpu().estimate(&[TestLaunch { blocks, threads, ..TestLaunch::of_one_warp(body) }.analyse().unwrap()]).unwrap()
}

fn repeated(instructions: &str) -> String {
    format!(
        "mov.u32 %counter, 0; LOOP: {instructions} add.s32 %counter, %counter, 1; setp.lt.s32 %more, %counter, 1000; @%more bra LOOP;"
    )
}

#[test]
fn a_copy_takes_the_time_of_its_bytes() {
    let copy = "mad.lo.s32 %element, %block, 256, %thread; mad.wide.u32 %address, %element, 16, %data;
        ld.global.v4.f32 {%a, %b, %c, %d}, [%address]; st.global.v4.f32 [%address], {%a, %b, %c, %d};";
    let estimate = estimate(copy, 1 << 18, 256);
    assert_close(estimate.time_ms, 2.0 * DATA_BYTES as f64 / 1e9, 0.1);
    assert_eq!(estimate.profile.unwrap().bound, Bottleneck::Throughput(Unit::Dram));
    assert!(estimate.floor_ms < estimate.time_ms && estimate.floor_ms > 0.1 * estimate.time_ms);
}

#[test]
fn independent_arithmetic_takes_the_time_of_its_pipe() {
    let products: String = (0..64).map(|sum| format!("fma.rn.f64 %sum{sum}, %x, %x, %sum{sum};")).collect();
    let estimate = estimate(&repeated(&products), 8000, 256);
    // Each multiprocessor has 80 blocks of 256 threads, and 32 lanes of double precision.
    assert_close(estimate.time_ms, 80.0 * 256.0 * 64_000.0 / 32.0 / 1e6, 0.1);
    assert_eq!(estimate.profile.unwrap().bound, Bottleneck::Throughput(Unit::Fp64));
}

#[test]
fn one_warp_that_chases_pointers_is_bound_by_latency() {
    let chase = "ld.global.u64 %next, [%data]; add.s64 %data, %data, %next; add.s64 %data, %data, 4096;";
    let profile = estimate(&repeated(chase), 1, 32).profile.unwrap();
    assert_eq!(
        profile.to_string(),
        "memory latency; occupancy 2%, limited by the size of the grid; 1.0 loads in flight; 1.0 sectors a request, 25% used"
    );
}

#[test]
fn bank_conflicts_are_named_and_cost_their_passes() {
    let column = |stride| {
        format!(
            "mad.lo.s32 %address, %thread, {stride}, 0; {}",
            repeated(&"ld.volatile.shared.f32 %value, [%address];".repeat(8))
        )
    };
    let conflicting = estimate(&column(128), 8000, 256);
    assert_close(conflicting.time_ms, 80.0 * 8.0 * 8000.0 * 32.0 / 1e6, 0.1);
    assert!(conflicting.profile.unwrap().to_string().ends_with("32.0-way bank conflicts"));
    assert!(estimate(&column(132), 8000, 256).time_ms < conflicting.time_ms / 25.0);
}

#[test]
fn updates_of_one_address_are_bound_by_contention() {
    assert_eq!(
        estimate("red.global.add.f32 [%indices], 0f3F800000;", 8000, 256).profile.unwrap().bound,
        Bottleneck::Atomics
    );
}

#[test]
fn occupancy_is_that_of_the_occupancy_calculator() {
    let occupancy = |capability, threads, registers, static_shared_bytes| {
        let resources = Resources { registers, static_shared_bytes, ..Resources::default() };
        let analysis = TestLaunch { threads, resources, ..TestLaunch::of_one_warp("") }.analyse().unwrap();
        Architecture::of_capability(capability).unwrap().occupancy(&analysis).map(|found| (found.blocks, found.limit))
    };
    assert_eq!(occupancy(80, 256, 32, 0), Ok((8, OccupancyLimit::Warps)));
    assert_eq!(occupancy(80, 256, 33, 0), Ok((6, OccupancyLimit::Registers)));
    assert_eq!(occupancy(86, 32, 16, 0), Ok((16, OccupancyLimit::Blocks)));
    assert_eq!(occupancy(86, 128, 32, 20 << 10), Ok((4, OccupancyLimit::SharedMemory)));
    assert_eq!(occupancy(75, 128, 32, 20 << 10), Ok((3, OccupancyLimit::SharedMemory)));
    assert_eq!(occupancy(90, 1024, 65, 0), Err(LaunchRefusal::Registers { threads: 1024, registers: 65 }));
    assert_eq!(occupancy(90, 1025, 16, 0), Err(LaunchRefusal::Threads { threads: 1025, limit: 1024 }));
}

#[test]
fn every_gpu_from_pascal_on_has_an_architecture_that_gives_its_published_peak() {
    for entry in GpuSpecification::all() {
        let Some(gpu) = entry.cuda().filter(|gpu| gpu.capability() >= 60) else { continue };
        let architecture = Architecture::of_capability(gpu.capability()).unwrap();
        let (_, published_gflops) = entry.properties().into_iter().find(|(name, _)| *name == "fp32_gflops").unwrap();
        assert_close(
            2.0 * architecture.fp32_rate * f64::from(gpu.multiprocessors) * gpu.clock_mhz / 1e3,
            published_gflops,
            0.02,
        );
    }
}
