//! Workers on other machines, reached through a NATS server with JetStream.
//!
//! `server` sets one up. `access` finds its address and the `credentials`, `connection` checks it, and `wire` is what is
//! said there. The `roster` of workers gives the classes of device. A `coordinator` puts jobs in a class's work queue,
//! and a `worker` takes them, under `confinement`. Inputs travel through the `depot`.

mod access;
mod cache;
mod confinement;
mod connection;
mod coordinator;
mod credentials;
mod depot;
mod error;
mod roster;
mod server;
mod wire;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{Client, jetstream};
use tokio::runtime::Runtime;

pub use self::access::{Access, Endpoint};
pub use self::cache::WorkerCache;
use self::credentials::SecretPaths;
pub use self::error::FarmError;
pub(crate) use self::roster::Class;
pub use self::roster::{Details, WorkerRecord};
pub use self::server::{FarmServer, ServerOptions};
pub use self::worker::WorkerOptions;
use crate::MeasureError;
use crate::client::STOP_POLL;

/// With no worker, or no server, a run waits so long for one.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a farm has to say while it goes, such as that it is waiting for a worker.
pub type Notice = Arc<dyn Fn(&str) + Send + Sync>;

/// A connection, which mends itself when the server restarts.
#[derive(Clone)]
pub struct Farm {
    link: Link,
    runtime: Arc<Runtime>,
    secret_paths: SecretPaths,
}

/// The part of it that tasks on the runtime may hold.
#[derive(Clone)]
struct Link {
    client: Client,
    jetstream: jetstream::Context,
    server: String,
    notice: Notice,
}

impl Farm {
    pub fn connect(endpoint: &Endpoint, notice: Notice) -> Result<Self, FarmError> {
        // One thread is enough for messages, and leaves the cores to the kernels.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(FarmError::Runtime)?;
        let link = runtime.block_on(async {
            let client = endpoint.connect(&notice).await?;
            let server = endpoint.server.clone();
            Ok::<_, FarmError>(Link { jetstream: jetstream::new(client.clone()), client, server, notice })
        })?;
        Ok(Self { link, runtime: runtime.into(), secret_paths: endpoint.secret_paths.clone() })
    }

    /// Its host and port.
    pub fn server(&self) -> &str {
        &self.link.server
    }

    fn wait<T>(
        &self,
        stop: &AtomicBool,
        work: impl Future<Output = Result<T, MeasureError>>,
    ) -> Result<T, MeasureError> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                result = work => result,
                () = stopped(stop) => Err(MeasureError::Interrupted),
            }
        })
    }
}

async fn stopped(stop: &AtomicBool) {
    while !stop.load(Ordering::Relaxed) {
        tokio::time::sleep(STOP_POLL).await;
    }
}

impl Link {
    fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    fn failed<E: std::fmt::Display>(&self, what: &'static str) -> impl Fn(E) -> FarmError {
        move |cause| FarmError::Server { server: self.server.clone(), what, cause: cause.to_string() }
    }

    /// Tries again for as long as a restart of the server may take.
    async fn persist<T, Work: Future<Output = Result<T, FarmError>>>(
        &self,
        work: impl Fn() -> Work,
    ) -> Result<T, FarmError> {
        let (started, mut failures) = (tokio::time::Instant::now(), 0);
        loop {
            let error = match work().await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            // A server that is there and refuses, for a full disk say, will go on refusing.
            failures += usize::from(self.is_connected());
            if failures == 5 || started.elapsed() > PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
