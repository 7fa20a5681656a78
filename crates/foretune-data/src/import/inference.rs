//! Telling a table's parameters from its counters, derived metrics and repetition indices, by their values.
//!
//! A parameter's values were chosen, so they are round and recur in other configurations. A column that does not look
//! so is a result, unless the table does not make sense without it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foretune_core::{Value, stats};

use super::names::Role;

/// Fewer distinct values may all differ by chance.
const FEWEST_SCATTERED: usize = 8;
/// Parameters seldom have more values, or larger ones.
const MOST_CHOICES: usize = 64;
const LARGEST_CHOICE: f64 = 65536.0;
/// A column is proportional to the time if their ratio varies by at most this share of what the time does.
const PROPORTIONAL_SPREAD: f64 = 0.1;
/// A column is crossed with the others if this share of all combinations occurs. With two configurations, a column
/// whose values never repeat has half of them.
const CROSSED_SHARE: f64 = 0.6;
/// A sweep has at least this share of the combinations of its parameters' values. Constraints remove the rest.
const SWEPT_SHARE: f64 = 0.25;
/// Rows that leave more of the times' variance unexplained are not repetitions of one configuration.
const MOST_UNEXPLAINED: f64 = 0.25;
/// An index with no telling name must leave less, and must count at least so many repetitions and configurations.
const MOST_UNEXPLAINED_BY_INDEX: f64 = 0.1;
const FEWEST_REPETITIONS: usize = 3;
/// Repetitions differ by at most this factor's logarithm, and drift by at most the second from first to last.
const MOST_NOISE: f64 = 0.1;
const MOST_DRIFT: f64 = 0.03;
/// The range of a few means seldom exceeds so many standard errors.
const CHANCE_RANGE: f64 = 5.0;
/// Noise seldom seems to depend on a parameter by more than so many times what is expected by chance.
const CHANCE_INTERACTION: f64 = 5.0;
/// Figures that were saved with three digits are off by about this share.
const ROUNDING: f64 = 0.002;

/// A column whose name does not rule out that it is a parameter, or that names the repetition.
pub(super) struct Column<'a> {
    pub name: &'a str,
    pub role: Role,
    pub values: Vec<Option<Value>>,
    pub precedes_time: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Parameter,
    Result,
    Repetition,
}

/// A division of the rows into those that agree in some columns.
struct Groups {
    of_row: Vec<usize>,
    count: usize,
}

impl Groups {
    fn by<Key: Ord>(keys: impl Iterator<Item = Key>) -> Self {
        let mut numbers = BTreeMap::new();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let of_row = keys.map(number).collect();
        Self { of_row, count: numbers.len() }
    }

    fn split_by(&self, other: &Self) -> Self {
        Self::by(self.of_row.iter().zip(&other.of_row))
    }

    /// Whether the rows of each of these groups lie in one of the other's.
    fn determine(&self, other: &Self) -> bool {
        self.split_by(other).count == self.count
    }

    fn have_equal_sizes(&self) -> bool {
        let mut sizes = vec![0; self.count];
        self.of_row.iter().for_each(|&group| sizes[group] += 1);
        sizes.iter().all(|&size| size == sizes[0])
    }

    /// The values that are present, by their row's group.
    fn gather(&self, values: &[Option<f64>]) -> HashMap<usize, Vec<f64>> {
        let mut gathered: HashMap<usize, Vec<f64>> = HashMap::new();
        for (&group, value) in self.of_row.iter().zip(values) {
            gathered.entry(group).or_default().extend(value);
        }
        gathered
    }

    /// Each row's distance from its group's mean.
    fn residuals(&self, values: &[Option<f64>]) -> Vec<Option<f64>> {
        let means: HashMap<usize, f64> =
            self.gather(values).into_iter().map(|(group, values)| (group, stats::mean(&values))).collect();
        self.of_row.iter().zip(values).map(|(group, value)| Some((*value)? - means[group])).collect()
    }

    /// The share of the values' variance that lies within the groups. It is NaN where they do not vary.
    fn unexplained_share(&self, values: &[Option<f64>]) -> f64 {
        (deviation(&self.residuals(values)) / deviation(values)).powi(2)
    }
}

fn deviation(values: &[Option<f64>]) -> f64 {
    stats::deviation(&Vec::from_iter(values.iter().flatten().copied()))
}

/// A column with what its values show.
struct Profile<'a> {
    column: &'a Column<'a>,
    groups: Groups,
    /// Its distinct numbers, ascending. There are none if it has a word.
    numbers: Vec<f64>,
    is_proportional: bool,
}

