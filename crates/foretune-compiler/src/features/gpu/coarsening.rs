//! Cost-driven thread coarsening (Barua, Shirako and Sarkar, PACT 2018).
//!
//! By Little's law, memory delivers the bytes in flight once in each latency, up to its bandwidth. A thread that
//! interleaves more iterations has more loads in flight, but takes more registers and leaves fewer warps.

use serde::Serialize;

use super::machine::{GpuMachine, Usage};

/// A larger factor must promise more than this share over a smaller one.
const WORTHWHILE: f64 = 0.03;

/// A thread's loads from global memory that are issued before the first is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Requests {
    pub loads: f64,
    /// What one of those loads fetches for a whole warp.
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Throughput {
    /// Estimated for a thread.
    pub registers: f64,
    /// On each multiprocessor.
    pub resident_warps: f64,
    /// On the whole device.
    pub bytes_in_flight: f64,
    pub gigabytes_per_second: f64,
    pub spills: bool,
}

/// What the model expects of each factor, with the other knobs at their defaults.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Coarsening {
    #[serde(rename = "knob")]
    pub parameter: &'static str,
    pub chosen: usize,
    pub factors: Vec<Factor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Factor {
    pub factor: usize,
    #[serde(flatten)]
    pub throughput: Throughput,
}

impl Throughput {
    pub(super) fn new(machine: &GpuMachine, usage: &Usage, Requests { loads, bytes }: Requests) -> Self {
        let resident_warps = machine.warps(usage);
        let bytes_in_flight = machine.multiprocessors * resident_warps * loads * bytes;
        Self {
            registers: usage.registers,
            resident_warps,
            bytes_in_flight,
            gigabytes_per_second: machine.bytes_per_us.min(bytes_in_flight / machine.latency_us) / 1e3,
            spills: usage.spills,
        }
    }

    /// The share of the device's bandwidth that it reaches.
    pub(super) fn share_of(&self, machine: &GpuMachine) -> f64 {
        1e3 * self.gigabytes_per_second / machine.bytes_per_us
    }
}

impl Coarsening {
    /// Takes the smallest factor that is nearly as good as the best, and none that spills. They come in ascending order.
    pub(crate) fn new(parameter: &'static str, estimates: impl Iterator<Item = (usize, Throughput)>) -> Self {
        let factors = Vec::from_iter(estimates.map(|(factor, throughput)| Factor { factor, throughput }));
        let mut fitting = factors.iter().filter(|candidate| !candidate.throughput.spills);
        let best = fitting.clone().map(|candidate| candidate.throughput.gigabytes_per_second).fold(0.0, f64::max);
        let chosen = fitting.find(|candidate| candidate.throughput.gigabytes_per_second >= (1.0 - WORTHWHILE) * best);
        Self { parameter, chosen: chosen.map_or(1, |candidate| candidate.factor), factors }
    }
}
