//! What ptxas reports of a kernel.

use serde::{Deserialize, Serialize};

/// The resources that a compiled kernel takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// The registers of each thread.
    pub registers: u32,
    pub static_shared_bytes: u32,
    /// The local memory of each thread, for its arrays and its spills.
    pub stack_bytes: u32,
    /// The bytes that the spill instructions in the code move, each counted once.
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    /// The length of the machine code, if it is known. It shows how far ptxas has unrolled the loops.
    pub code_bytes: Option<u32>,
}

impl Resources {
    /// Reads a kernel's part of the log that `ptxas -v` writes.
    pub fn from_log(log: &str, entry: &str) -> Option<Self> {
        let (_, report) = log.split_once(&format!("Function properties for {entry}\n"))?;
        let report = report.split("Compiling entry function").next()?;
        let number_before = |unit: &str| report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        Some(Self {
            registers: number_before(" registers")?,
            static_shared_bytes: number_before(" bytes smem").unwrap_or(0),
            stack_bytes: number_before(" bytes stack frame").unwrap_or(0),
            spill_store_bytes: number_before(" bytes spill stores").unwrap_or(0),
            spill_load_bytes: number_before(" bytes spill loads").unwrap_or(0),
            code_bytes: None,
        })
    }
}
