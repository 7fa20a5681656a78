//! The side that has work. JetStream hands each job to one worker, and to another if that one falls silent. So a job may
//! run twice, and its first answer counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::{Request, Subscriber};
use foretune_core::{FailureKind, digest};
use futures_util::StreamExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::wire::{self, Brief, HEARTBEAT, Job, News, Parcel, Report, SILENCE, encode};
use super::{Class, Farm, FarmError, Link, PATIENCE};
use crate::crew::{Answer, Crew, Order, Ticket, locked};
use crate::{Assignment, BenchOptions, MeasureError};

/// A job that so many workers have died or frozen on is recorded as failed.
const MOST_TRIES: usize = 3;
/// A run ends once workers have so often lacked the inputs of one job.
const MOST_LACKS: usize = 8;
/// At each look, the queue is asked about so many of the jobs that nothing has been heard of.
const AUDITED: usize = 64;

type Arrival = Result<(Ticket, Answer), FarmError>;

/// A job with no answer yet.
struct Open {
    message: Vec<u8>,
    /// Its place in the work queue, once the server has it.
    sequence: Option<u64>,
    takers: BTreeSet<String>,
    /// How often a worker could not get its inputs.
    lacks: usize,
    heard: Instant,
}

/// What the coordinator's tasks share.
struct Desk {
    link: Link,
    class: String,
    name: String,
    workers: Arc<Mutex<Vec<String>>>,
    /// By their hashes. They are kept for a server that comes back empty.
    objects: Mutex<BTreeMap<String, Arc<[u8]>>>,
    open: Mutex<BTreeMap<Ticket, Open>>,
    arrivals: UnboundedSender<Arrival>,
}

pub(crate) struct Coordinator {
    farm: Farm,
    desk: Arc<Desk>,
    run: String,
    brief: String,
    arrivals: tokio::sync::Mutex<UnboundedReceiver<Arrival>>,
    /// The worker that [`Crew::ask_one`] asks.
    pinned: Mutex<Option<String>>,
    tasks: [AbortHandle; 2],
}

impl Class {
    pub fn engage(
        &self,
        options: &BenchOptions,
        assignment: &Assignment<'_>,
        stop: &AtomicBool,
    ) -> Result<Coordinator, MeasureError> {
        let farm = &self.farm;
        if let Some((path, _)) = assignment.headers.iter().find(|(path, _)| farm.secret_paths.covers(path)) {
            return Err(FarmError::IncludedSecret(path.clone()).into());
        }
        let (sender, arrivals) = unbounded_channel();
        let desk = Arc::new(Desk {
            link: farm.link.clone(),
            class: self.id.clone(),
            name: self.name.clone(),
            workers: self.workers.clone(),
            objects: Mutex::default(),
            open: Mutex::default(),
            arrivals: sender,
        });
        let brief = Brief {
            problem: assignment.problem.clone(),
            blobs: assignment.blobs.iter().map(|bytes| desk.keep(bytes)).collect(),
            headers: assignment.headers.clone(),
            threads: options.threads,
            cache: options.cache,
            timeout: options.timeout,
            most_interference: options.most_interference,
        };
        let brief = serde_json::to_vec(&brief)
            .map_err(|cause| MeasureError::Unable(format!("the job cannot be sent: {cause}")))?;
        let (brief, run) = (desk.keep(&brief), format!("{:032x}", rand::random::<u128>()));
        let reports = farm.wait(stop, async {
            desk.link.persist(|| desk.provide()).await?;
            Ok(desk
                .link
                .client
                .subscribe(wire::inbox_of_run(&run))
                .await
                .map_err(desk.link.failed("take a subscription"))?)
        })?;
        let tasks = [farm.runtime.spawn(desk.clone().listen(reports)), farm.runtime.spawn(desk.clone().watch())];
        let (farm, tasks) = (farm.clone(), tasks.map(|task| task.abort_handle()));
        Ok(Coordinator { farm, desk, run, brief, arrivals: arrivals.into(), pinned: Mutex::default(), tasks })
    }
}

impl Desk {
    /// Returns its hash.
    fn keep(&self, bytes: &[u8]) -> String {
        let hash = digest([bytes]);
        locked(&self.objects).insert(hash.clone(), bytes.into());
        hash
    }

    /// Makes sure that the server has the queue and the objects.
    async fn provide(&self) -> Result<(), FarmError> {
        self.link.queue(&self.class).await?;
        let objects = locked(&self.objects).clone();
        for (hash, bytes) in objects {
            self.link.deposit(&hash, &bytes).await?;
        }
        Ok(())
    }

