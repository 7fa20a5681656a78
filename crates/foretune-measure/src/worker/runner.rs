//! Running code on the problem's operands, or on other values in their place.

use foretune_core::{Failure, FailureKind};

use super::buffer::Buffer;
use super::host::Host;
use super::loader::Packed;
use super::operands::Operands;
use super::{Executor, Plan};
use crate::protocol::{Candidate, Runnable};

pub(super) struct Runner {
    pub executor: Box<dyn Executor>,
    pub operands: Operands,
    /// The results of the last run, in the order of the operands' outputs.
    pub outputs: Vec<Buffer>,
    /// The copies that [`Self::with_inputs_restored`] last made, with their names. New memory costs more than the copying.
    pub originals: (Vec<String>, Vec<Vec<u8>>),
}

impl Runner {
    pub fn pack(&self, candidate: &Candidate) -> Result<Packed, Failure> {
        let Some((symbol, options)) = &candidate.prepare else { return Ok(Packed::default()) };
        Ok(Packed::prepare(symbol, options, &self.operands.bindings)?.0)
    }

    pub fn plan(&self, body: &Runnable, packed: Packed) -> Result<Box<dyn Plan>, Failure> {
        self.executor.plan(body, &self.operands, packed)
    }

    /// A reference in C runs on the host, whatever the device.
    pub fn plan_reference(&self, reference: &Candidate) -> Result<Box<dyn Plan>, Failure> {
        let packed = self.pack(reference)?;
        match &reference.body {
            body @ Runnable::C(_) => Host::new(None)?.plan(body, &self.operands, packed),
            body => self.plan(body, packed),
        }
    }

    /// Fills the outputs with `poison`, and runs once.
    pub fn run(&mut self, plan: &dyn Plan, poison: u8) -> Result<(), Failure> {
        self.operands.poison = poison;
        plan.run_into(&self.operands, &mut self.outputs)
    }

    /// Changes an input in place, on the host and on the device. Plans that exist see the new values.
    pub fn rewrite(&mut self, name: &str, write: impl FnOnce(&mut [u8])) -> Result<(), Failure> {
        let refused = |cause| FailureKind::Disturbed.because(format!("cannot change `{name}` for a check: {cause}"));
        self.operands.input_mut(name)?.rewrite(write).map_err(refused)?;
        self.executor.upload_again(name, &self.operands)
    }

    /// Gives `work` a copy of each of these inputs, lets it rewrite them, and then puts their contents back.
    pub fn with_inputs_restored<T>(
        &mut self,
        names: &[&str],
        work: impl FnOnce(&mut Self, &[Vec<u8>]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let originals = match std::mem::take(&mut self.originals) {
            (copied, originals) if copied == names => originals,
            _ => names.iter().map(|name| self.operands.input(name).map(<[u8]>::to_vec)).collect::<Result<_, _>>()?,
        };
        let result = work(self, &originals);
        let mut inputs = names.iter().zip(&originals);
        let restored = inputs.try_for_each(|(name, bytes)| self.rewrite(name, |input| input.copy_from_slice(bytes)));
        self.originals = (names.iter().map(ToString::to_string).collect(), originals);
        // After a device's fault the inputs cannot be restored, and the fault is the better message.
        result.and_then(|result| restored.map(|()| result))
    }
}
