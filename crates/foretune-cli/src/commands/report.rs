//! The `report` command.

use foretune::ReportOptions;
use serde_json::json;

use crate::args::ReportArgs;
use crate::error::Error;
use crate::json::merge;
use crate::output::{counted, print, print_json};
use crate::setup;

pub fn report(
    ReportArgs { mut data, dataset_args, import_args, interference, output, only, split, model_args, format }: ReportArgs,
) -> Result<(), Error> {
    let model = if model_args.model.is_some() { model_args.load_named()? } else { Some(foretune::shipped_model()) };
    data.extend(dataset_args.dataset);
    let kernel = import_args.kernel.clone();
    // Without a C compiler, the page only lacks what bounds each winner.
    let environment = setup::compiling_environment(&Default::default()).ok();
    let sources = setup::read_sources(data, import_args, &interference)?;
    let options = ReportOptions {
        model: model.as_ref(),
        split,
        only: &only,
        environment: environment.as_ref(),
        kernel: kernel.as_deref(),
    };
    let size = foretune::report(&sources, &output, &options)?;
    Ok(match format.json {
        true => print_json(&merge(json!({"output": output.to_string_lossy()}), json!(size))),
        false => print(format!(
            "Wrote {} of {} to {}.",
            counted(size.trials, "trial"),
            counted(size.tasks, "task"),
            output.display()
        )),
    }?)
}
