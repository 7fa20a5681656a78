//! One member of the ensemble: a multilayer perceptron with three heads, and one more for each source.

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::activation::relu;
use burn::tensor::{Device, DeviceKind, Tensor, TensorData};
use burn_wgpu::WgpuBackend;
use foretune_core::{AdapterAddress, AdapterClass, SeededRng};
use rand::RngExt;

/// The heads: corrections to the estimated log ratio and to the control's estimated log time, and failure's logit.
pub(crate) const RATIO: usize = 0;
pub(crate) const CONTROL: usize = 1;
pub(crate) const FAILURE: usize = 2;
/// After these comes each source's head, which adds to the ratio.
pub(crate) const SHARED_HEADS: usize = 3;

/// Until data says otherwise, about 2% of trials fail.
const FAILURE_BIAS: f32 = -4.0;

#[derive(Module, Debug)]
pub(crate) struct Network {
    hidden: Vec<Linear>,
    heads: Linear,
}

impl Network {
    /// Weights are drawn here and not by Burn, whose generator is shared by all threads.
    pub fn new(inputs: usize, hidden: &[usize], sources: usize, rng: &mut SeededRng, device: &Device) -> Self {
        let mut layer = |inputs: usize, bias: Vec<f32>, gain: f32| {
            let (outputs, bound) = (bias.len(), gain * (3.0 / inputs as f32).sqrt());
            let weights: Vec<f32> = (0..inputs * outputs).map(|_| bound * rng.random_range(-1.0..1.0f32)).collect();
            linear(weights, bias, device)
        };
        let widths: Vec<usize> = [inputs].into_iter().chain(hidden.iter().copied()).collect();
        let hidden = widths.windows(2).map(|pair| layer(pair[0], vec![0.0; pair[1]], 1.0)).collect();
        // Small heads start the network at the analytical estimate.
        let bias = (0..SHARED_HEADS + sources).map(|head| if head == FAILURE { FAILURE_BIAS } else { 0.0 }).collect();
        Self { hidden, heads: layer(widths[widths.len() - 1], bias, 0.05) }
    }

    /// A copy with more inputs and sources, which predicts just the same.
    pub fn widened(&self, inputs: usize, sources: usize, device: &Device) -> Self {
        let widen = |layer: &Linear, inputs: Option<usize>, outputs: Option<usize>| {
            let [rows, cols] = layer.weight.val().dims();
            let (outputs, old) = (outputs.unwrap_or(cols), values(layer.weight.val()));
            let mut weights = vec![0.0; inputs.unwrap_or(rows) * outputs];
            weights.chunks_mut(outputs).zip(old.chunks(cols)).for_each(|(new, old)| new[..cols].copy_from_slice(old));
            let mut bias = layer.bias.as_ref().map(|bias| values(bias.val())).unwrap_or_default();
            bias.resize(outputs, 0.0);
            linear(weights, bias, device)
        };
        let hidden =
            self.hidden.iter().enumerate().map(|(depth, own)| widen(own, (depth == 0).then_some(inputs), None));
        let heads = widen(&self.heads, self.hidden.is_empty().then_some(inputs), Some(SHARED_HEADS + sources));
        Self { hidden: hidden.collect(), heads }
    }

    pub fn forward(&self, rows: Tensor<2>) -> Tensor<2> {
        self.heads.forward(self.hidden.iter().fold(rows, |activations, layer| relu(layer.forward(activations))))
    }

    /// The heads of each row, one row after the other.
    pub fn outputs(&self, rows: Tensor<2>) -> Vec<f32> {
        values(self.forward(rows))
    }
}

fn linear(weights: Vec<f32>, bias: Vec<f32>, device: &Device) -> Linear {
    Linear {
        weight: Param::from_tensor(matrix(weights, bias.len(), device)),
        bias: Some(Param::from_tensor(vector(bias, device))),
    }
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().expect("the CPU back end's tensors can always be read")
}

/// Named, because Burn's default device may be a software GPU.
pub(crate) fn cpu() -> Device {
    Device::flex()
}

/// Exactly this adapter, or why not.
pub(crate) fn gpu(address: &AdapterAddress) -> Result<Device, String> {
    let kind = match address.class {
        AdapterClass::Discrete => DeviceKind::DiscreteGpu(address.nth),
        AdapterClass::Integrated => DeviceKind::IntegratedGpu(address.nth),
        AdapterClass::Virtual => DeviceKind::VirtualGpu(address.nth),
        AdapterClass::Software => DeviceKind::Cpu,
        AdapterClass::Other => return Err("Burn cannot select an adapter of an unknown class".to_owned()),
    };
    let options = Device::wgpu_options().device_kind(kind).graphics_api(WgpuBackend::Auto);
    let (device, setup) = options.init_with_setup().map_err(|cause| cause.to_string())?;
    match setup.adapter.get_info().name {
        name if name == address.name => Ok(device),
        other => Err(format!("Burn took {other} instead")),
    }
}

pub(crate) fn matrix(values: Vec<f32>, width: usize, device: &Device) -> Tensor<2> {
    let shape = [values.len() / width, width];
    Tensor::from_data(TensorData::new(values, shape), device)
}

pub(crate) fn vector(values: Vec<f32>, device: &Device) -> Tensor<1> {
    let shape = [values.len()];
    Tensor::from_data(TensorData::new(values, shape), device)
}
