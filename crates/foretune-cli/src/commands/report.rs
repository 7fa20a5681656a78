use foretune::ReportOptions;
use serde_json::json;

use crate::args::Report;
use crate::output::{merge, print, print_json};
use crate::{Error, setup};

pub fn report(
    Report { mut data, location, origin, interference, output, only, guide, format }: Report,
) -> Result<(), Error> {
    let model = if guide.model.is_some() { guide.named()? } else { Some(foretune::shipped_model()) };
    data.extend(location.dataset);
    let sources = setup::read_sources(data, origin, &interference)?;
    let size = foretune::report(&sources, &output, &ReportOptions { model: model.as_ref(), only: &only })?;
    Ok(match format.json {
        true => print_json(&merge(json!({"output": output.to_string_lossy()}), json!(size))),
        false => print(format!("Wrote {} trials of {} tasks to {}.", size.trials, size.tasks, output.display())),
    }?)
}
