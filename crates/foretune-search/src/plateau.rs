//! When a search that has no budget may stop.

/// In log time. Smaller gains are within the noise of a shared machine.
const REAL_GAIN: f64 = 0.02;
/// The fewest trials without a real gain that count as a plateau. It must also be as long as the climb before it.
const PATIENCE: f64 = 40.0;
/// While the model expects the next trial to gain this share of the speed, the patience is so many times as long.
const HOPEFUL_GAIN: f64 = 0.005;
const HOPEFUL_PATIENCE: f64 = 3.0;
/// A failure says little about how much is left to gain. If one configuration in a hundred works, the 320 failures that
/// this allows find one 24 times in 25.
const FAILURE_WEIGHT: f64 = 0.125;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plateau {
    /// The cost after the last real gain.
    level: Option<f64>,
    /// Trials up to that gain, and since.
    climb: f64,
    flat: f64,
}

impl Plateau {
    /// Stored trials set the level to beat, but use up no patience: they may have been drawn blindly.
    pub fn above(best_stored: Option<f64>) -> Self {
        Self { level: best_stored, ..Self::default() }
    }

    /// See [`crate::Strategy::tell`].
    pub fn tell(&mut self, cost: Option<f64>) {
        self.flat += if cost.is_some() { 1.0 } else { FAILURE_WEIGHT };
        if cost.is_some_and(|cost| self.level.is_none_or(|level| cost < level - REAL_GAIN)) {
            *self = Self { level: cost, climb: self.climb + self.flat, flat: 0.0 };
        }
    }

    /// Whether further gain is unlikely. The argument is [`crate::Strategy::expected_gain`].
    pub fn is_reached(&self, expected_gain: Option<f64>) -> bool {
        let is_hopeful = self.level.is_some() && expected_gain.is_none_or(|gain| gain >= HOPEFUL_GAIN);
        self.flat >= self.climb.max(PATIENCE * if is_hopeful { HOPEFUL_PATIENCE } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops_after(cost: impl Fn(usize) -> Option<f64>, expected_gain: Option<f64>) -> usize {
        let mut plateau = Plateau::default();
        let trial = |number: &usize| {
            plateau.tell(cost(number - 1));
            plateau.is_reached(expected_gain)
        };
        (1..).find(trial).unwrap()
    }

    #[test]
    fn it_waits_longer_after_a_long_climb_and_while_there_is_hope() {
        let climbing = |steps: usize| move |trial: usize| Some(-0.1 * trial.min(steps - 1) as f64);
        assert_eq!(stops_after(climbing(10), Some(0.0)), 50);
        assert_eq!(stops_after(climbing(10), Some(0.1)), 130);
        assert_eq!(stops_after(climbing(10), None), 130);
        assert_eq!(stops_after(climbing(100), Some(0.0)), 200);
        assert_eq!(stops_after(|trial| Some(-1e-4 * trial as f64), Some(0.0)), 41);
        assert_eq!(stops_after(|_| None, Some(0.0)), 320);
        assert_eq!(stops_after(|trial| (trial == 3).then_some(0.0), Some(0.0)), 324);
    }
}
