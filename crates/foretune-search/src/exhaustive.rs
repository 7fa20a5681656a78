//! Configurations in a fixed order: all of them, or those of a list.

use foretune_core::Config;

use crate::{BLIND_BATCH, Context, Proposal, Strategy};

pub struct Exhaustive<'a> {
    remaining: Box<dyn Iterator<Item = Config> + 'a>,
}

impl<'a> Exhaustive<'a> {
    /// The configurations must be distinct.
    pub fn new(configs: impl Iterator<Item = Config> + 'a) -> Self {
        Self { remaining: Box::new(configs) }
    }
}

impl Strategy for Exhaustive<'_> {
    fn ask(&mut self, context: &mut Context<'_>, most: usize) -> Vec<Proposal> {
        let untried = self.remaining.by_ref().filter(|config| !context.tried.contains(config));
        untried.take(most.min(BLIND_BATCH)).map(|config| Proposal { config, uniform: false }).collect()
    }
}