    /// One that fails is left for the next audit.
    async fn publish(self: Arc<Self>, ticket: Ticket) -> Result<(), FarmError> {
        let Some(message) = locked(&self.open).get(&ticket).map(|open| open.message.clone()) else { return Ok(()) };
        let sent = self.link.jetstream.publish(wire::jobs_of(&self.class), message.into()).await;
        let sequence =
            sent.map_err(self.link.failed("queue a job"))?.await.map_err(self.link.failed("queue a job"))?.sequence;
        locked(&self.open)
            .entry(ticket)
            .and_modify(|open| (open.sequence, open.heard) = (Some(sequence), Instant::now()));
        Ok(())
    }

    async fn listen(self: Arc<Self>, mut reports: Subscriber) {
        while let Some(message) = reports.next().await {
            if let Some((report, reply)) = serde_json::from_slice(&message.payload).ok().zip(message.reply) {
                _ = self.link.client.publish(reply, encode(&self.note(report)).into()).await;
            }
        }
    }

    /// Returns whether the job is still wanted.
    fn note(&self, Report { ticket, worker, news }: Report) -> bool {
        let mut all = locked(&self.open);
        let Some(open) = all.get_mut(&ticket) else { return false };
        open.heard = Instant::now();
        let answer = match news {
            News::Returned => return open.takers.remove(&worker),
            News::Lacking(_) if open.lacks < MOST_LACKS => {
                open.lacks += 1;
                return open.takers.remove(&worker);
            }
            News::Lacking(why) => Answer::Unable(why),
            News::Taken if open.takers.len() < MOST_TRIES || open.takers.contains(&worker) => {
                open.takers.insert(worker);
                return true;
            }
            News::Taken => killer(open),
            News::Done(answer) => answer,
        };
        all.remove(&ticket);
        _ = self.arrivals.send(Ok((ticket, answer)));
        false
    }

    /// Counts the workers, and sees that no job is lost.
    async fn watch(self: Arc<Self>) {
        let (mut last_staffed, mut has_warned, mut failures) = (Instant::now(), false, 0);
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let ids = self.link.gather(wire::count_of(&self.class)).await.unwrap_or_default();
            let mut ids = Vec::from_iter(ids.iter().map(|id| String::from_utf8_lossy(id).into_owned()));
            ids.sort_unstable();
            let is_connected = self.link.is_connected();
            match ids.is_empty() {
                false => (last_staffed, has_warned) = (Instant::now(), false),
                true if last_staffed.elapsed() > PATIENCE => self.give_up(is_connected),
                true if !std::mem::replace(&mut has_warned, true) => {
                    let what = if is_connected {
                        format!("has no worker for {}", self.name)
                    } else {
                        "is out of reach".to_owned()
                    };
                    (self.link.notice)(&format!("The farm {what}. Waiting {PATIENCE:?}."));
                }
                true => {}
            }
            *locked(&self.workers) = ids;
            match if is_connected { self.clone().audit().await } else { Ok(()) } {
                Err(error) if failures == 3 => _ = self.arrivals.send(Err(error)),
                Err(_) => failures += 1,
                Ok(()) => failures = 0,
            }
            tokio::time::sleep(HEARTBEAT - Duration::from_secs(1)).await;
        }
    }

    /// A job that has outlived several workers, of which none is left, is failed here.
    fn give_up(&self, is_connected: bool) {
        let mut all = locked(&self.open);
        let spent = all.extract_if(.., |_, open| is_connected && open.takers.len() > 1);
        spent.for_each(|(ticket, open)| _ = self.arrivals.send(Ok((ticket, killer(&open)))));
        _ = self.arrivals.send(Err(match is_connected {
            true => FarmError::NoWorker(self.name.clone()),
            false => FarmError::Unreachable {
                server: self.link.server.clone(),
                cause: format!("it has been gone for {PATIENCE:?}"),
            },
        }));
    }

    /// Queues those jobs again that the server no longer has, and that nobody has answered.
    async fn audit(self: Arc<Self>) -> Result<(), FarmError> {
        let is_quiet = |open: &Open| open.heard.elapsed() > if open.sequence.is_some() { SILENCE } else { HEARTBEAT };
        let quiet = |(ticket, open): (&Ticket, &Open)| is_quiet(open).then_some((*ticket, open.sequence));
        let quiet = Vec::from_iter(locked(&self.open).iter().filter_map(quiet).take(AUDITED));
        if quiet.is_empty() && locked(&self.open).values().all(|open| open.lacks == 0) {
            return Ok(());
        }
        self.provide().await?;
        let (stream, _) = self.link.queue(&self.class).await?;
        for (ticket, sequence) in quiet {
            let queued = match sequence {
                Some(sequence) => stream.get_raw_message(sequence).await.ok().map(|message| message.payload),
                None => None,
            };
            let is_there = |open: &&mut Open| queued.as_deref() == Some(&open.message[..]);
            if locked(&self.open).get_mut(&ticket).filter(is_there).map(|open| open.heard = Instant::now()).is_none() {
                self.clone().publish(ticket).await?;
            }
        }
        Ok(())
    }

    /// Returns once the worker has not answered for a while, or the server has restarted and may have lost its answer.
    async fn lose(&self, worker: &str) {
        let (session, mut heard) = (self.link.client.server_info().client_id, Instant::now());
        let server = self.link.client.server_info().server_id;
        let is_same = |info: async_nats::ServerInfo| info.client_id == session && info.server_id == server;
        while heard.elapsed() < SILENCE && is_same(self.link.client.server_info()) {
            tokio::time::sleep(HEARTBEAT).await;
            let ping =
                self.link.client.send_request(wire::inbox_of_worker(worker), Request::new().timeout(Some(HEARTBEAT)));
            match ping.await.map_err(|error| error.kind()) {
                Ok(_) => heard = Instant::now(),
                Err(async_nats::RequestErrorKind::NoResponders) => return,
                Err(_) => {}
            }
        }
    }
}

