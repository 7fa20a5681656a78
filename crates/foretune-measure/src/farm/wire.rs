//! The subjects and the messages, which are JSON.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use foretune_core::{CacheMode, Problem};
use serde::{Deserialize, Serialize};

use super::{FarmError, Link};
use crate::crew::{Answer, Order, Ticket};

/// It goes up with any change to a message.
const PROTOCOL: u32 = 2;
/// Every worker answers here with its record. This subject, and that record's `version` and `host`, never change.
pub(super) const ROLL_CALL: &str = "foretune.workers";
/// A job whose worker has been silent for so long goes to another. Workers report much more often.
pub(super) const SILENCE: Duration = Duration::from_secs(10);
pub(super) const HEARTBEAT: Duration = Duration::from_secs(3);
/// The server drops jobs and inputs of this age.
pub(super) const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn version() -> String {
    format!("{}+{PROTOCOL}", env!("CARGO_PKG_VERSION"))
}

pub(super) fn jobs_of(class: &str) -> String {
    format!("foretune.jobs.{class}")
}

/// Each worker of the class answers with its id.
pub(super) fn count_of(class: &str) -> String {
    format!("foretune.class.{class}")
}

/// It answers a [`Job`] with an [`Answer`], and an empty message with another.
pub(super) fn inbox_of_worker(id: &str) -> String {
    format!("foretune.worker.{id}")
}

/// It answers a [`Report`] with whether it still wanted that job.
pub(super) fn inbox_of_run(id: &str) -> String {
    format!("foretune.run.{id}")
}

/// What all the jobs of a task share. It is in the depot, and so are its blobs, each under its hash.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub problem: Problem,
    pub blobs: Vec<String>,
    pub headers: Vec<(PathBuf, String)>,
    pub threads: usize,
    pub cache: CacheMode,
    pub timeout: Option<Duration>,
    pub most_interference: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub run: String,
    pub ticket: Ticket,
    pub brief: String,
    pub order: Parcel,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Parcel {
    Enclosed(Box<Order>),
    /// The hash of one that is too large for a message.
    Stored(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub ticket: Ticket,
    pub worker: String,
    pub news: News,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum News {
    Taken,
    /// The worker is leaving, through no fault of the job's.
    Returned,
    /// It could not get an input, for this reason.
    Lacking(String),
    Done(Answer),
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have text keys, and their paths are checked to be text")
}

impl Link {
    /// Makes the work queue and the class's consumer, unless they are there.
    pub(super) async fn queue(&self, class: &str) -> Result<(Stream, PullConsumer), FarmError> {
        let stream = stream::Config {
            name: "FORETUNE_JOBS".to_owned(),
            subjects: vec![jobs_of("*")],
            retention: RetentionPolicy::WorkQueue,
            max_age: LIFETIME,
            ..Default::default()
        };
        let stream = self.jetstream.get_or_create_stream(stream).await.map_err(self.failed("make the work queue"))?;
        // The defaults allow only 512 idle workers, and 1,000 busy ones.
        let consumer = pull::Config {
            durable_name: Some(class.to_owned()),
            filter_subject: jobs_of(class),
            ack_wait: SILENCE,
            max_waiting: 100_000,
            max_ack_pending: 100_000,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(class, consumer).await.map_err(self.failed("make a consumer"))?;
        Ok((stream, consumer))
    }
}
