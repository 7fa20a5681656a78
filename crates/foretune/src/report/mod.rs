//! One self-contained HTML page about stored trials.
//!
//! `task` works out what is shown of each task, with the help of `effects` and `predictions`. The page carries that as compressed JSON,
//! and `page.js` draws the task that the reader picks, with Plotly. `overview.js` draws a table's inputs and devices together.

mod effects;
mod predictions;
mod task;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use foretune_core::{Images, InputInfo, Records, Task};
use foretune_data::{Sources, ensure_replaceable, write_atomically};
use foretune_model::{Model, Split};
use rayon::prelude::*;
use serde::Serialize;

use self::predictions::Predictor;
use self::task::TaskView;
use crate::code::winners;
use crate::files::ensure_not_among;
use crate::{Environment, Error};

/// Dividing a pixel's byte by this gives a hexadecimal digit.
const LEVELS_PER_DIGIT: u8 = u8::MAX / 15;

/// What [`report`] shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReportOptions<'a> {
    /// The model whose predictions are plotted against the measurements. Where it does not apply, an additive fit's are.
    pub model: Option<&'a Model>,
    /// In place of the model's, plot the predictions of models that are each trained without a part of the data.
    pub split: Option<Split>,
    /// Only the tasks that have each of these in the name of their kernel, input or device.
    pub only: &'a [String],
    /// With it, the page says what bounds the fastest trial of each recent CUDA task.
    pub environment: Option<&'a Environment>,
    /// The file of a user's kernel, for the same purpose.
    pub kernel: Option<&'a str>,
}

/// What a report holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ReportSize {
    pub tasks: usize,
    pub trials: usize,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    kernels: Vec<&'a str>,
    size: ReportSize,
    /// Plotly, gzipped and in Base64.
    library: String,
    /// A [`Data`] as JSON, encoded in the same way.
    data: String,
}

#[derive(Serialize)]
struct Data<'a> {
    tasks: Vec<TaskView<'a>>,
    inputs: BTreeMap<&'a str, InputView>,
}

#[derive(Serialize)]
struct InputView {
    rows: u64,
    cols: u64,
    nonzeros: u64,
    /// Each picture row by row, with a hexadecimal digit for a pixel.
    pictures: Vec<String>,
}

/// Writes a page with charts and a table of the trials for each task. It needs no network to be read.
pub fn report(sources: &Sources, output: &Path, options: &ReportOptions<'_>) -> Result<ReportSize, Error> {
    let Sources { paths, records, .. } = sources;
    ensure_not_among(output, paths, "the data")?;
    if !output
        .extension()
        .is_some_and(|suffix| suffix.eq_ignore_ascii_case("html") || suffix.eq_ignore_ascii_case("htm"))
    {
        return Err(Error::Write { path: output.to_owned(), cause: io::Error::other("a report's name ends in .html") });
    }
    ensure_replaceable(output, "a Foretune report", |opening| {
        let opening = String::from_utf8_lossy(opening);
        opening.contains("content=\"default-src 'none';") && opening.contains("<title>Foretune: ")
    })?;
    let mut tasks = BTreeSet::from_iter(records.trials.iter().map(|trial| &*trial.task));
    tasks.retain(|task| options.only.iter().all(|text| matches_filter(task, records, text)));
    if tasks.is_empty() {
        return Err(Error::NothingToReport { is_narrowed: !records.trials.is_empty() });
    }
    let shown = Vec::from_iter((0..records.trials.len()).filter(|row| tasks.contains(&*records.trials[*row].task)));
    let size = ReportSize { tasks: tasks.len(), trials: shown.len() };
    let kernels = BTreeSet::from_iter(tasks.iter().map(|task| task.kernel.as_str()));
    // An input that only a table names has no pattern to show.
    let inputs = tasks.iter().filter(|task| task.dtype.is_some()).filter_map(|task| records.inputs.get(&task.input_id));
    let inputs = inputs.map(|input| (input.id.as_str(), InputView::new(input))).collect();

    let predictor = options.split.map(Predictor::CrossValidation).or(options.model.map(Predictor::Model));
    let log_ratios =
        predictor.map_or(Ok(vec![None; shown.len()]), |predictor| predictor.log_ratios(records, &shown))?;
    let mut groups: BTreeMap<&Task, Vec<_>> = BTreeMap::new();
    for (trial, log_ratio) in shown.iter().map(|row| &records.trials[*row]).zip(log_ratios) {
        groups.entry(&trial.task).or_default().push((trial, log_ratio));
    }
    let view = |(task, predicted)| TaskView::new(task, predicted, records, predictor);
    let mut views: Vec<TaskView<'_>> = groups.into_par_iter().map(view).collect();
    if let Some(environment) = options.environment {
        task::explain_bounds(&mut views, |trial| winners::bound_of(trial, records, options.kernel, environment));
    }
    let data = Data { tasks: views, inputs };
    write_atomically(output, |file| {
        let library = gzip_base64(plotly().as_bytes())?;
        let data = gzip_base64(&serde_json::to_vec(&data)?)?;
        Page { kernels: Vec::from_iter(kernels), size, library, data }.write_into(file)
    })
    .map_err(|cause| Error::Write { path: output.to_owned(), cause })?;
    Ok(size)
}

fn matches_filter(task: &Task, records: &Records, text: &str) -> bool {
    let names = [&*task.label(), records.input_name(task), records.device_name(task)].join("\n");
    names.to_lowercase().contains(&text.to_lowercase())
}

impl InputView {
    fn new(input: &InputInfo) -> Self {
        // Rounding up keeps a lone entry visible.
        let digit =
            |level: &u8| char::from_digit(level.div_ceil(LEVELS_PER_DIGIT).into(), 16).expect("the digit is under 16");
        let pictures = input.images.iter().flat_map(|all| all.bytes().chunks(Images::SIDE * Images::SIDE));
        let pictures = pictures.map(|picture| picture.iter().map(digit).collect()).collect();
        Self { rows: input.rows, cols: input.cols, nonzeros: input.nonzeros, pictures }
    }
}

/// Returns Plotly's script element. MathJax's follows it, and would read a name between dollars as a formula.
fn plotly() -> String {
    plotly::Plot::offline_js_sources().split_inclusive("</script>").take(1).collect()
}

fn gzip_base64(bytes: &[u8]) -> io::Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}
