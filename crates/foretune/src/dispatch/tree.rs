//! A shallow decision tree that is fitted on lost time.

use serde::Serialize;

use super::traits::Trait;

const DEEPEST: usize = 4;
/// A leaf counts so many further samples, of the mean kind.
const PRIOR_SAMPLES: f64 = 0.5;

/// A node of a dispatch's selector: a decision tree that tests an input's traits, and ends in a variant.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Node {
    /// Takes the variant at this position in the report.
    Leaf { variant: usize },
    /// Goes to `then` if the trait of this name is at most `at_most`, and to `otherwise` if not.
    Split {
        #[serde(rename = "trait")]
        name: String,
        at_most: f64,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
}

/// One sample: its traits, and the time that each variant loses on it.
pub(super) struct Row<'a> {
    pub traits: &'a [Trait],
    pub losses: Vec<f64>,
}

/// What keeps a tree from fitting the noise.
struct Restraint {
    /// What every leaf starts from: a share of each variant's mean loss, which favours all-rounders where samples are few.
    prior: Vec<f64>,
    /// The loss that a split must save.
    price: f64,
}

fn value(traits: &[Trait], name: &str) -> f64 {
    traits.iter().find(|own| own.name == name).map_or(f64::NAN, |own| own.value)
}

impl Restraint {
    /// The loss of the best leaf for these totals, and its variant.
    fn least(&self, totals: &[f64]) -> (f64, usize) {
        let losses = totals.iter().zip(&self.prior).map(|(own, prior)| own + prior);
        losses.zip(0..).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a variant")
    }
}

fn totals(rows: &[&Row<'_>]) -> Vec<f64> {
    (0..rows[0].losses.len()).map(|variant| rows.iter().map(|row| row.losses[variant]).sum()).collect()
}

/// The shortest number in the middle third of a gap, by logarithms.
fn threshold(low: f64, high: f64) -> f64 {
    let at = |share: f64| {
        if low > 0.0 {
            low * (high / low).powf(share)
        } else {
            (low.ln_1p() * (1.0 - share) + high.ln_1p() * share).exp_m1()
        }
    };
    let mut rounded = (0..16).filter_map(|digits| format!("{:.digits$e}", at(0.5)).parse().ok());
    rounded.find(|own| (at(0.33)..=at(0.67)).contains(own) && *own < high).unwrap_or(low)
}

/// A trait, the value up to which rows go left, the one after it, and the loss with a leaf on each side.
struct Cut {
    axis: usize,
    gap: [f64; 2],
    loss: f64,
}

/// Of equal cuts, that of the earliest trait.
fn best_cut(rows: &[&Row<'_>], restraint: &Restraint) -> Option<Cut> {
    let (all, mut cuts) = (totals(rows), Vec::new());
    for axis in (0..rows[0].traits.len()).filter(|axis| rows.iter().all(|row| row.traits[*axis].value.is_finite())) {
        let (mut sorted, mut left, mut right) = (rows.to_vec(), vec![0.0; all.len()], all.clone());
        sorted.sort_by(|a, b| a.traits[axis].value.total_cmp(&b.traits[axis].value));
        for pair in sorted.windows(2) {
            for (variant, loss) in pair[0].losses.iter().enumerate() {
                left[variant] += loss;
                right[variant] -= loss;
            }
            let gap = [0, 1].map(|side| pair[side].traits[axis].value);
            let loss = restraint.least(&left).0 + restraint.least(&right).0;
            cuts.extend((gap[0] < gap[1]).then_some(Cut { axis, gap, loss }));
        }
    }
    // Sums in another order differ in their last bits, which must not decide.
    cuts.into_iter().min_by_key(|cut| (cut.loss * 1e9).round() as i64)
}

impl Node {
    /// There is at least one row. A split must save `price` in their total loss.
    pub(super) fn fit(rows: &[Row<'_>], price: f64) -> Self {
        let rows = Vec::from_iter(rows);
        let totals = totals(&rows);
        let least = totals.iter().copied().fold(f64::INFINITY, f64::min);
        let prior = totals.iter().map(|total| PRIOR_SAMPLES * (total - least) / rows.len() as f64).collect();
        Self::grow(&rows, &Restraint { prior, price }, DEEPEST).0
    }

    /// With its loss, and the price of its splits.
    fn grow(rows: &[&Row<'_>], restraint: &Restraint, depth: usize) -> (Self, f64) {
        let (loss, variant) = restraint.least(&totals(rows));
        let leaf = (Self::Leaf { variant }, loss);
        if depth == 0 || loss <= restraint.price {
            return leaf;
        }
        let Some(Cut { axis, gap: [low, high], .. }) = best_cut(rows, restraint) else {
            return leaf;
        };
        let sides: (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.traits[axis].value <= low);
        let [(then, first), (otherwise, second)] = [sides.0, sides.1].map(|own| Self::grow(&own, restraint, depth - 1));
        let cost = first + second + restraint.price;
        if cost < loss {
            let name = rows[0].traits[axis].name.clone();
            (Self::Split { name, at_most: threshold(low, high), then: then.into(), otherwise: otherwise.into() }, cost)
        } else {
            leaf
        }
    }

    pub(super) fn choose(&self, traits: &[Trait]) -> usize {
        match self {
            Self::Leaf { variant } => *variant,
            Self::Split { name, at_most, then, otherwise } => {
                (if value(traits, name) <= *at_most { then } else { otherwise }).choose(traits)
            }
        }
    }

    /// From left to right.
    pub(super) fn leaves(&self) -> Vec<usize> {
        match self {
            Self::Leaf { variant } => vec![*variant],
            Self::Split { then, otherwise, .. } => [then.leaves(), otherwise.leaves()].concat(),
        }
    }

    pub(super) fn renumbered(self, number: &impl Fn(usize) -> usize) -> Self {
        match self {
            Self::Leaf { variant } => Self::Leaf { variant: number(variant) },
            Self::Split { name, at_most, then, otherwise } => {
                let [then, otherwise] = [then, otherwise].map(|own| own.renumbered(number).into());
                Self::Split { name, at_most, then, otherwise }
            }
        }
    }

    /// Statements that return the variant, so many levels deep. The traits are any sample's.
    pub(super) fn in_c(&self, traits: &[Trait], depth: usize) -> String {
        let indent = "    ".repeat(depth);
        match self {
            Self::Leaf { variant } => format!("{indent}return {variant};\n"),
            Self::Split { name, at_most, then, otherwise } => {
                let tested = traits.iter().find(|own| own.name == *name).map_or("", |own| &own.in_c);
                let [then, otherwise] = [then, otherwise].map(|own| own.in_c(traits, depth + 1));
                format!("{indent}if ({tested} <= {at_most:?}) {{\n{then}{indent}}} else {{\n{otherwise}{indent}}}\n")
            }
        }
    }
}
