//! The Q-network, its target network and its replay buffer.

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer};
use burn::store::{ModuleSnapshot, SafetensorsStore};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor, TensorData};
use foretune_core::SeededRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::memory::{Description, WIDTH};

/// `scripts/train-moves` makes them.
const SHIPPED: &[u8] = include_bytes!("../../../../models/moves.safetensors");

/// Moves that a chain is offered at each step.
pub(super) const OPTIONS: usize = 8;
const HIDDEN: usize = 32;
const DISCOUNT: f32 = 0.9;
/// Updates between copies of the network to the target network.
const TARGET_PERIOD: usize = 50;

pub(super) struct Transition {
    pub chosen: Description,
    pub reward: f32,
    /// The options that the chain had after it.
    pub next: [Description; OPTIONS],
}

/// How an agent learns after each walk. The default suits a search, where it only adapts.
#[derive(Clone, Copy, Debug)]
pub struct Schooling {
    /// The share of moves that are taken at random.
    pub exploration: f64,
    pub rate: f64,
    pub updates: usize,
    /// Transitions in each update, and in the replay buffer.
    pub batch: usize,
    pub capacity: usize,
}

impl Default for Schooling {
    fn default() -> Self {
        Self { exploration: 0.03, rate: 2e-4, updates: 1, batch: 64, capacity: 4096 }
    }
}

#[derive(Module, Debug)]
struct QNetwork {
    hidden: Linear,
    value: Linear,
}

fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

impl QNetwork {
    /// Weights are drawn here and not by Burn, whose generator is shared by all threads.
    fn new(rng: &mut SeededRng) -> Self {
        let device = Device::flex().autodiff();
        let mut layer = |inputs: usize, outputs: usize| {
            let bound = (3.0 / inputs as f32).sqrt();
            let weights = (0..inputs * outputs).map(|_| rng.random_range(-bound..bound)).collect();
            Linear {
                weight: Param::from_tensor(tensor(weights, [inputs, outputs], &device)),
                bias: Some(Param::from_tensor(tensor(vec![0.0; outputs], [outputs], &device))),
            }
        };
        Self { hidden: layer(WIDTH, HIDDEN), value: layer(HIDDEN, 1) }
    }

    fn forward(&self, rows: Vec<f32>, device: &Device) -> Tensor<1> {
        let count = rows.len() / WIDTH;
        self.value.forward(relu(self.hidden.forward(tensor(rows, [count, WIDTH], device)))).reshape([count])
    }

    /// For each set of options, the position and the value of the best.
    fn best<'a>(&self, offers: impl Iterator<Item = &'a [Description; OPTIONS]>) -> Vec<(usize, f32)> {
        let rows = offers.map(|offer| offer.as_flattened()).collect::<Vec<_>>().concat();
        if rows.is_empty() {
            return Vec::new();
        }
        let values: Vec<f32> = self
            .forward(rows, &Device::flex())
            .try_into_vec_as()
            .expect("the CPU back end's tensors can always be read");
        let best = |own: &[f32]| own.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        values.chunks(OPTIONS).filter_map(best).collect()
    }
}

pub struct Agent {
    pub schooling: Schooling,
    learner: QNetwork,
    /// Copies that keep no gradients: of the learner as it is, and as it was some updates ago.
    actor: QNetwork,
    target: QNetwork,
    optimizer: ModuleOptimizer,
    replay: Vec<Transition>,
    updates: usize,
}

impl Agent {
    fn of(learner: QNetwork) -> Self {
        let (actor, target, optimizer) = (learner.valid(), learner.valid(), AdamConfig::new().init());
        Self { schooling: Schooling::default(), learner, actor, target, optimizer, replay: Vec::new(), updates: 0 }
    }

    pub fn untrained(seed: u64) -> Self {
        Self::of(QNetwork::new(&mut SeededRng::seed_from_u64(seed)))
    }

    pub fn shipped() -> Self {
        let mut network = QNetwork::new(&mut SeededRng::seed_from_u64(0));
        network.load_from(&mut SafetensorsStore::from_bytes(Some(SHIPPED.to_vec()))).expect("the shipped weights fit");
        Self::of(network)
    }

    /// As safetensors.
    pub fn weights(&self) -> Vec<u8> {
        let mut store = SafetensorsStore::from_bytes(None).clear_metadata();
        self.actor.save_into(&mut store).and_then(|()| store.get_bytes()).expect("weights can be written to memory")
    }

    pub(super) fn pick<'a>(
        &self,
        offers: impl Iterator<Item = &'a [Description; OPTIONS]>,
        rng: &mut SeededRng,
    ) -> Vec<usize> {
        // The options were drawn at random, so the first is a random one.
        let pick = |(best, _)| if rng.random_bool(self.schooling.exploration) { 0 } else { best };
        self.actor.best(offers).into_iter().map(pick).collect()
    }

    /// In a full buffer it takes the place of a random one, so that old spaces fade slowly.
    pub(super) fn remember(&mut self, transition: Transition, rng: &mut SeededRng) {
        match self.replay.len() {
            stored if stored < self.schooling.capacity => self.replay.push(transition),
            stored => self.replay[rng.random_range(0..stored)] = transition,
        }
    }

    pub(super) fn learn(&mut self, rng: &mut SeededRng) {
        let Schooling { rate, updates, batch, .. } = self.schooling;
        let device = Device::flex().autodiff();
        if self.replay.len() < batch {
            return;
        }
        for _ in 0..updates {
            let drawn: Vec<&Transition> = (0..batch).filter_map(|_| self.replay.choose(rng)).collect();
            let futures = self.target.best(drawn.iter().map(|own| &own.next));
            let wanted = drawn.iter().zip(futures).map(|(own, (_, future))| own.reward + DISCOUNT * future);
            let values = self.learner.forward(drawn.iter().flat_map(|own| own.chosen).collect(), &device);
            let errors = values - tensor(wanted.collect(), [batch], &device);
            let gradients = GradientsParams::from_grads((errors.clone() * errors).mean().backward(), &self.learner);
            self.learner = self.optimizer.step(rate, self.learner.clone(), gradients);
            self.updates += 1;
            if self.updates.is_multiple_of(TARGET_PERIOD) {
                self.target = self.learner.valid();
            }
        }
        self.actor = self.learner.valid();
    }
}
