//! The side that has a device. It takes one job at a time, so that no job waits behind a busy worker.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, AckKind};
use async_nats::{Request, RequestErrorKind};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::cache::{Headers, Shelf};
use super::roster::Details;
use super::wire::{self, Brief, HEARTBEAT, Job, News, Parcel, ROLL_CALL, Report, encode};
use super::{Farm, FarmError, Link, PATIENCE, WorkerCache, WorkerRecord, stopped};
use crate::bench::Blob;
use crate::crew::{Answer, Order, Station, locked};
use crate::{Bench, BenchOptions, Device, MeasureError, Toolchain};

/// A pull waits so long for a job. After a restart of the server it is lost, so this is also the delay in going on.
const PULL: Duration = Duration::from_secs(2);
/// An idle worker gives its operands' memory back.
const IDLE: Duration = Duration::from_secs(60);
const JOBS_BETWEEN_PRUNING: usize = 8;

pub struct WorkerOptions<'a> {
    pub toolchain: Toolchain,
    /// A program that calls [`crate::serve`].
    pub program: PathBuf,
    pub cache: &'a WorkerCache,
    /// Once it is set, the job in hand goes back to the queue.
    pub stop: Arc<AtomicBool>,
}

/// The problem that a device is set up for.
struct Engagement {
    brief: String,
    station: Station,
    headers: Headers,
    jobs: usize,
    used: Instant,
}

struct Worker {
    link: Link,
    runtime: tokio::runtime::Handle,
    details: Details,
    toolchain: Toolchain,
    program: PathBuf,
    shelf: Shelf,
    stop: Arc<AtomicBool>,
    /// Whoever holds it has the device.
    engagement: Mutex<Option<Engagement>>,
}

impl Farm {
    /// Works for the farm on each of these devices, until it is stopped or this machine fails it.
    pub fn work(&self, devices: &[Device], options: &WorkerOptions<'_>) -> Result<(), MeasureError> {
        let worker = |(number, device)| {
            Arc::new(Worker {
                link: self.link.clone(),
                runtime: self.runtime.handle().clone(),
                details: Details::of(device, &options.toolchain),
                toolchain: options.toolchain.clone(),
                program: options.program.clone(),
                shelf: options.cache.shelf(number, devices.len()),
                stop: options.stop.clone(),
                engagement: Mutex::default(),
            })
        };
        let workers = Vec::from_iter(devices.iter().enumerate().map(worker));
        let result = self.runtime.block_on(try_join_all(workers.iter().map(Worker::work)));
        // Where one device has failed, the others' jobs must end before the runtime can.
        options.stop.store(true, std::sync::atomic::Ordering::Relaxed);
        self.runtime.block_on(async { _ = tokio::time::timeout(PULL, self.link.client.flush()).await });
        result.map(drop)
    }
}

impl Worker {
    async fn work(self: &Arc<Self>) -> Result<(), MeasureError> {
        let Self { link, details, .. } = &**self;
        link.persist(|| link.queue(&details.class)).await?;
        let mut subscriptions = Vec::new();
        for subject in [ROLL_CALL.to_owned(), wire::count_of(&details.class), wire::inbox_of_worker(&details.id)] {
            subscriptions.push(link.client.subscribe(subject).await.map_err(link.failed("take a subscription"))?);
        }
        link.client.flush().await.map_err(link.failed("take a subscription"))?;
        (link.notice)(&format!(
            "Working for {} on {}, in class {}.",
            link.server,
            details.device.info.name,
            &details.class[..8]
        ));
        let answering =
            stream::select_all(subscriptions).map(Ok).try_for_each_concurrent(None, |message| self.answer(message));
        tokio::select! {
            result = answering => result,
            result = self.take_jobs() => result,
        }
    }

    /// What is asked of this worker, or of all.
    async fn answer(self: &Arc<Self>, message: async_nats::Message) -> Result<(), MeasureError> {
        let reply = match serde_json::from_slice::<Job>(&message.payload) {
            Ok(job) => {
                if let News::Done(answer) = self.run(job).await? {
                    encode(&answer)
                } else {
                    Vec::new()
                }
            }
            _ if &*message.subject == ROLL_CALL => {
                let host = sysinfo::System::host_name().unwrap_or_default();
                encode(&WorkerRecord { version: wire::version(), host, details: Some(self.details.clone()) })
            }
            _ => self.details.id.clone().into_bytes(),
        };
        if let Some(subject) = message.reply {
            _ = self.link.client.publish(subject, reply.into()).await;
        }
        Ok(())
    }

    async fn take_jobs(self: &Arc<Self>) -> Result<(), MeasureError> {
        let mut consumer = None;
        loop {
            let pulled = tokio::select! {
                biased;
                () = stopped(&self.stop) => return Ok(()),
                pulled = self.pull(&mut consumer) => pulled,
            };
            match pulled {
                Some(message) => self.take(&message).await?,
                None => _ = self.engagement.try_lock().map(|mut own| own.take_if(|own| own.used.elapsed() > IDLE)),
            }
        }
    }

    async fn pull(&self, consumer: &mut Option<jetstream::consumer::PullConsumer>) -> Option<jetstream::Message> {
        let pull = async {
            let own = match consumer.take() {
                Some(own) => own,
                None => self.link.queue(&self.details.class).await.ok()?.1,
            };
            let mut batch = own.batch().max_messages(1).expires(PULL).messages().await.ok()?;
            let next =
                tokio::time::timeout(PULL + Duration::from_secs(1), batch.next()).await.ok()?.transpose().ok()?;
            // It is kept only while it works, since a server may come back without it.
            *consumer = Some(own);
            Some(next)
        };
        match pull.await {
            Some(next) => next,
            None => {
                tokio::time::sleep(Duration::from_millis(300)).await;
                None
            }
        }
    }

