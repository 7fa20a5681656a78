//! Reading any mix of dataset folders and files.

use std::path::{Path, PathBuf};

use foretune_core::Records;

use crate::dataset::distinct;
use crate::{DataError, Dataset, ImportOptions, Imported, import};

/// What some folders and files hold, merged.
#[derive(Clone, Debug)]
pub struct Sources {
    /// The folders and files that were read.
    pub paths: Vec<PathBuf>,
    /// Their trials, oldest first and one of each id, with the inputs and devices.
    pub records: Records,
    /// What was assumed or left out, each after its file's name.
    pub notes: Vec<String>,
}

impl Sources {
    /// Reads each folder as a dataset, and imports each file with the options. Nothing is stored.
    pub fn read(paths: &[PathBuf], options: &ImportOptions) -> Result<Self, DataError> {
        let (mut records, mut notes) = (Records::default(), Vec::new());
        for (path, own) in paths.iter().zip(read_each(paths, options)?) {
            notes.extend(own.notes.iter().map(|note| format!("{}: {note}", path.display())));
            records.extend(own.records);
        }
        records.trials = distinct(records.trials);
        records.derive_controls();
        Ok(Self { paths: paths.to_vec(), records, notes })
    }
}

/// Reads each folder or file by itself. It refuses unlike files that only their equal names would make one device.
pub fn read_each(paths: &[PathBuf], options: &ImportOptions) -> Result<Vec<Imported>, DataError> {
    let mut all: Vec<Imported> = Vec::new();
    for path in paths {
        let own = if path.is_dir() { read_folder(path)? } else { import(path, options)? };
        let task = |imported: &Imported| {
            imported.records.trials.first().filter(|_| imported.is_named_after_file).map(|trial| trial.task.clone())
        };
        let clashes =
            |earlier: &Imported| task(&own).is_some() && task(earlier) == task(&own) && earlier.records != own.records;
        if let Some(earlier) = all.iter().position(clashes) {
            let cause = format!(
                "like {}, it names no device, and their names are the same. Rename one, or give --device-name",
                paths[earlier].display()
            );
            return Err(DataError::unreadable(path, cause));
        }
        all.push(own);
    }
    Ok(all)
}

pub(crate) fn read_folder(path: &Path) -> Result<Imported, DataError> {
    let records = Dataset::at(path).read()?;
    if records.trials.is_empty() && path.read_dir().into_iter().flatten().flatten().any(|entry| entry.path().is_file())
    {
        return Err(DataError::unreadable(path, "it is not a dataset; name the files in it"));
    }
    Ok(Imported { records, ..Imported::default() })
}
