//! One member of the ensemble: a multilayer perceptron whose first layer fuses all the views.

use burn::module::Module;
use burn::nn::Linear;
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use foretune_core::{Images, SeededRng};

use crate::eye::Eye;
use crate::tensors::{cpu, linear, random_weights, values};

/// The heads: corrections to the estimated log ratio and to the control's estimated log time, failure's logit, and the
/// log of the ratio's expected error.
pub(crate) const RATIO: usize = 0;
pub(crate) const CONTROL: usize = 1;
pub(crate) const FAILURE: usize = 2;
pub(crate) const DOUBT: usize = 3;
/// After these comes each source's head, which adds to the ratio.
pub(crate) const SHARED_HEADS: usize = 4;

/// Until data says otherwise, about 2% of trials fail, and a time is 20% off.
const FIRST_BIASES: [f32; SHARED_HEADS] = [0.0, 0.0, -4.0, -1.6];
/// In log time. No measurement repeats more closely.
pub(crate) const LEAST_DOUBT: f32 = 0.02;

#[derive(Module, Debug)]
pub(crate) struct Network {
    hidden: Vec<Linear>,
    heads: Linear,
    eye: Option<Eye>,
}

fn first_bias(head: usize) -> f32 {
    FIRST_BIASES.get(head).copied().unwrap_or(0.0)
}

/// A layer's weights, input by input, and its biases.
fn numbers(layer: &Linear) -> (Vec<f32>, Vec<f32>) {
    (values(layer.weight.val()), layer.bias.as_ref().map(|bias| values(bias.val())).unwrap_or_default())
}

impl Network {
    /// The `muted` inputs start with no weight, and so come to count only as far as the data show that they do.
    pub fn new(
        inputs: usize,
        muted: &[usize],
        hidden: &[usize],
        heads: usize,
        rng: &mut SeededRng,
        device: &Device,
    ) -> Self {
        let widths: Vec<usize> = [inputs].into_iter().chain(hidden.iter().copied()).collect();
        let layer = |(depth, pair): (usize, &[usize])| {
            let mut weights = random_weights(pair[0], pair[1], 1.0, rng);
            if depth == 0 {
                muted.iter().for_each(|input| weights[input * pair[1]..][..pair[1]].fill(0.0));
            }
            linear(weights, vec![0.0; pair[1]], device)
        };
        let hidden = widths.windows(2).enumerate().map(layer).collect();
        // Small heads start the network at the analytical estimate.
        let bias = (0..heads).map(first_bias).collect();
        Self {
            hidden,
            heads: linear(random_weights(widths[widths.len() - 1], heads, 0.05, rng), bias, device),
            eye: None,
        }
    }

    pub fn eye(&self) -> Option<&Eye> {
        self.eye.as_ref()
    }

    /// Adds an eye if it has none. Its predictions stay the same.
    pub fn with_eye(self, rng: &mut SeededRng, device: &Device) -> Self {
        let new = || self.hidden.first().map(|first| Eye::new(first.weight.val().dims()[1], rng, device));
        Self { eye: self.eye.clone().or_else(new), ..self }
    }

    fn with_first_layer(mut self, change: impl FnOnce(Vec<f32>, Vec<f32>) -> Linear) -> Self {
        let first = self.hidden.first_mut().unwrap_or(&mut self.heads);
        let (weights, bias) = numbers(first);
        *first = change(weights, bias);
        self
    }

    /// Inserts `count` untrained heads at `place`.
    pub fn with_heads(mut self, place: usize, count: usize) -> Self {
        let (weights, mut bias) = numbers(&self.heads);
        let weights = weights
            .chunks(bias.len())
            .flat_map(|own| [&own[..place], &vec![0.0; count], &own[place..]].concat())
            .collect();
        bias.splice(place..place, (place..place + count).map(first_bias));
        self.heads = linear(weights, bias, &cpu());
        self
    }

    /// A copy with more inputs and heads, which predicts just the same.
    pub fn widened(&self, inputs: usize, heads: usize) -> Self {
        let known = self.heads.weight.val().dims()[1];
        self.clone().with_heads(known, heads - known).with_first_layer(|mut weights, bias| {
            weights.resize(inputs * bias.len(), 0.0);
            linear(weights, bias, &cpu())
        })
    }

    /// A copy for one task, which takes only the `varying` inputs. The `fixed` row and the images go into its biases.
    pub fn specialised(&self, varying: &[usize], fixed: &[f32], images: Option<&Images>) -> Self {
        let seen = self
            .eye
            .as_ref()
            .zip(images)
            .map(|(eye, own)| values(eye.fuse(eye.embed(std::slice::from_ref(own), &cpu()))));
        Self { eye: None, ..self.clone() }.with_first_layer(|weights, mut bias| {
            let outputs = bias.len();
            for (row, value) in weights.chunks(outputs).zip(fixed).chain(seen.as_deref().map(|own| (own, &1.0))) {
                bias.iter_mut().zip(row).for_each(|(bias, weight)| *bias += value * weight);
            }
            linear(
                varying.iter().flat_map(|input| &weights[input * outputs..][..outputs]).copied().collect(),
                bias,
                &cpu(),
            )
        })
    }

    /// `seen` is what the eye adds to the first layer, for each row.
    pub fn forward(&self, rows: Tensor<2>, mut seen: Option<Tensor<2>>) -> Tensor<2> {
        let mut activations = rows;
        for layer in &self.hidden {
            let sums = layer.forward(activations);
            activations = relu(match seen.take() {
                Some(seen) => sums + seen,
                None => sums,
            });
        }
        self.heads.forward(activations)
    }

    /// The heads of each row, one row after the other.
    pub fn outputs(&self, rows: Tensor<2>) -> Vec<f32> {
        values(self.forward(rows, None))
    }
}
