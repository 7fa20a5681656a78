//! Kernels whose counts and times have been worked out by hand.

mod control_flow;
mod memory;
mod refusals;
mod timing;
mod values;

use crate::{Analysis, Architecture, Argument, Buffer, Counts, Launch, NoEstimate, Resources, analyse};

/// A launch of a kernel whose body may use `%data` and `%indices`, the addresses of two arrays, and `%thread` and
/// `%block`, its indices along x. It also has 16 KiB of shared memory at `tile`.
struct TestLaunch<'a> {
    body: &'a str,
    /// Further text at the level of the module.
    functions: &'a str,
    blocks: u32,
    threads: u32,
    /// The contents of the array `indices`.
    indices: &'a [u32],
    resources: Resources,
}

const DATA_BYTES: u64 = 1 << 30;

impl<'a> TestLaunch<'a> {
    fn of_one_warp(body: &'a str) -> Self {
        let resources = Resources { registers: 32, ..Resources::default() };
        Self { body, functions: "", blocks: 1, threads: 32, indices: &[], resources }
    }

    fn analyse(&self) -> Result<Analysis, NoEstimate> {
        let Self { body, functions, .. } = self;
        let ptx = format!(
            ".version 9.0\n.target sm_80\n.address_size 64\n{functions}
            .visible .entry test(.param .u64 first, .param .u64 second) {{
                .shared .align 16 .b8 tile[16384];
                ld.param.u64 %data, [first];
                ld.param.u64 %indices, [second];
                mov.u32 %thread, %tid.x;
                mov.u32 %block, %ctaid.x;
                {body}
                ret;
            }}"
        );
        let indices = Vec::from_iter(self.indices.iter().flat_map(|index| index.to_le_bytes()));
        let arguments = [
            Argument::Pointer(Buffer { name: "data", bytes: DATA_BYTES, contents: &[] }),
            Argument::Pointer(Buffer { name: "indices", bytes: indices.len() as u64, contents: &indices }),
        ];
        let launch = Launch {
            entry: "test",
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            dynamic_shared_bytes: 0,
            arguments: &arguments,
            constants: &[],
        };
        analyse(&ptx, &launch, self.resources, &Architecture::of_capability(80).unwrap())
    }

    fn totals(&self) -> Counts {
        self.analyse().unwrap().totals()
    }
}

fn counts_of_one_warp(body: &str) -> Counts {
    TestLaunch::of_one_warp(body).totals()
}

/// A block of this many floating-point additions, which is too long for ptxas to predicate if there are 15 or more.
fn additions(count: usize) -> String {
    "add.rn.f32 %sum, %sum, %sum;\n".repeat(count)
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual / expected - 1.0).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}
