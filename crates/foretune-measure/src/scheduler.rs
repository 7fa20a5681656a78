//! What the Linux scheduler records of a process's threads: how long each has run, and how long it has waited for a core.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

/// The threads of one process. Their files stay open, because reading one then takes only a microsecond or two.
pub(crate) struct Threads {
    folder: PathBuf,
    files: BTreeMap<OsString, File>,
}

#[derive(Clone, Copy, Default)]
struct ThreadTimes {
    running: Duration,
    waiting: Duration,
}

/// The times of every thread at one moment. It is empty on a kernel that keeps none.
pub(crate) struct Snapshot(BTreeMap<OsString, ThreadTimes>);

/// What the threads did between two snapshots.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    /// How many threads ran.
    pub threads: usize,
    /// How long they ran, added up.
    pub running: Duration,
    /// The longest that any one of them was ready to run and had no core.
    pub longest_wait: Duration,
}

impl Threads {
    pub fn of(process: u32) -> Self {
        Self { folder: format!("/proc/{process}/task").into(), files: BTreeMap::new() }
    }

    pub fn of_this_process() -> Self {
        Self { folder: "/proc/self/task".into(), files: BTreeMap::new() }
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let mut earlier = std::mem::take(&mut self.files);
        let mut times = BTreeMap::new();
        for thread in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let id = thread.file_name();
            let file = earlier.remove(&id).or_else(|| File::open(thread.path().join("schedstat")).ok());
            // A thread may end while it is being read.
            if let Some((read, file)) = file.and_then(|file| Some((read_times(&file)?, file))) {
                times.insert(id.clone(), read);
                self.files.insert(id, file);
            }
        }
        Snapshot(times)
    }
}

/// The longest that any thread of a process, or of its descendants, has waited for a core since it started.
pub(crate) fn longest_wait_in_family(process: u32) -> Duration {
    let own_wait = Threads::of(process).snapshot().since(&Snapshot(BTreeMap::new())).longest_wait;
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap_or_default();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    children.map(longest_wait_in_family).fold(own_wait, Duration::max)
}

/// The file's first two numbers are nanoseconds on a core and nanoseconds on a run queue.
fn read_times(schedstat: &File) -> Option<ThreadTimes> {
    let mut buffer = [0; 80];
    let length = schedstat.read_at(&mut buffer, 0).ok()?;
    let mut numbers = str::from_utf8(&buffer[..length]).ok()?.split_whitespace();
    let mut next = || numbers.next()?.parse().ok().map(Duration::from_nanos);
    Some(ThreadTimes { running: next()?, waiting: next()? })
}

impl Snapshot {
    /// Whether the scheduler keeps these times. Some sandboxes lack the files, or fill them with zeros.
    pub fn is_available(&self) -> bool {
        self.0.values().any(|times| !times.running.is_zero())
    }

    pub fn since(&self, earlier: &Self) -> Activity {
        let mut activity = Activity::default();
        for (id, now) in &self.0 {
            let before = earlier.0.get(id).copied().unwrap_or_default();
            let running = now.running.saturating_sub(before.running);
            activity.threads += usize::from(!running.is_zero());
            activity.running += running;
            activity.longest_wait = activity.longest_wait.max(now.waiting.saturating_sub(before.waiting));
        }
        activity
    }
}
