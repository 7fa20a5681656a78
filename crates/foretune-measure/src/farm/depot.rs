//! The server's object store. Each object is named by the hash of its bytes, and so is sent once.

use std::time::SystemTime;

use async_nats::jetstream::object_store::{self, ObjectStore};
use foretune_core::digest;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::io::AsyncReadExt;

use super::wire::{LIFETIME, SILENCE};
use super::{FarmError, Link};

const BUCKET: &str = "foretune";

impl Link {
    async fn depot(&self) -> Result<ObjectStore, FarmError> {
        if let Ok(depot) = self.jetstream.get_object_store(BUCKET).await {
            return Ok(depot);
        }
        let config = object_store::Config { bucket: BUCKET.to_owned(), max_age: LIFETIME, ..Default::default() };
        self.jetstream.create_object_store(config).await.map_err(self.failed("make the object store"))
    }

    /// One that is there is sent again only when it is half-way to being dropped.
    pub(super) async fn deposit(&self, hash: &str, mut bytes: &[u8]) -> Result<(), FarmError> {
        let depot = self.depot().await?;
        let modified = depot.info(hash).await.ok().filter(|info| !info.deleted).and_then(|info| info.modified);
        if modified.is_some_and(|at| SystemTime::from(at).elapsed().unwrap_or_default() < LIFETIME / 2) {
            return Ok(());
        }
        depot.put(hash, &mut bytes).await.map(drop).map_err(self.failed("store an input"))
    }

    pub(super) async fn fetch(&self, hash: &str) -> Result<Vec<u8>, FarmError> {
        const WHAT: &str = "give an input";
        let (mut object, mut bytes) = (self.depot().await?.get(hash).await.map_err(self.failed(WHAT))?, Vec::new());
        let size = object.info().size;
        let system = System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
        if size as u64 > system.available_memory() {
            return Err(self.failed(WHAT)("it is larger than this machine's free memory"));
        }
        bytes.reserve_exact(size);
        // A download does not notice by itself that the server is gone.
        while bytes.len() < size {
            let read = tokio::time::timeout(SILENCE, object.read_buf(&mut bytes)).await.map_err(self.failed(WHAT))?;
            if read.map_err(self.failed(WHAT))? == 0 {
                break;
            }
        }
        if digest([&bytes]) == hash { Ok(bytes) } else { Err(self.failed(WHAT)("its bytes do not match its hash")) }
    }
}
