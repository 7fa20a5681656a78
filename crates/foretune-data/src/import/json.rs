//! Results in JSON: which format a document has, Kernel Tuner's caches, and plain lists of records.

use std::sync::Arc;

use foretune_core::{Settings, Value};
use serde_json::{Map, Value as Json};

use super::columns::ERROR_COLUMN;
use super::names::time_unit;
use super::objective::is_run_time;
use super::sheet::Sheet;
use super::{Origin, Reader, Record, Samples, TimeUnit, checked_time, failure_named, ktt, t4};
use crate::export::PARAMETER_PREFIX;
use crate::table::Row;

/// In a plain record, an object under one of these names holds the parameters.
const CONFIG_FIELDS: [&str; 4] = ["config", "configuration", "params", "parameters"];

pub(super) fn records(document: &Json, reader: &mut Reader<'_>) -> Result<Vec<Record>, String> {
    let is_plain = |entry: &Json| entry.is_object() && !t4::is_result(entry);
    let options = reader.options;
    let found = match (document["cache"].as_object(), document["Results"].as_array(), only_list(document)) {
        (Some(cache), ..) => cache_records(document, cache, reader),
        (_, Some(results), _) if results.iter().any(|result| result["Configuration"].is_array()) => {
            ktt::json_records(document, results, reader)
        }
        _ if document.get("ConfigurationSpace").is_some() => {
            Err("it is a T1 problem, which has no results; tune it as a kernel".into())
        }
        (.., Some([])) => Ok(Vec::new()),
        (.., Some(entries)) if entries.iter().any(is_plain) && !entries.iter().any(t4::is_result) => {
            let sheet = Sheet::typed(entries.iter().enumerate().map(flat_row).collect::<Result<_, _>>()?);
            return sheet.records(sheet.prefixed_parameters(), reader);
        }
        (.., Some(results)) => t4::records(document, results, reader),
        _ => Err("it is JSON, but has no Kernel Tuner `cache`, no T4 or KTT results, and no list of records".into()),
    };
    if options.time_column.is_some() || !options.ignore.is_empty() || !options.parameter_columns.is_empty() {
        let note = "--time-column, --parameter-columns and --ignore are only for tables, and do nothing here";
        reader.notes.push(note.to_owned());
    }
    found
}

/// The document's `results`, its one list of objects, or the document itself if it is a list.
fn only_list(document: &Json) -> Option<&[Json]> {
    let Some(fields) = document.as_object() else { return document.as_array().map(Vec::as_slice) };
    let lists = fields.values().filter_map(Json::as_array).filter(|list| list.first().is_some_and(Json::is_object));
    match (document["results"].as_array(), &Vec::from_iter(lists)[..]) {
        (Some(list), _) | (None, &[list]) => Some(list),
        _ => None,
    }
}

/// A record as a table's row. The fields of an inner object become columns, such as `config.tile` and `metrics.time`.
fn flat_row((number, record): (usize, &Json)) -> Result<Row, String> {
    let fields = record.as_object().ok_or_else(|| format!("record {} is not an object", number + 1))?;
    let mut row = Row::new();
    for (name, field) in fields {
        if let Some(inner) = field.as_object() {
            let prefix =
                if CONFIG_FIELDS.contains(&name.as_str()) { PARAMETER_PREFIX.into() } else { format!("{name}.") };
            row.extend(inner.iter().map(|(name, cell)| (format!("{prefix}{name}"), cell.clone())));
        } else {
            row.insert(name.clone(), field.clone());
        }
    }
    Ok(row)
}

/// The documents in a text, which has several if it is JSON lines.
fn documents(text: &str) -> serde_json::Result<Vec<Json>> {
    serde_json::Deserializer::from_str(text).into_iter().collect()
}