    async fn take(self: &Arc<Self>, message: &jetstream::Message) -> Result<(), MeasureError> {
        let Ok(job) = serde_json::from_slice::<Job>(&message.payload) else {
            _ = message.ack_with(AckKind::Term).await;
            return Ok(());
        };
        let (run, ticket, later) = (job.run.clone(), job.ticket, AckKind::Nak(Some(HEARTBEAT)));
        let report = |news| self.report(&run, Report { ticket, worker: self.details.id.clone(), news });
        let handling = async {
            match report(News::Taken).await {
                Ok(true) => {}
                // After a restart of the server, the coordinator may only be slower to come back.
                Err(RequestErrorKind::NoResponders) if message.info().is_ok_and(|info| info.delivered == 1) => {
                    return Ok(later);
                }
                Ok(false) | Err(RequestErrorKind::NoResponders) => return Ok(AckKind::Term),
                Err(_) => return Ok(later),
            }
            let news = match self.run(job).await {
                Ok(done @ News::Done(_)) => done,
                unfinished => {
                    _ = report(unfinished.as_ref().map_or(News::Returned, News::clone)).await;
                    return unfinished.map(|_| later);
                }
            };
            let (started, mut unheard) = (Instant::now(), 0);
            while started.elapsed() < PATIENCE && unheard < 6 {
                match report(news.clone()).await {
                    Ok(_) => return Ok(AckKind::Ack),
                    Err(kind) => unheard += usize::from(kind == RequestErrorKind::NoResponders),
                }
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            Ok(later)
        };
        let beating = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                _ = message.ack_with(AckKind::Progress).await;
            }
        };
        let verdict: Result<AckKind, MeasureError> = tokio::select! {
            verdict = handling => verdict,
            never = beating => never,
        };
        _ = message.ack_with(*verdict.as_ref().unwrap_or(&AckKind::Nak(None))).await;
        verdict.map(drop)
    }

    async fn report(&self, run: &str, report: Report) -> Result<bool, RequestErrorKind> {
        let request = Request::new().timeout(Some(HEARTBEAT)).payload(encode(&report).into());
        let reply =
            self.link.client.send_request(wire::inbox_of_run(run), request).await.map_err(|error| error.kind())?;
        Ok(*reply.payload == *b"true")
    }

    /// An error is this machine's, and ends the worker.
    async fn run(self: &Arc<Self>, job: Job) -> Result<News, MeasureError> {
        let (own, host) = (self.clone(), sysinfo::System::host_name().unwrap_or_default());
        let served = tokio::task::spawn_blocking(move || own.serve(job)).await.expect("serving does not panic");
        match served {
            Ok(answer) => Ok(News::Done(answer)),
            Err(MeasureError::Interrupted) => Ok(News::Returned),
            Err(MeasureError::Farm(error)) => {
                (self.link.notice)(&format!("warning: {error}"));
                Ok(News::Lacking(format!("on {host}: {error}")))
            }
            Err(error) if error.concerns_the_machine() => Err(error),
            Err(error) => Ok(News::Done(Answer::Unable(format!("on {host}: {error}")))),
        }
    }

    fn serve(&self, job: Job) -> Result<Answer, MeasureError> {
        let mut held = locked(&self.engagement);
        let mut order: Order = match job.order {
            Parcel::Enclosed(order) => *order,
            Parcel::Stored(hash) => decode(&self.fetch(&hash)?)?,
        };
        let mut own = match held.take().filter(|own| own.brief == job.brief) {
            Some(own) => own,
            None => self.engage(job.brief)?,
        };
        own.headers.lead_errand(&mut order.errand);
        let answer = own.station.serve(&order, &self.stop)?;
        (own.jobs, own.used) = (own.jobs + 1, Instant::now());
        // Pruning may take the binaries that the station has.
        let is_pruned = own.jobs % JOBS_BETWEEN_PRUNING == 1 && self.shelf.prune()?;
        *held = (!is_pruned).then_some(own);
        Ok(answer)
    }

    fn fetch(&self, hash: &str) -> Result<Vec<u8>, FarmError> {
        self.runtime.block_on(self.link.persist(|| self.link.fetch(hash)))
    }

    fn object(&self, hash: &str) -> Result<Vec<u8>, MeasureError> {
        if let Some(bytes) = self.shelf.read(hash) {
            return Ok(bytes);
        }
        let bytes = self.fetch(hash)?;
        self.shelf.write(hash, &bytes).map(|()| bytes)
    }

    fn engage(&self, brief: String) -> Result<Engagement, MeasureError> {
        let Brief { mut problem, blobs, headers, threads, cache, timeout, most_interference } =
            decode(&self.object(&brief)?)?;
        let blobs = blobs.iter().map(|hash| self.object(hash).map(|bytes| Arc::new(bytes) as Blob<'static>));
        let (blobs, headers) = (blobs.collect::<Result<_, _>>()?, self.shelf.unpack(&headers)?);
        headers.lead_problem(&mut problem);
        let options = BenchOptions {
            worker: self.program.clone(),
            cache_folder: self.shelf.folder.clone(),
            threads,
            cache,
            timeout,
            most_interference,
        };
        let bench = Bench::open(&self.details.device, &self.toolchain, options, &problem, blobs, &self.stop)?;
        Ok(Engagement { brief, station: Station::new(bench), headers, jobs: 0, used: Instant::now() })
    }
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, MeasureError> {
    serde_json::from_slice(bytes).map_err(|cause| MeasureError::Unable(format!("the job cannot be read: {cause}")))
}
