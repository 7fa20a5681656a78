//! One configuration, read into the terms that lowering and features work in.

use foretune_core::Settings;

use crate::cpu::formats::{FORMATS, Format, Layout};

/// The discriminants are the packer's `FT_SPLIT_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Split {
    None = 0,
    Rows = 1,
    Nonzeros = 2,
    Dynamic = 3,
}

#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub format: &'static dyn Format,
    pub layout: Layout,
    pub vector: usize,
    pub tile: usize,
    pub tiles_outermost: bool,
    pub unroll: usize,
    pub prefetch: usize,
    pub stream: bool,
    pub index_bits: usize,
    pub split: Split,
    pub chunks: usize,
}

/// One walk over a row's entries, or several alike, for some of its outputs.
pub(crate) struct Pass {
    pub first_lane: usize,
    pub repeats: usize,
    /// The widths of the vectors that hold those outputs.
    pub pieces: Vec<usize>,
}

impl Schedule {
    /// The settings come from the derived space, where an absent knob is one that has no effect.
    pub fn new(settings: &Settings) -> Self {
        let count = |name, neutral| settings.count(name).unwrap_or(neutral);
        let format = FORMATS.into_iter().find(|format| settings.is("format", format.name())).unwrap_or(FORMATS[0]);
        let splits = [("rows", Split::Rows), ("nonzeros", Split::Nonzeros), ("dynamic", Split::Dynamic)];
        let split = splits.into_iter().find(|(name, _)| settings.is("split", *name));
        Self {
            format,
            layout: format.layout(settings),
            vector: count("vector", 1),
            tile: count("tile", 1),
            tiles_outermost: settings.is("outer", "tiles"),
            unroll: count("unroll", 1),
            prefetch: count("prefetch", 0),
            stream: settings.is("stream", true),
            index_bits: count("index_bits", 32),
            split: split.map_or(Split::None, |(_, split)| split),
            chunks: count("chunks", 1),
        }
    }

    /// Whether the packer takes every matrix.
    pub fn is_general(&self) -> bool {
        !self.format.has_fill() && self.index_bits == 32
    }

    /// In the order of the packer's `FT_TRANSPOSED` to `FT_SORTED`.
    pub fn packer_options(&self, transposed: bool) -> Vec<i64> {
        let Layout { height, width, span, sorted } = self.layout;
        let options =
            [transposed.into(), self.index_bits, self.split as usize, self.chunks, height, width, span, sorted];
        options.into_iter().map(|option: usize| option as i64).collect()
    }

    /// Whole tiles, and then what is left in ever narrower vectors, so that nothing is masked or overrun.
    pub fn passes(&self, lanes: usize) -> Vec<Pass> {
        if lanes == 1 {
            return vec![Pass { first_lane: 0, repeats: 1, pieces: vec![1] }];
        }
        let span = self.vector * self.tile;
        let mut passes = vec![Pass { first_lane: 0, repeats: lanes / span, pieces: vec![self.vector; self.tile] }];
        let (mut left, mut pieces) = (lanes % span, Vec::new());
        while left > 0 {
            let piece = self.vector.min(1 << left.ilog2());
            pieces.push(piece);
            left -= piece;
        }
        if !pieces.is_empty() {
            passes.push(Pass { first_lane: lanes - lanes % span, repeats: 1, pieces });
        }
        passes
    }

    /// The steps that one copy of the inner loop's body takes: several where a vector is wider than a step.
    pub fn steps_per_copy(&self, lanes: usize) -> usize {
        if lanes == 1 { self.vector.div_ceil(self.layout.height * self.layout.width) } else { 1 }
    }
}
