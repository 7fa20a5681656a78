//! The factors by which a whole GPU, or a whole kernel, is slower than estimated.
//!
//! One recording may have been made at an idle clock, or with another compiler. So a GPU gets a factor only as far as
//! most of its kernels agree on it, and a kernel as far as most of its GPUs do.

use std::collections::BTreeMap;

use super::samples::{CodeSample, CodeSubject, median_residuals};

/// The median residual of each kernel on each GPU.
#[derive(Clone, Debug)]
pub(super) struct Levels(BTreeMap<(String, String), f64>);

impl Levels {
    pub fn fit(samples: &[&CodeSample]) -> Self {
        Self(median_residuals(samples, |subject| (subject.kernel_id.clone(), subject.gpu.clone())))
    }

    /// The log of the factor for a task.
    pub fn of(&self, subject: &CodeSubject) -> f64 {
        let of_gpu =
            |wanted: &str| consensus(self.0.iter().filter(|((_, gpu), _)| gpu == wanted).map(|(_, level)| *level));
        let of_kernel = self.0.iter().filter(|((kernel_id, _), _)| *kernel_id == subject.kernel_id);
        match of_kernel.clone().find(|((_, gpu), _)| *gpu == subject.gpu) {
            Some((_, level)) => *level,
            None => of_gpu(&subject.gpu) + consensus(of_kernel.map(|((_, gpu), level)| level - of_gpu(gpu))),
        }
    }
}

/// The median of the levels and of one further level of zero. Of two middle ones, it is the nearer to zero.
fn consensus(levels: impl Iterator<Item = f64>) -> f64 {
    let mut levels = Vec::from_iter(levels.chain([0.0]));
    levels.sort_by(f64::total_cmp);
    0f64.clamp(levels[(levels.len() - 1) / 2], levels[levels.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_needs_two_recordings_that_agree() {
        for (levels, expected) in
            [(&[][..], 0.0), (&[0.6], 0.0), (&[0.6, -0.1], 0.0), (&[0.6, 0.3], 0.3), (&[-0.2, -0.4, -0.3], -0.2)]
        {
            assert_eq!(consensus(levels.iter().copied()), expected, "{levels:?}");
        }
    }
}
