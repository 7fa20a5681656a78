//! Random expressions and matrices, with an evaluator that shares nothing with the product.

use foretune_core::SeededRng;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

/// CSR as a caller may have it.
#[derive(Clone, Debug)]
pub struct Csr {
    pub cols: usize,
    pub rows: Vec<Vec<u32>>,
    pub has_repeats: bool,
}

impl Csr {
    /// Its sizes lie around the formats' and vectors' own, its rows are skewed, and its columns may be out of order.
    pub fn awkward(rng: &mut SeededRng) -> Self {
        let sizes = [0, 1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 65, 130];
        let (rows, cols) = (*sizes.choose(rng).unwrap(), *sizes.choose(rng).unwrap());
        let (has_repeats, shuffled) = (rng.random_bool(0.25), rng.random_bool(0.3));
        let row = |_| {
            let density = *[0.0, 0.05, 0.3, 0.3, 1.0].choose(rng).unwrap();
            let mut row: Vec<u32> = (0..cols as u32).filter(|_| rng.random_bool(density)).collect();
            if has_repeats {
                row = row.into_iter().flat_map(|col| vec![col; rng.random_range(1..3)]).collect();
            }
            if shuffled {
                row.shuffle(rng);
            }
            row
        };
        Self { rows: (0..rows).map(row).collect(), cols, has_repeats }
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.rows.iter().enumerate().flat_map(|(row, cols)| cols.iter().map(move |col| (row, *col as usize)))
    }
}

/// `output = scale * A[i, k] * factors + addends`. Each operand is given by its indices, out of `i`, `k` and `j`.
#[derive(Clone, Debug)]
pub struct Expression {
    pub output: &'static str,
    pub scale: f64,
    pub factors: Vec<&'static str>,
    pub addends: Vec<&'static str>,
    /// The extent of `j`.
    pub lanes: usize,
}

impl Expression {
    pub fn spmv() -> Self {
        Self { output: "i", scale: 1.0, factors: vec!["k"], addends: vec![], lanes: 1 }
    }

    pub fn spmm(rng: &mut SeededRng) -> Self {
        let lanes = *[1, 2, 3, 5, 8, 13, 16, 31, 32, 48, 67, 128, 200].choose(rng).unwrap();
        Self { output: "ij", factors: vec!["kj"], lanes, ..Self::spmv() }
    }

    pub fn random(rng: &mut SeededRng) -> Self {
        let output = *["i", "i", "k", "ij", "kj", "ji"].choose(rng).unwrap();
        let fits = |allowed: &str, indices: &str| indices.chars().all(|index| allowed.contains(index));
        let operands = ["", "i", "k", "j", "ik", "ki", "kj", "jk", "ij", "ji"];
        let mut some = |allowed: &str| -> Vec<&'static str> {
            let choices: Vec<_> = operands.into_iter().filter(|indices| fits(allowed, indices)).collect();
            (0..rng.random_range(0..3)).map(|_| *choices.choose(rng).unwrap()).collect()
        };
        let (mut factors, addends) = (some(&format!("ik{output}")), some(output));
        let summed = if output.contains('i') { ["k", "kj"] } else { ["i", "ij"] };
        factors.push(summed[output.len() - 1]);
        let lanes = if output.len() == 2 { Self::spmm(rng).lanes } else { 1 };
        Self { output, scale: *[1.0, -1.0, 0.3].choose(rng).unwrap(), factors, addends, lanes }
    }

    pub fn operands(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.factors.iter().chain(&self.addends).copied()
    }

    pub fn text(&self) -> String {
        let subscripts = |indices: &str| {
            let list: Vec<String> = indices.chars().map(String::from).collect();
            if list.is_empty() { String::new() } else { format!("[{}]", list.join(", ")) }
        };
        let sizes = |indices: &str| subscripts(indices).replace('j', &self.lanes.to_string()).to_uppercase();
        let mut text = format!("sparse A[I, K]\noutput out{}\n", sizes(self.output));
        let mut assignment = format!("out{} = {} * A[i, k]", subscripts(self.output), self.scale);
        for (number, indices) in self.operands().enumerate() {
            text += &format!("dense d{number}{}\n", sizes(indices));
            assignment +=
                &format!(" {} d{number}{}", if number < self.factors.len() { '*' } else { '-' }, subscripts(indices));
        }
        text + &assignment
    }

    pub fn length(&self, indices: &str, matrix: &Csr) -> usize {
        indices.chars().map(|index| self.extent(index, matrix)).product()
    }

    fn extent(&self, index: char, matrix: &Csr) -> usize {
        [matrix.rows.len(), matrix.cols, self.lanes]["ikj".find(index).unwrap()]
    }

    /// Each output, and the magnitude of what was summed for it.
    pub fn evaluate(&self, matrix: &Csr, values: &[f64], dense: &[Vec<f64>]) -> Vec<(f64, f64)> {
        let offset = |indices: &str, at: [usize; 3]| {
            indices
                .chars()
                .fold(0, |offset, index| offset * self.extent(index, matrix) + at["ikj".find(index).unwrap()])
        };
        let mut results = vec![(0.0, 0.0); self.length(self.output, matrix)];
        let mut add = |at: [usize; 3], term: f64| {
            let (sum, magnitude) = &mut results[offset(self.output, at)];
            (*sum, *magnitude) = (*sum + term, *magnitude + term.abs());
        };
        let (factors, addends) = dense.split_at(self.factors.len());
        let outputs = self.extent(if self.output.contains('i') { 'i' } else { 'k' }, matrix);
        for j in 0..self.lanes {
            for ((i, k), value) in matrix.entries().zip(values) {
                let product: f64 =
                    self.factors.iter().zip(factors).map(|(own, data)| data[offset(own, [i, k, j])]).product();
                add([i, k, j], self.scale * value * product);
            }
            for at in (0..outputs).map(|row| [row, row, j]) {
                self.addends.iter().zip(addends).for_each(|(own, data)| add(at, -data[offset(own, at)]));
            }
        }
        results
    }
}