fn killer(open: &Open) -> Answer {
    let count = open.takers.len();
    Answer::Failed(FailureKind::RuntimeError.because(format!("each of the {count} workers that took it died or froze")))
}

impl Coordinator {
    fn message(&self, ticket: Ticket, order: Order) -> Result<Vec<u8>, MeasureError> {
        let (bytes, Desk { link, .. }) = (encode(&order), &*self.desk);
        let order = if bytes.len() < link.client.max_payload() / 2 {
            Parcel::Enclosed(order.into())
        } else {
            let hash = self.desk.keep(&bytes);
            self.farm.runtime.block_on(link.persist(|| link.deposit(&hash, &bytes)))?;
            Parcel::Stored(hash)
        };
        Ok(encode(&Job { run: self.run.clone(), ticket, brief: self.brief.clone(), order }))
    }

    /// One that answers now.
    async fn pick(&self) -> Result<String, FarmError> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Some(id) = self.desk.link.gather(wire::count_of(&self.desk.class)).await?.first() {
                return Ok(String::from_utf8_lossy(id).into_owned());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Err(FarmError::NoWorker(self.desk.name.clone()))
    }
}

impl Crew for Coordinator {
    fn workers(&self) -> usize {
        locked(&self.desk.workers).len()
    }

    fn submit(&self, ticket: Ticket, order: Order) -> Result<(), MeasureError> {
        let open = Open {
            message: self.message(ticket, order)?,
            sequence: None,
            takers: BTreeSet::new(),
            lacks: 0,
            heard: Instant::now(),
        };
        locked(&self.desk.open).insert(ticket, open);
        self.farm.runtime.spawn(self.desk.clone().publish(ticket));
        Ok(())
    }

    fn next(&self, stop: &AtomicBool) -> Result<(Ticket, Answer), MeasureError> {
        self.farm.wait(stop, async { Ok(self.arrivals.lock().await.recv().await.expect("the desk has the sender")?) })
    }

    fn withdraw(&self) {
        locked(&self.desk.open).clear();
        while self.arrivals.blocking_lock().try_recv().is_ok() {}
    }

    fn ask_one(&self, order: Order, stop: &AtomicBool) -> Result<Answer, MeasureError> {
        let (request, pinned) =
            (Request::new().timeout(None).payload(self.message(0, order)?.into()), locked(&self.pinned).take());
        self.farm.wait(stop, async {
            let worker = match pinned {
                Some(worker) => worker,
                None => self.pick().await?,
            };
            let reply = tokio::select! {
                reply = self.desk.link.client.send_request(wire::inbox_of_worker(&worker), request) => reply.ok(),
                () = self.desk.lose(&worker) => None,
            };
            let answer =
                reply.and_then(|reply| serde_json::from_slice(&reply.payload).ok()).ok_or(FarmError::WorkerLost)?;
            *locked(&self.pinned) = Some(worker);
            Ok(answer)
        })
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}
