//! The inputs that are measured: each is a sparse source, a point of the sizes, or both.

use std::sync::atomic::{AtomicBool, Ordering};

use foretune_measure::{Device, MeasureError};
use foretune_tensor::Source;

use super::DispatchOptions;
use super::domain::{Domain, Point};
use crate::workload::input::Input;
use crate::{Error, Request, Workload};

const DEFAULT_RANGE_SAMPLES: usize = 24;
const MAX_DEFAULT_FOLDER_SAMPLES: usize = 64;
/// The most patterns that are derived from one input. More would give it too much weight.
const MAX_DERIVED: usize = 2;

/// The number of samples from which odd sizes are derived, to test a general variant.
const ODD_SAMPLES: usize = 4;
/// Small sizes that no tile divides.
const SMALL_ODD_SIZES: [u64; 3] = [1, 3, 97];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sample {
    /// Its index among the folder's inputs.
    pub source: Option<usize>,
    /// Its index among the patterns that are derived from that input.
    pub derived: Option<usize>,
    pub point: Point,
}

pub(super) struct Sampler<'a> {
    /// The request, with no value for the ranged sizes, and only the conditions on parameters.
    request: Request,
    device: &'a Device,
    domain: Domain,
    /// The usable inputs of a folder, from the fewest entries to the most.
    sources: Vec<Source>,
    seed: u64,
}

impl<'a> Sampler<'a> {
    /// Returns the sampler with its initial samples. Every input has been read, and every sample can be measured.
    pub fn open(
        request: &Request,
        device: &'a Device,
        options: &DispatchOptions<'_>,
        stop: &AtomicBool,
    ) -> Result<(Self, Vec<Sample>), Error> {
        let ranged = options.ranges.iter().map(|(name, _)| name.clone()).collect();
        let mut request = Request { ranged, ..request.clone() };
        let mut domain = Domain::new(options.ranges, &request.sizes, &mut request.conditions, options.seed)?;
        // A hand-written kernel's fastest configurations often need sizes that their tiles divide.
        domain.prefers_powers_of_two = request.is_handwritten();
        let mut sampler = Self { request, device, domain, sources: Vec::new(), seed: options.seed };
        sampler.sources = sampler.read_folder(stop)?;
        let folder_samples = sampler.sources.len().min(MAX_DEFAULT_FOLDER_SAMPLES);
        let count = match (options.ranges.is_empty(), options.samples.map(usize::from)) {
            (true, _) if sampler.sources.is_empty() => return Err(Error::NothingToDispatch),
            (true, wanted) => wanted.unwrap_or(folder_samples).min(sampler.sources.len()),
            (false, wanted) => wanted.unwrap_or(folder_samples.max(DEFAULT_RANGE_SAMPLES)),
        };
        let samples = sampler.initial_samples(count, options.ranges.is_empty(), stop)?;
        Ok((sampler, samples))
    }

    /// Reads the folder's inputs, and drops repeated patterns. The error names every file that cannot be read.
    fn read_folder(&self, stop: &AtomicBool) -> Result<Vec<Source>, Error> {
        let Some(folder) = self.request.sparse_folder()? else { return Ok(Vec::new()) };
        let mut inputs = Vec::new();
        let mut errors = Vec::new();
        for source in folder.expand()? {
            check_not_stopped(stop)?;
            match Input::read(&source) {
                Ok(input) => inputs.push((input.sparse.nonzeros(), input.sparse.id(), source)),
                Err(error) => errors.push(error),
            }
        }
        inputs.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        inputs.dedup_by(|a, b| a.1 == b.1);
        if errors.is_empty() {
            Ok(inputs.into_iter().map(|(.., source)| source).collect())
        } else {
            Err(Error::Inputs(errors))
        }
    }

