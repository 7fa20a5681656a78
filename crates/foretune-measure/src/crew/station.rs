//! One worker's bench, which takes orders that come one at a time.

use std::sync::atomic::AtomicBool;

use super::{Answer, Order};
use crate::{Bench, MeasureError};

/// A control that is too slow to run beside every candidate is timed again after so many.
const BATCH: usize = 16;

pub(crate) struct Station {
    bench: Bench<'static>,
    generation: u64,
    orders: usize,
}

impl Station {
    pub fn new(bench: Bench<'static>) -> Self {
        Self { bench, generation: 0, orders: 0 }
    }

    pub fn serve(&mut self, order: &Order, stop: &AtomicBool) -> Result<Answer, MeasureError> {
        if std::mem::replace(&mut self.generation, order.generation) != order.generation {
            self.bench.retire_worker();
        }
        self.orders += 1;
        if self.orders.is_multiple_of(BATCH) {
            self.bench.start_batch();
        }
        order.errand.run_on(&mut self.bench, stop)
    }
}