impl<'a> Profile<'a> {
    fn new(column: &'a Column<'a>, log_times: &[Option<f64>]) -> Self {
        let distinct = BTreeSet::from_iter(column.values.iter().flatten());
        let numbers: Vec<f64> = distinct.into_iter().map(Value::number).collect::<Option<_>>().unwrap_or_default();
        let is_proportional = numbers.len() > 2 && is_proportional(&column.values, log_times);
        Self { column, groups: Groups::by(column.values.iter()), numbers, is_proportional }
    }

    /// Whether its numbers look chosen: they are round, or go up in equal steps from near zero.
    fn is_regular(&self) -> bool {
        let is_progression = matches!(self.numbers[..], [first, second, _, ..] if first <= 2.0 * (second - first)
            && self.numbers.windows(2).all(|pair| pair[1] - pair[0] == second - first));
        is_progression || self.numbers.iter().all(|&number| is_round(number))
    }

    fn hardly_repeats(&self) -> bool {
        2 * self.groups.count > self.column.values.len()
    }

    /// Whether it holds 0, 1, 2 and so on, or the same from 1.
    fn counts_up(&self) -> bool {
        matches!(self.numbers.first(), Some(0.0 | 1.0)) && self.numbers.windows(2).all(|pair| pair[1] - pair[0] == 1.0)
    }

    fn is_plainly_parameter(&self) -> bool {
        let is_scattered =
            self.groups.count > MOST_CHOICES || (self.groups.count >= FEWEST_SCATTERED && self.hardly_repeats());
        match self.column.role {
            Role::Counter | Role::Repetition => false,
            Role::PossibleIndex if self.hardly_repeats() => false,
            Role::Parameter => self.groups.count == 1 || self.is_regular(),
            _ => self.groups.count == 1 || (self.is_regular() && !is_scattered && !self.is_proportional),
        }
    }

    /// Whether a random search might have drawn its values.
    fn may_be_drawn(&self) -> bool {
        let has_few_values = self.groups.count <= MOST_CHOICES && !self.hardly_repeats();
        let is_small = |number: &f64| number.fract() == 0.0 && number.abs() <= LARGEST_CHOICE;
        let is_wide_range = !self.numbers.is_empty() && self.numbers.iter().all(is_small);
        has_few_values || (is_wide_range && !self.is_proportional && !self.counts_up())
    }
}

/// Such as 96, 0.125 and 250: a small number times a power of two or of ten.
fn is_round(number: f64) -> bool {
    const MOST_SIGNIFICANT_BITS: u32 = 4;
    let bits = (f64::MANTISSA_DIGITS - 1).saturating_sub(number.to_bits().trailing_zeros()) + 1;
    let scientific = format!("{:e}", number.abs());
    let digits = scientific.split('e').next().unwrap_or_default().replace('.', "");
    bits <= MOST_SIGNIFICANT_BITS || digits.parse::<u64>().is_ok_and(|digits| digits <= 25 || digits == 75)
}

fn logarithm(number: Option<f64>) -> Option<f64> {
    number.filter(|number| *number > 0.0).map(f64::ln)
}

/// Whether the values are a constant times the time, as cycles are, or a constant over it, as a throughput is.
fn is_proportional(values: &[Option<Value>], log_times: &[Option<f64>]) -> bool {
    [1.0, -1.0].into_iter().any(|power| follows_power(values, log_times, power))
}

fn follows_power(values: &[Option<Value>], log_times: &[Option<f64>], power: f64) -> bool {
    let log_values = values.iter().map(|value| logarithm(value.as_ref().and_then(Value::number)));
    let pairs = Vec::from_iter(log_values.zip(log_times).filter_map(|(value, time)| value.zip(*time)));
    let ratios = Vec::from_iter(pairs.iter().map(|(value, time)| value - power * time));
    let times = Vec::from_iter(pairs.iter().map(|(_, time)| *time));
    // Where the times differ little, the rounding of the values matters.
    let time_spread = stats::deviation(&times);
    let most_spread = PROPORTIONAL_SPREAD * time_spread + ROUNDING.min(PROPORTIONAL_SPREAD * time_spread);
    pairs.len() > 2 && stats::deviation(&ratios) < most_spread
}

