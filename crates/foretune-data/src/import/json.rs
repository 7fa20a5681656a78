//! Kernel Tuner caches and T4 results.

use std::collections::BTreeMap;
use std::sync::Arc;

use foretune_core::{FailureKind, Settings, Value};
use serde_json::{Map, Value as Json};

use super::{ImportOptions, Origin, Record, TimeUnit, checked_time, failure_named};
use crate::export::OWN_FIELD;
use crate::table::Row;

pub(super) fn records(document: &Json, options: &ImportOptions) -> Result<Vec<Record>, String> {
    match (document["cache"].as_object(), document["results"].as_array()) {
        (Some(cache), _) => cache_records(document, cache, options.time_unit.unwrap_or(TimeUnit::Milliseconds)),
        (_, Some(results)) => t4_records(document, results, options.time_unit),
        _ if document.get("ConfigurationSpace").is_some() => {
            Err("it is a T1 problem, which has no results; tune it as a kernel".into())
        }
        _ => Err("it is JSON, but has neither a Kernel Tuner `cache` nor T4 `results`".into()),
    }
}

/// The rows of T4 results that Foretune wrote.
pub(super) fn own_rows(document: &Json) -> Option<Vec<Row>> {
    let results = document["results"].as_array().filter(|results| !results.is_empty())?;
    results.iter().map(|result| Some(Row::from_iter(result[OWN_FIELD].as_object()?.clone()))).collect()
}

pub(super) fn configs(text: &str) -> Result<Vec<Settings>, String> {
    let documents = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect::<Result<Vec<Json>, _>>()
        .map_err(|error| error.to_string())?;
    let entries =
        documents.into_iter().flat_map(|document| if let Json::Array(list) = document { list } else { vec![document] });
    // A trial from `tune --json` has its configuration inside.
    let config = |(number, entry): (usize, Json)| {
        let object = entry["config"].as_object().or(entry.as_object());
        object.map(settings).ok_or_else(|| format!("entry {} is not an object of parameters", number + 1))
    };
    entries.enumerate().map(config).collect()
}

/// Kernel Tuner writes a line for each record, and closes the file only when it ends well.
pub(super) fn parse(text: &str, notes: &mut Vec<String>) -> Result<Json, String> {
    let text = without_non_finite(text);
    let error = match serde_json::from_str(&text) {
        Err(error) if error.is_eof() => error,
        other => return other.map_err(|error| format!("it is not valid JSON: {error}")),
    };
    let whole_lines = text.trim_end().rsplit_once('\n').map(|(whole, _)| whole);
    let closed =
        [&text[..]].into_iter().chain(whole_lines).map(|part| part.trim_end().trim_end_matches(',').to_owned());
    let document = closed
        .flat_map(|part| ["}}", "}"].map(|braces| serde_json::from_str::<Json>(&(part.clone() + braces))))
        .flatten()
        .find(|document| document["cache"].is_object())
        .ok_or_else(|| format!("it is cut short: {error}"))?;
    notes.push("the cache was interrupted, and its whole records were read".to_owned());
    Ok(document)
}

/// Python's `json` writes `NaN` and `Infinity`, which JSON does not have.
fn without_non_finite(text: &str) -> String {
    let (mut result, mut rest, mut in_string) = (String::with_capacity(text.len()), text, false);
    while let Some(at) = if in_string { rest.find(['"', '\\']) } else { rest.find(['"', 'N', 'I', '-']) } {
        result.push_str(&rest[..at]);
        rest = &rest[at..];
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !in_string && rest.starts_with(word));
        let escaped = rest.strip_prefix('\\').and_then(|rest| rest.chars().next()).map_or(0, char::len_utf8);
        let length = word.map_or(1 + escaped, str::len);
        in_string ^= rest.starts_with('"');
        result.push_str(if word.is_some() { "null" } else { &rest[..length] });
        rest = &rest[length..];
    }
    result + rest
}

