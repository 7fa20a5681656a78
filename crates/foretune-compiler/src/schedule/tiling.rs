//! How a GPU's threads share the outputs of one row of a matrix.

#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputTiling {
    /// The outputs in a row.
    pub outputs: usize,
    /// The threads of a team along those outputs.
    pub columns: usize,
    /// The outputs in a vector, and the vectors in a thread.
    pub width: usize,
    pub tile: usize,
}

impl OutputTiling {
    /// The outputs of a row that one thread has.
    pub fn sums(&self) -> usize {
        self.tile * self.width
    }

    /// The outputs of a row that one block covers.
    pub fn span(&self) -> usize {
        self.columns * self.sums()
    }

    /// The blocks along a row's outputs.
    pub fn tiles(&self) -> usize {
        self.outputs.div_ceil(self.span())
    }
}