/// Whether the values are a constant over the times.
pub(super) fn is_throughput_of(values: &[Option<Value>], times: &[Option<f64>]) -> bool {
    follows_power(values, &Vec::from_iter(times.iter().copied().map(logarithm)), -1.0)
}

/// A verdict for each column. `times` has each row's time, unless it failed.
pub(super) fn classify(columns: &[Column<'_>], times: &[Option<f64>]) -> Vec<Verdict> {
    let log_times = Vec::from_iter(times.iter().copied().map(logarithm));
    let profiles = Vec::from_iter(columns.iter().map(|column| Profile::new(column, &log_times)));
    let first_verdict = |profile: &Profile<'_>| match profile.column.role {
        Role::Repetition => Verdict::Repetition,
        _ if profile.is_plainly_parameter() => Verdict::Parameter,
        _ => Verdict::Result,
    };
    let verdicts = profiles.iter().map(first_verdict).collect();
    let mut table = Table { profiles, verdicts, log_times };

    // The likelier parameters go first, because each one that is kept makes the later ones less needed.
    let mut doubtful = Vec::from_iter((0..columns.len()).filter(|&column| table.verdicts[column] == Verdict::Result));
    doubtful.sort_by_key(|&column| {
        let profile = &table.profiles[column];
        let is_named_otherwise = matches!(profile.column.role, Role::Counter | Role::PossibleIndex);
        let is_irregular = !profile.is_regular();
        (is_named_otherwise, !profile.column.precedes_time, is_irregular && profile.is_proportional, is_irregular)
    });
    for column in doubtful {
        if table.needs(column) {
            table.verdicts[column] = Verdict::Parameter;
        }
    }
    if !table.verdicts.contains(&Verdict::Repetition)
        && let Some(column) = (0..columns.len()).rev().find(|&column| table.counts_repetitions(column))
    {
        table.verdicts[column] = Verdict::Repetition;
    }
    for column in (0..columns.len()).rev() {
        if table.verdicts[column] == Verdict::Parameter && table.is_appended_to_sweep(column) {
            table.verdicts[column] = Verdict::Result;
        }
    }
    table.verdicts
}

struct Table<'a> {
    profiles: Vec<Profile<'a>>,
    verdicts: Vec<Verdict>,
    log_times: Vec<Option<f64>>,
}

