//! For collecting: uniform samples show a model the whole space, and guided ones the fast end that it must rank well.

use foretune_core::{Config, Space};

use crate::guided::{GATHERED_BATCH, Guided};
use crate::{Context, Proposal, Strategy, StrategyKind};

pub struct Mixed<'a> {
    random: Box<dyn Strategy + 'a>,
    guided: Guided<'a>,
    /// Uniform proposals so far, less guided ones.
    uniform_lead: usize,
    /// Several workers must not wait for the uniform results.
    is_shared: bool,
}

impl<'a> Mixed<'a> {
    pub fn new(space: &'a Space, seed: u64) -> Self {
        let (random, guided) = (StrategyKind::Random.start(space, seed), Guided::gathering(space, !seed));
        Self { random, guided, uniform_lead: 0, is_shared: false }
    }
}

impl Strategy for Mixed<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        if self.uniform_lead > 0 {
            let batch = self.guided.ask(context, most.min(self.uniform_lead));
            self.uniform_lead -= batch.len();
            batch
        } else {
            let batch = self.random.ask(context, most.div_ceil(2).min(GATHERED_BATCH));
            self.uniform_lead = batch.len();
            batch
        }
    }

    fn may_ask_early(&self) -> bool {
        self.is_shared || self.uniform_lead == 0
    }

    fn ask_at_least(&mut self, trials: usize) {
        self.is_shared = trials > 1;
    }

    fn tell(&mut self, config: &Config, cost: Option<f64>) {
        self.guided.tell(config, cost);
    }
}
