//! Every configuration, in order.

use foretune_core::{Config, Space};

use crate::{BLIND_BATCH, Context, Proposal, Strategy};

pub(crate) struct Exhaustive<'a> {
    remaining: Box<dyn Iterator<Item = Config> + 'a>,
}

impl<'a> Exhaustive<'a> {
    pub fn new(space: &'a Space) -> Self {
        Self { remaining: Box::new(space.iter()) }
    }
}

impl Strategy for Exhaustive<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let untried = self.remaining.by_ref().filter(|config| !context.tried.contains(config));
        untried.take(most.min(BLIND_BATCH)).map(|config| Proposal { config, uniform: false }).collect()
    }
}