impl<'a> Table<'a> {
    /// The parameters so far, without this column. A repetition index counts too, unless it numbers every row.
    fn others(&self, column: usize) -> impl Iterator<Item = &Profile<'a>> {
        let is_kept = move |other: &usize| match self.verdicts[*other] {
            Verdict::Parameter => *other != column,
            Verdict::Repetition => !self.profiles[*other].hardly_repeats(),
            Verdict::Result => false,
        };
        (0..self.profiles.len()).filter(is_kept).map(|other| &self.profiles[other])
    }

    fn groups_of<'b>(&self, profiles: impl Iterator<Item = &'b Profile<'b>>) -> Groups {
        let whole = Groups::by(self.log_times.iter().map(|_| ()));
        profiles.fold(whole, |groups, profile| groups.split_by(&profile.groups))
    }

    /// Whether a column that looks like a result is a parameter after all.
    fn needs(&self, column: usize) -> bool {
        let profile = &self.profiles[column];
        let groups = self.groups_of(self.others(column));
        let combinations = groups.split_by(&profile.groups).count;
        let share_of_cross = combinations as f64 / (groups.count * profile.groups.count) as f64;
        let is_crossed = combinations > groups.count && share_of_cross > CROSSED_SHARE;
        let explains_times =
            combinations > groups.count && groups.unexplained_share(&self.log_times) > MOST_UNEXPLAINED;
        let is_derived = profile.is_proportional && !profile.is_regular();
        match profile.column.role {
            Role::Counter => profile.is_regular() && is_crossed && (share_of_cross == 1.0 || explains_times),
            _ if is_crossed => true,
            _ if is_derived && profile.hardly_repeats() => false,
            _ if explains_times || self.describes_a_parameter(column) => true,
            _ if is_derived => false,
            Role::PossibleIndex => false,
            _ => self.is_drawn_at_random(column, &groups),
        }
    }

    /// In a random search no column is crossed with the others, whose `groups` these are. In a sweep, every parameter is.
    fn is_drawn_at_random(&self, column: usize, groups: &Groups) -> bool {
        let profile = &self.profiles[column];
        let neighbours =
            || self.others(column).filter(|other| other.column.precedes_time == profile.column.precedes_time);
        let grid: f64 = self.others(column).map(|other| other.groups.count as f64).product();
        let is_wide_range = |profile: &Profile<'_>| !profile.is_regular() && profile.hardly_repeats();
        let is_sweep =
            groups.have_equal_sizes() && groups.count as f64 >= SWEPT_SHARE * grid && !neighbours().any(is_wide_range);
        let is_continuous = |profile: &Profile<'_>| {
            is_wide_range(profile) && profile.numbers.iter().any(|number| number.fract() != 0.0)
        };
        let may_be_discrete = profile.may_be_drawn() && (!is_sweep || profile.column.role == Role::Parameter);
        neighbours().any(|neighbour| may_be_discrete || (is_continuous(profile) && is_continuous(neighbour)))
    }

    fn varying_parameters(&self) -> impl Iterator<Item = &Profile<'a>> {
        let parameters =
            self.profiles.iter().zip(&self.verdicts).filter(|(_, verdict)| **verdict == Verdict::Parameter);
        parameters.map(|(profile, _)| profile).filter(|profile| profile.groups.count > 1)
    }

    /// Whether a column follows one parameter whatever the others are, as a matrix's size follows its name. What is
    /// measured would change with them.
    fn describes_a_parameter(&self, column: usize) -> bool {
        let profile = &self.profiles[column];
        let is_described = |parameter: &Profile<'_>| {
            parameter.groups.determine(&profile.groups)
                && self.varying_parameters().any(|other| !parameter.groups.determine(&other.groups))
        };
        profile.column.precedes_time && self.varying_parameters().any(is_described)
    }

    /// Whether a column stands after the time, and follows from a full grid of the parameters before it.
    fn is_appended_to_sweep(&self, column: usize) -> bool {
        let profile = &self.profiles[column];
        if profile.column.precedes_time || profile.groups.count == 1 {
            return false;
        }
        let swept = Vec::from_iter(self.varying_parameters().filter(|parameter| parameter.column.precedes_time));
        let grid: f64 = swept.iter().map(|parameter| parameter.groups.count as f64).product();
        let configs = self.groups_of(swept.iter().copied());
        swept.len() > 1 && configs.count as f64 == grid && configs.determine(&profile.groups)
    }

    /// Whether a column counts up within each configuration, and the time does not depend on it.
    fn counts_repetitions(&self, column: usize) -> bool {
        let profile = &self.profiles[column];
        if self.verdicts[column] != Verdict::Parameter || !profile.counts_up() || profile.groups.count < 2 {
            return false;
        }
        let configs = self.groups_of(self.others(column));
        let combinations = configs.split_by(&profile.groups).count;
        let unexplained = configs.unexplained_share(&self.log_times);
        match profile.column.role {
            Role::PossibleIndex => combinations > configs.count && unexplained <= MOST_UNEXPLAINED,
            Role::Unknown => {
                // The last round of repetitions may be unfinished.
                combinations > configs.count * (profile.groups.count - 1)
                    && configs.count.min(profile.groups.count) >= FEWEST_REPETITIONS
                    && unexplained <= MOST_UNEXPLAINED_BY_INDEX
                    && self.adds_only_noise(column, &configs)
            }
            _ => false,
        }
    }

    /// Whether the times within each of the `configs` differ little, and with no pattern but a slight drift. A weak
    /// parameter differs from a repetition index in that its effect depends on the other parameters.
    fn adds_only_noise(&self, column: usize, configs: &Groups) -> bool {
        let rounds = &self.profiles[column].groups;
        let residuals = configs.residuals(&self.log_times);
        let noise = deviation(&residuals);
        let effects = Vec::from_iter(rounds.gather(&residuals).values().map(|rows| stats::mean(rows)));
        let drift = stats::quantile(&effects, 1.0) - stats::quantile(&effects, 0.0);
        let drift_by_chance = CHANCE_RANGE * noise / (configs.count as f64).sqrt();

        let without_drift = rounds.residuals(&residuals);
        let interacts = |other: &Profile<'_>| {
            let explained = 1.0 - other.groups.split_by(rounds).unexplained_share(&without_drift);
            let by_chance = other.groups.count as f64 / (configs.count - 1) as f64;
            explained > CHANCE_INTERACTION * by_chance && explained.sqrt() * deviation(&without_drift) > ROUNDING
        };
        noise <= MOST_NOISE
            && drift <= drift_by_chance.clamp(MOST_DRIFT, MOST_NOISE)
            && !self.others(column).any(interacts)
    }
}
