//! An open wgpu device: catching its errors, moving bytes, and timing a pass.

use std::cell::Cell;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use foretune_core::{AdapterAddress, Failure, Timer};
use wgpu::{BufferUsages, ErrorFilter, Features};

use super::failed;
use crate::worker::milliseconds;

/// A binding may not be empty, and a uniform one comes in multiples of this.
const GRANULE: usize = 16;
/// After so many impossible readings in a row, the host's clock takes over.
const TIMESTAMP_ATTEMPTS: usize = 3;

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Set from wgpu's callback.
    lost: Arc<Mutex<Option<String>>>,
    /// The queries, and where they are resolved.
    timestamps: Option<(wgpu::QuerySet, wgpu::Buffer)>,
    timer: Cell<Timer>,
}

impl Context {
    pub fn open(address: &AdapterAddress) -> Result<Self, Failure> {
        let adapter = super::adapters().into_iter().find(|(own, _)| own == address);
        let (_, adapter) = adapter.ok_or_else(|| failed(format!("the adapter {} is no longer there", address.name)))?;
        let required_features =
            adapter.features() & (Features::TIMESTAMP_QUERY | Features::SHADER_F16 | Features::SUBGROUP);
        let wanted =
            wgpu::DeviceDescriptor { required_features, required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted)).map_err(failed)?;
        let lost = Arc::new(Mutex::new(None));
        let report = lost.clone();
        device.set_device_lost_callback(move |_, why| _ = report.lock().map(|mut lost| *lost = Some(why)));

        let mut context = Self { device, queue, lost, timestamps: None, timer: Cell::new(Timer::Host) };
        if required_features.contains(Features::TIMESTAMP_QUERY) {
            let queries = context.device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2,
            });
            context.timestamps =
                Some((queries, context.buffer(16, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)));
            context.timer.set(Timer::Device);
        }
        Ok(context)
    }

    pub fn timer(&self) -> Timer {
        self.timer.get()
    }

    /// Turns any error that wgpu raises during `work` into a failure. Outside a scope it would panic.
    pub fn scoped<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let scopes = [ErrorFilter::Validation, ErrorFilter::OutOfMemory, ErrorFilter::Internal]
            .map(|filter| self.device.push_error_scope(filter));
        let result = work();
        let errors: Vec<wgpu::Error> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (errors.first(), self.lost.lock().ok().and_then(|lost| lost.clone())) {
            (_, Some(why)) => Err(failed(format!("the device was lost: {why}"))),
            (Some(error), _) => Err(failed(error.to_string().trim_end())),
            (None, None) => result,
        }
    }

    pub fn buffer(&self, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
        let size = bytes.next_multiple_of(4).max(GRANULE) as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    /// The length is a multiple of four, as that of any array of `i32` or `f32` is.
    pub fn upload(&self, bytes: &[u8], usage: BufferUsages) -> wgpu::Buffer {
        let length =
            if usage.contains(BufferUsages::UNIFORM) { bytes.len().next_multiple_of(GRANULE) } else { bytes.len() };
        let buffer = self.buffer(length, usage | BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, bytes);
        buffer
    }

    pub fn download(&self, buffer: &wgpu::Buffer, into: &mut [u8]) -> Result<(), Failure> {
        let staging = self.buffer(into.len(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, into.len() as u64))?;
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.wait()?;
        mapped.recv().map_err(failed)?.map_err(failed)?;
        into.copy_from_slice(&staging.get_mapped_range(..).map_err(failed)?[..into.len()]);
        Ok(())
    }

    /// Runs the commands, and waits for them.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<(), Failure> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.wait()
    }

    fn wait(&self) -> Result<(), Failure> {
        self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(failed)
    }

    /// The milliseconds that one compute pass takes. `before` runs ahead of it, untimed.
    pub fn time(
        &self,
        before: impl Fn(&mut wgpu::CommandEncoder),
        record: impl Fn(&mut wgpu::ComputePass<'_>),
    ) -> Result<f64, Failure> {
        let mut attempts = 0;
        loop {
            self.submit(&before)?;
            let timestamps = self.timestamps.as_ref().filter(|_| self.timer() == Timer::Device);
            let timestamp_writes = timestamps.map(|(query_set, _)| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(0),
                end_of_pass_write_index: Some(1),
            });
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }));
            let (commands, started) = (encoder.finish(), Instant::now());
            self.queue.submit([commands]);
            self.wait()?;
            let host_ms = milliseconds(started);
            let Some((queries, resolved)) = timestamps else { return Ok(host_ms) };

            // Some drivers give stale values to a resolve in the pass's own submission.
            self.submit(|encoder| encoder.resolve_query_set(queries, 0..2, resolved, 0))?;
            let mut ticks = [0u64; 2];
            self.download(resolved, bytemuck::cast_slice_mut(&mut ticks))?;
            if let Some(device_ms) = elapsed_ms(ticks, self.queue.get_timestamp_period(), host_ms) {
                return Ok(device_ms);
            }
            attempts += 1;
            if attempts == TIMESTAMP_ATTEMPTS {
                self.timer.set(Timer::Host);
            }
        }
    }
}

/// Some drivers give zero or reversed timestamps. No pass can take much longer than the host waited for it, either.
fn elapsed_ms([start, end]: [u64; 2], tick_ns: f32, host_ms: f64) -> Option<f64> {
    let elapsed = end.checked_sub(start)? as f64 * f64::from(tick_ns) / 1e6;
    (start > 0 && elapsed > 0.0 && elapsed < 1.1 * host_ms).then_some(elapsed)
}

#[cfg(test)]
mod tests {
    use super::elapsed_ms;

    #[test]
    fn impossible_timestamps_are_rejected() {
        assert_eq!(elapsed_ms([1000, 251_000], 2.0, 1.0), Some(0.5));
        for ticks in [[0, 0], [0, 500], [500, 500], [900, 500], [1000, 9_000_000]] {
            assert_eq!(elapsed_ms(ticks, 2.0, 1.0), None, "{ticks:?}");
        }
    }
}
