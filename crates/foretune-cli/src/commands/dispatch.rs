use std::time::Instant;

use foretune::{DeviceChoice, DispatchOptions, DispatchReport, Event, Learned, Node, Slowdown};
use serde_json::json;

use crate::args::Dispatch;
use crate::output::{caveat, drawing_on, headline, merge, note, note_backups, passed_over, print, print_json, table};
use crate::progress::{self, note_above};
use crate::{Error, setup};

/// So many of the samples that a variant wins are named.
const NAMED: usize = 3;

pub fn dispatch(
    Dispatch { mut work, export, name, max_variants, samples, budget, calls, guide, isolated, measuring }: Dispatch,
) -> Result<(), Error> {
    let ranges = work.take_ranges();
    let (mut device, environment) = work.environment(&measuring)?;
    if work.choice() == DeviceChoice::Auto
        && !work.request().is_users()
        && device.adapter().is_some()
        && device.class().is_none()
    {
        note("The GPU here runs only WGSL, and dispatch exports C or CUDA. So this is for the CPU.");
        device = work.cpu()?;
    }
    let model = guide.load(&work, &device, isolated)?;
    let options = DispatchOptions {
        ranges: &ranges,
        name: name.as_deref(),
        max_variants,
        samples,
        budget,
        calls,
        model: model.as_ref(),
        learns_only_during_run: guide.is_none(),
        isolated,
        seed: work.seed,
    };

    setup::stop_on_signals(&environment.stop)?;
    let (bar, started) = (progress::bar(Some(budget.get()), "measurements"), Instant::now());
    let (mut tuned, mut wanted, mut learned) = (0, 0, Learned::default());
    let restart = |length: usize, done: usize, message: String| {
        bar.set_length(length as u64);
        bar.set_position(done.min(length) as u64);
        bar.set_message(message);
    };
    let report = foretune::dispatch(&work.request(), &device, &environment, &export, &options, |event| match event {
        Event::Inputs(count) => wanted = count,
        Event::Learned(own) => learned = own.clone(),
        Event::Started { workload, stored, .. } => {
            if tuned == 0 {
                setup::remarks(workload).for_each(|remark| note_above(&bar, remark));
            }
            let caveat = caveat(model.as_ref(), guide.is_open(isolated), workload);
            let (drawn_on, caveat) =
                (drawing_on(model.as_ref(), &learned, stored), if tuned == 0 { &*caveat } else { "" });
            tuned += 1;
            note_above(&bar, format!("[{tuned}/{wanted}] Tuning {}. {drawn_on}{caveat}", headline(workload)));
            restart(budget.get(), stored, "tuning".to_owned());
        }
        Event::Contest { workload, heat, candidates: count @ 1.. } => {
            if heat == 0 {
                note_above(&bar, format!("Timing {count} winners for {}.", headline(workload)));
            }
            restart(count, 0, "timing the winners".to_owned());
        }
        Event::Disturbed(disturbance) => note_above(&bar, passed_over(disturbance)),
        Event::Trial(_) => bar.inc(1),
        _ => {}
    });
    drop(bar);
    let report = report.map_err(|error| if error.is_interruption() { Error::Interrupted } else { error.into() })?;

    note_backups(&report.backups);
    let seconds = started.elapsed().as_secs_f64();
    if !work.format.json {
        return Ok(print(summary(&report, seconds))?);
    }
    let fields = json!({
        "device": device.info.name,
        "device_kind": device.info.kind,
        "model": model.map(|model| model.name),
        "seconds": seconds,
        "exported": report.files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
    });
    Ok(print_json(&merge(json!(report), fields))?)
}

fn tree(node: &Node, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let branch = |own: &Node| match own {
        Node::Leaf { variant } => format!(" variant {variant}\n"),
        split => format!("\n{}", tree(split, depth + 1)),
    };
    match node {
        Node::Leaf { variant } => format!("always: variant {variant}\n"),
        Node::Split { name, at_most, then, otherwise } => {
            format!("{indent}if {name} <= {at_most}:{}{indent}else:{}", branch(then), branch(otherwise))
        }
    }
}

fn summary(report: &DispatchReport, seconds: f64) -> String {
    let mut lines = vec![tree(&report.tree, 0)];
    for (number, variant) in report.variants.iter().enumerate() {
        let won = report.samples.iter().filter(|own| own.variant == Some(number));
        let names = Vec::from_iter(won.map(|own| own.name.as_str()));
        let role =
            variant.next.map_or("the general one".to_owned(), |next| format!("where it does not fit, variant {next}"));
        lines.push(format!("Variant {number} ({role}): {}", variant.config));
        lines.push(match names.len() {
            0 => "  It runs on none of the samples.".to_owned(),
            count @ ..=NAMED => format!("  It runs on {count}: {}.", names.join("; ")),
            count => format!("  It runs on {count}, such as {}.", names[..NAMED].join("; ")),
        });
    }
    let row = |(what, Slowdown { mean, worst }): (&str, Slowdown)| {
        [what.to_owned(), format!("{:.1}%", 100.0 * (mean - 1.0)), format!("{:.1}%", 100.0 * (worst - 1.0))]
    };
    let rows = report.cross_validated.map(|own| ("this export, cross-validated", own)).into_iter();
    let rows = rows
        .chain([("this export, on its own samples", report.fitted), ("the best single variant", report.best_single)]);
    lines.push(format!("\n{}\n", table(["slower than tuning each input", "mean", "worst"], rows.map(row))));
    lines.extend(
        report
            .rejected
            .iter()
            .map(|own| format!("Left out, since on {} it ended with {}: {}", own.sample, own.failure, own.config)),
    );
    lines.push(format!(
        "Took {} new trials and {} stored ones on {} samples, and {} new timings of {} winners, in {seconds:.1} s.",
        report.new_trials,
        report.stored_trials,
        report.samples.len(),
        report.new_timings,
        report.candidates
    ));
    lines.extend(report.files.iter().map(|file| format!("Wrote {}", file.display())));
    lines.join("\n")
}