    /// Spreads samples over the inputs and the sizes. Sizes at which the kernel is not defined are skipped.
    fn initial_samples(&mut self, count: usize, has_no_range: bool, stop: &AtomicBool) -> Result<Vec<Sample>, Error> {
        let mut samples = Vec::new();
        let mut points = Vec::new();
        let mut first_undefined = None;
        let inputs = self.sources.len().min(count);
        while samples.len() < count {
            check_not_stopped(stop)?;
            let source = (inputs > 0).then(|| samples.len() % inputs * (self.sources.len() - 1) / (inputs - 1).max(1));
            // A narrow range has fewer points than the folder has inputs.
            let reused = points.get(samples.len() % points.len().max(1)).filter(|_| samples.len() < inputs).cloned();
            let fresh = self.domain.take_farthest(&points);
            let Some(point) = fresh.clone().or(reused) else { break };
            let sample = Sample { source, derived: None, point };
            match self.load(&sample).and_then(|workload| workload.task_data().map(drop)) {
                Ok(()) => {
                    points.extend(fresh);
                    samples.push(sample);
                }
                Err(error) if has_no_range => return Err(error),
                Err(error) if is_undefined(&error) && fresh.is_some() => _ = first_undefined.get_or_insert(error),
                Err(cause) if is_too_large(&cause) => {
                    return Err(Error::AtSizes { sizes: self.domain.label(&sample.point), cause: cause.into() });
                }
                Err(error) => return Err(error),
            }
        }
        first_undefined.filter(|_| samples.is_empty()).map_or(Ok(samples), Err)
    }

    pub fn request(&self, sample: &Sample) -> Request {
        let mut request = self.request.clone();
        request.sizes.extend(self.domain.sizes(&sample.point));
        request
    }

    pub fn load(&self, sample: &Sample) -> Result<Workload, Error> {
        let request = self.request(sample);
        let Some(source) = sample.source else { return Workload::load(&request, self.device) };
        let input = Input::read(&self.sources[source])?;
        let derived = sample.derived.and_then(|index| input.derived(self.seed).nth(index));
        request.resolve(self.device)?.load(Some(derived.as_ref().unwrap_or(&input)), self.device)
    }

    pub fn name(&self, sample: &Sample, workload: &Workload) -> String {
        let input = workload.input.as_ref().filter(|_| sample.source.is_some()).map_or("", |input| &input.name);
        format!("{input} {}", self.domain.label(&sample.point)).trim().to_owned()
    }

    /// Returns a new sample near the border of two: at sizes between theirs, or else on a pattern that is derived from the first's.
    pub fn between(&mut self, [first, second]: [&Sample; 2], known: &[Sample]) -> Option<Sample> {
        let sample = match self.domain.take_between(&first.point, &second.point) {
            Some(point) => Sample { point, derived: None, ..first.clone() },
            None => {
                let earlier =
                    known.iter().filter(|sample| sample.source == first.source && sample.derived.is_some()).count();
                Sample { derived: first.source.map(|_| earlier.min(MAX_DERIVED - 1)), ..first.clone() }
            }
        };
        let is_usable =
            !known.contains(&sample) && self.load(&sample).is_ok_and(|workload| workload.task_data().is_ok());
        is_usable.then_some(sample)
    }

    /// Returns workloads of odd sizes, near the samples' and far below them. A general variant should fit these too.
    pub fn odd_sized_workloads(&self, samples: &[Sample]) -> Vec<Workload> {
        let odd = samples.iter().take(ODD_SAMPLES).map(|sample| sample.point.iter().map(|size| size | 1).collect());
        let small = SMALL_ODD_SIZES.map(|size| vec![size; samples[0].point.len()]);
        odd.chain(small).filter_map(|point| self.load(&Sample { point, ..samples[0].clone() }).ok()).collect()
    }
}

fn check_not_stopped(stop: &AtomicBool) -> Result<(), Error> {
    if stop.load(Ordering::Relaxed) { Err(MeasureError::Interrupted.into()) } else { Ok(()) }
}

fn is_undefined(error: &Error) -> bool {
    use foretune_compiler::SizeError;
    match error {
        Error::Size { cause, .. } => match **cause {
            SizeError::Range { size, min, .. } => size < i128::from(min),
            ref other => matches!(other, SizeError::Undefined(_)),
        },
        other => matches!(other, Error::Kernel(_)),
    }
}

fn is_too_large(error: &Error) -> bool {
    use foretune_compiler::CompileError;
    matches!(
        error,
        Error::TooLarge { .. } | Error::TooLargeForDevice { .. } | Error::Compile(CompileError::TooMuchWork(_))
    )
}