pub(super) fn configs(text: &str) -> Result<Vec<Settings>, String> {
    let documents = documents(text).map_err(|error| error.to_string())?;
    let entries =
        documents.into_iter().flat_map(|document| if let Json::Array(list) = document { list } else { vec![document] });
    // A trial from `tune --json` has its configuration inside.
    let config = |(number, entry): (usize, Json)| {
        let object = entry["config"].as_object().or(entry.as_object());
        object.map(settings).ok_or_else(|| format!("entry {} is not an object of parameters", number + 1))
    };
    entries.enumerate().map(config).collect()
}

/// JSON lines come back as a list. Kernel Tuner writes a line for each record, and closes the file only when it ends well.
pub(super) fn parse(text: &str, notes: &mut Vec<String>) -> Result<Json, String> {
    let text = without_non_finite(text);
    let error = match documents(&text) {
        Ok(mut all) if all.len() == 1 => return Ok(all.remove(0)),
        Ok(all) => return Ok(all.into()),
        Err(error) if error.is_eof() => error,
        Err(error) => return Err(format!("it is not valid JSON: {error}")),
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
pub(super) fn number_in(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

/// A time or a list of them, in milliseconds. Anything else stands for a failure.
pub(super) fn time_value(json: &Json, unit: TimeUnit) -> Samples {
    let times = json.as_array().filter(|list| !list.is_empty()).map_or(std::slice::from_ref(json), Vec::as_slice);
    let sample = |time: &Json| match number_in(time) {
        Some(time) => checked_time(unit.to_milliseconds(time)),
        None => Err(failure_named(time.as_str().unwrap_or_default())),
    };
    times.iter().map(sample).collect()
}

/// The value of an objective that is not the time. Anything but a number stands for a failure.
pub(super) fn objective_value(json: &Json) -> Samples {
    let value = number_in(json).filter(|value| value.is_finite());
    value.map(|value| vec![value]).ok_or_else(|| failure_named(json.as_str().unwrap_or("no value was recorded")))
}

pub(super) fn value(json: &Json) -> Value {
    if let Some(quoted) =
        json.as_str().map(Value::parse).filter(|quoted| quoted.number().is_some() && json == &quoted.to_string())
    {
        return quoted;
    }
    serde_json::from_value(json.clone()).unwrap_or_else(|_| Value::Word(json.to_string()))
}

pub(super) fn settings(object: &Map<String, Json>) -> Settings {
    object.iter().map(|(name, json)| (name, value(json))).collect()
}

/// The names of an object's fields. Anything else has none.
pub(super) fn keys(json: &Json) -> impl Iterator<Item = String> {
    json.as_object().into_iter().flat_map(|fields| fields.keys().cloned())
}

pub(super) fn text(json: &Json) -> Option<String> {
    json.as_str().map(str::to_owned)
}

fn cache_records(document: &Json, cache: &Map<String, Json>, reader: &mut Reader<'_>) -> Result<Vec<Record>, String> {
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
    let objective = reader.named_objective().or(document["objective"].as_str()).unwrap_or("time").to_owned();
    let is_ranked = reader.ranks_by(&objective, "")?;
    let field = if is_ranked || is_run_time(&objective, "") { objective.as_str() } else { "time" };
    if !cache.is_empty() && cache.values().all(|record| record.get(field).or(record.get(ERROR_COLUMN)).is_none()) {
        return Err(format!("no record of the cache has a `{field}`"));
    }
    // Kernel Tuner measures in milliseconds.
    let unit = reader.options.time_unit.or(time_unit(field)).unwrap_or(TimeUnit::Milliseconds);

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
        let samples = match record.get(ERROR_COLUMN).filter(|error| !error.is_null()) {
            Some(words) => Err(failure_named(&text(words).unwrap_or_else(|| words.to_string()))),
            // A failure is marked in the time, whatever the objective is.
            None if is_ranked => match record.get("time").map(|time| time_value(time, unit)) {
                Some(Err(failure)) => Err(failure),
                _ => objective_value(&record[field]),
            },
            None => time_value(&record[field], unit),
        };
        Ok(Record { origin: origin.clone(), settings, samples })
    };
    cache.iter().map(record).collect()
}