/// Some tools write numbers in quotes.
fn number_in(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

fn value(json: &Json) -> Value {
    if let Some(quoted) =
        json.as_str().map(Value::parse).filter(|quoted| quoted.number().is_some() && json == &quoted.to_string())
    {
        return quoted;
    }
    serde_json::from_value(json.clone()).unwrap_or_else(|_| Value::Word(json.to_string()))
}

fn settings(object: &Map<String, Json>) -> Settings {
    object.iter().map(|(name, own)| (name, value(own))).collect()
}

fn text(json: &Json) -> Option<String> {
    json.as_str().map(str::to_owned)
}

fn cache_records(document: &Json, cache: &Map<String, Json>, unit: TimeUnit) -> Result<Vec<Record>, String> {
    let names: Vec<String> = serde_json::from_value(document["tune_params_keys"].clone())
        .map_err(|_| "the cache has no list of names in `tune_params_keys`".to_owned())?;
    let problem_size = &document["problem_size"];
    let extents = problem_size.as_array().map_or(std::slice::from_ref(problem_size), Vec::as_slice);
    let sizes = ["x", "y", "z"]
        .into_iter()
        .zip(extents)
        .filter_map(|(axis, size)| Some((format!("size_{axis}"), size.as_u64()?)));
    let origin = Arc::new(Origin {
        kernel: text(&document["kernel_name"]),
        device: text(&document["device_name"]),
        sizes: sizes.collect(),
        input: None,
    });
    if !cache.is_empty()
        && cache.values().all(|record| record.get("time").is_none() && record.get("__error__").is_none())
    {
        return Err("no record of the cache has a `time`".into());
    }

    let record = |(key, record): (&String, &Json)| {
        let parts: Vec<&str> = key.split(',').collect();
        let from_key =
            |position: usize| parts.get(position).filter(|_| parts.len() == names.len()).map(|part| Value::parse(part));
        let values = names
            .iter()
            .enumerate()
            .map(|(position, name)| Some((name, record.get(name).map(value).or_else(|| from_key(position))?)));
        let settings = values
            .collect::<Option<_>>()
            .ok_or_else(|| format!("the record `{key}` does not give all {} parameters", names.len()))?;
        let time_ms = match (record.get("__error__").filter(|error| !error.is_null()), &record["time"]) {
            (Some(words), _) => Err(failure_named(&text(words).unwrap_or_else(|| words.to_string()))),
            (None, time) => number_in(time).map_or_else(
                || Err(failure_named(time.as_str().unwrap_or_default())),
                |time| checked_time(unit.to_milliseconds(time)),
            ),
        };
        Ok(Record { origin: origin.clone(), settings, time_ms })
    };
    cache.iter().map(record).collect()
}

fn t4_records(document: &Json, results: &[Json], given_unit: Option<TimeUnit>) -> Result<Vec<Record>, String> {
    let unit = |json: &Json| match json.as_str().filter(|name| !name.is_empty()) {
        Some(name) if given_unit.is_none() => {
            name.parse().map(Some).map_err(|_| format!("the time unit `{name}` is not known; give --time-unit"))
        }
        _ => Ok(given_unit),
    };
    let metadata = &document["metadata"];
    let file_unit = unit(&metadata["timeunit"])?.unwrap_or(TimeUnit::Milliseconds);
    let named = |result: &Json, key: &str| [result, metadata, document].into_iter().find_map(|place| text(&place[key]));

    let record = |(number, result): (usize, &Json)| {
        let wrong = |cause: &str| format!("result {}: {cause}", number + 1);
        let configuration = result["configuration"].as_object().ok_or_else(|| wrong("it has no `configuration`"))?;
        let measurements = || result["measurements"].as_array().into_iter().flatten();
        let time = measurements()
            .find(|own| own["name"].as_str().is_some_and(|name| matches!(&*name.to_lowercase(), "time" | "runtime")));
        let time = time.unwrap_or(&Json::Null);
        let runs: Vec<f64> =
            result["times"]["runtimes"].as_array().into_iter().flatten().filter_map(number_in).collect();
        let failed =
            |kind: FailureKind, word: &str| Err(kind.because(text(&time["value"]).unwrap_or_else(|| word.to_owned())));
        // `correctness` may be 1 on a failure, so only `invalidity` counts.
        let time_ms = match result["invalidity"].as_str() {
            Some("correct") => match number_in(&time["value"]) {
                Some(own) => checked_time(unit(&time["unit"])?.unwrap_or(file_unit).to_milliseconds(own)),
                None if runs.is_empty() => Err(failure_named(time["value"].as_str().unwrap_or_default())),
                None => checked_time(file_unit.to_milliseconds(foretune_core::stats::mean(&runs))),
            },
            Some(word @ "compile") => failed(FailureKind::CompileError, word),
            Some(word @ ("runtime" | "constraints")) => failed(FailureKind::RuntimeError, word),
            Some(word @ "correctness") => failed(FailureKind::WrongResult, word),
            Some(word @ "timeout") => failed(FailureKind::Timeout, word),
            _ => {
                return Err(wrong(
                    "`invalidity` must be correct, compile, runtime, correctness, constraints or timeout",
                ));
            }
        };
        let sizes: BTreeMap<String, u64> = serde_json::from_value(result["sizes"].clone()).unwrap_or_default();
        let device = named(result, "device_name").or_else(|| text(&metadata["compute"]["device"]));
        let origin = Origin { kernel: named(result, "kernel_name"), device, sizes, input: text(&result["input"]) };
        Ok(Record { origin: origin.into(), settings: settings(configuration), time_ms })
    };
    results.iter().enumerate().map(record).collect()
}
