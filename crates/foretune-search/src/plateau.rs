//! When a search that has no budget may stop.

/// In log time. Smaller gains are within the noise of a shared machine.
const REAL_GAIN: f64 = 0.02;
/// The fewest trials without a real gain that count as a plateau. It must also be as long as the climb before it.
const PATIENCE: usize = 40;
/// While the model expects the next trial to gain this share of the speed, the patience is so many times as long.
const HOPEFUL_GAIN: f64 = 0.005;
const HOPEFUL_PATIENCE: usize = 3;
/// If one configuration in a hundred works, so many random trials find one 19 times in 20.
const MOST_FAILURES: usize = 300;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plateau {
    trials: usize,
    /// The cost after the last real gain, and the number of trials up to it.
    last_gain: Option<(f64, usize)>,
}

impl Plateau {
    /// See [`crate::Strategy::tell`].
    pub fn tell(&mut self, cost: Option<f64>) {
        self.trials += 1;
        if let Some(cost) = cost.filter(|cost| self.last_gain.is_none_or(|(level, _)| *cost < level - REAL_GAIN)) {
            self.last_gain = Some((cost, self.trials));
        }
    }

    /// Whether further gain is unlikely. The argument is [`crate::Strategy::expected_gain`].
    pub fn is_reached(&self, expected_gain: Option<f64>) -> bool {
        let Some((_, climb)) = self.last_gain else { return self.trials >= MOST_FAILURES };
        let is_hopeful = expected_gain.is_none_or(|gain| gain >= HOPEFUL_GAIN);
        self.trials - climb >= climb.max(PATIENCE * if is_hopeful { HOPEFUL_PATIENCE } else { 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops_after(cost: impl Fn(usize) -> Option<f64>, expected_gain: Option<f64>) -> usize {
        let mut plateau = Plateau::default();
        while !plateau.is_reached(expected_gain) {
            plateau.tell(cost(plateau.trials));
        }
        plateau.trials
    }

    #[test]
    fn it_waits_longer_after_a_long_climb_and_while_there_is_hope() {
        let climbing = |steps: usize| move |trial: usize| Some(-0.1 * trial.min(steps - 1) as f64);
        assert_eq!(stops_after(climbing(10), Some(0.0)), 50);
        assert_eq!(stops_after(climbing(10), Some(0.1)), 130);
        assert_eq!(stops_after(climbing(10), None), 130);
        assert_eq!(stops_after(climbing(100), Some(0.0)), 200);
        assert_eq!(stops_after(|trial| Some(-1e-4 * trial as f64), Some(0.0)), 41);
        assert_eq!(stops_after(|_| None, Some(0.0)), 300);
    }
}
