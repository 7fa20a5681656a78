//! The rehearsal buffer: a few encoded rows of each task that a model was trained on.
//!
//! Fine-tuning mixes them into its batches, labelled with the base model's predictions, against catastrophic
//! forgetting.

use std::collections::HashSet;

use foretune_core::{Images, SeededRng};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

/// With these two limits, the buffer takes about as much of a model file as the weights do.
const MAX_TASKS: usize = 160;
const ROWS_PER_TASK: usize = 8;

/// Returns how many rows to keep of each of `task_count` new tasks. The fewer tasks there are, the more of their rows are
/// kept, since eight rows of a single task would not show where its configurations fail.
pub(crate) fn rows_to_keep(task_count: usize) -> usize {
    (MAX_TASKS * ROWS_PER_TASK / task_count).clamp(ROWS_PER_TASK, u8::MAX.into())
}

/// Some encoded configurations of one task.
#[derive(Clone, Debug)]
pub(crate) struct RehearsalTask {
    pub task_id: String,
    /// The index of the task's domain, if that has a head.
    pub domain: Option<usize>,
    pub images: Option<Images>,
    /// The tower's row, if the task is described.
    pub description: Option<Vec<f32>>,
    /// The number of columns that the encoder had when the rows were stored.
    pub width: usize,
    /// The quantised rows, in row-major order.
    pub cells: Vec<i16>,
}

/// What a model file's header says of one [`RehearsalTask`], whose images and cells follow the header.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskHeader {
    task_id: String,
    #[serde(rename = "source")]
    domain: Option<usize>,
    has_images: bool,
    width: u32,
    rows: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    description: Option<Vec<f32>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RehearsalBuffer(Vec<RehearsalTask>);

impl RehearsalBuffer {
    /// Returns the buffer with the new tasks added. If they do not all fit, each domain keeps one task, and the
    /// remaining places are filled at random.
    pub fn extended(&self, new_tasks: Vec<RehearsalTask>, rng: &mut SeededRng) -> Self {
        let replaced: HashSet<String> = new_tasks.iter().map(|task| task.task_id.clone()).collect();
        let kept = self.0.iter().filter(|task| !replaced.contains(&task.task_id)).cloned();
        let mut tasks = Vec::from_iter(kept.chain(new_tasks));
        tasks.shuffle(rng);
        let mut domains = HashSet::new();
        let (first_of_domain, others): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| domains.insert(task.domain));
        Self(first_of_domain.into_iter().chain(others).take(MAX_TASKS).collect())
    }

    pub fn tasks(&self) -> &[RehearsalTask] {
        &self.0
    }

    pub fn count_tasks_of(&self, domain: usize) -> usize {
        self.0.iter().filter(|task| task.domain == Some(domain)).count()
    }

    /// Returns the entries for a model file's header, and the bytes that follow the header.
    pub fn to_bytes(&self) -> (Vec<TaskHeader>, Vec<u8>) {
        let mut headers = Vec::new();
        let mut bytes = Vec::new();
        for RehearsalTask { task_id, domain, images, description, width, cells } in &self.0 {
            bytes.extend(images.iter().flat_map(Images::bytes));
            bytes.extend(cells.iter().flat_map(|cell| cell.to_le_bytes()));
            headers.push(TaskHeader {
                task_id: task_id.clone(),
                domain: *domain,
                has_images: images.is_some(),
                width: *width as u32,
                rows: (cells.len() / width) as u8,
                description: description.clone(),
            });
        }
        (headers, bytes)
    }

    /// Reads the buffer from the front of `bytes`, and advances past it. It returns `None` if the headers need more
    /// bytes than there are, or name a domain that the model lacks.
    pub fn from_bytes(headers: &[TaskHeader], domain_count: usize, bytes: &mut &[u8]) -> Option<Self> {
        let read_task = |header: &TaskHeader| {
            let width = header.width as usize;
            let images = Images::new(bytes.split_off(..usize::from(header.has_images) * Images::BYTES)?);
            let (cells, _) = bytes.split_off(..size_of::<i16>() * width * usize::from(header.rows))?.as_chunks();
            let cells = Vec::from_iter(cells.iter().copied().map(i16::from_le_bytes));
            let is_valid = !cells.is_empty() && header.domain.is_none_or(|domain| domain < domain_count);
            is_valid.then(|| RehearsalTask {
                task_id: header.task_id.clone(),
                domain: header.domain,
                images,
                description: header.description.clone(),
                width,
                cells,
            })
        };
        headers.iter().map(read_task).collect::<Option<_>>().map(Self)
    }
}
