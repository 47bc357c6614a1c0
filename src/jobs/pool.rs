//! Connections to one database, opened as they are needed.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, Once, Weak},
    time::{Duration, Instant},
};

use rowcall_change::Error;
use rowcall_postgres::sql::{Address, Client, Failure};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{lock::lock, runtime::Fault};

/// The database is the application's, and has few connections to spare.
const LONGEST_IDLE: Duration = Duration::from_secs(10);

pub struct Pool {
    pub address: Address,
    /// After this long the server gives up on a worker that is frozen or cut off, and frees its locks.
    lease: Duration,
    /// With the time of their last use, newest last.
    idle: Mutex<Vec<(Client, Instant)>>,
    sweeper: Once,
    room: Arc<Semaphore>,
}

/// Goes back to its pool, unless it was dropped in the middle of something: that closes it.
pub struct Connection {
    client: Option<Client>,
    pub pool: Arc<Pool>,
    _room: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(address: Address, size: usize, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            address,
            lease,
            idle: Mutex::default(),
            sweeper: Once::new(),
            room: Arc::new(Semaphore::new(size)),
        })
    }

    pub async fn get(self: &Arc<Self>) -> Result<Connection, Failure> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let room = self.room.clone().acquire_owned().await.expect("it is never closed");
        let idle = std::iter::from_fn(|| lock(&self.idle).pop())
            .find_map(|(mut client, _)| client.is_reusable().then_some(client));
        let client = match idle {
            Some(client) => client,
            None => self.open().await?,
        };
        Ok(Connection { client: Some(client), pool: self.clone(), _room: room })
    }

    /// One that does not count against the pool's size, and does not return to it.
    pub async fn open(&self) -> Result<Client, Failure> {
        let (mut client, lease) = (self.address.connect().await?, self.lease.as_millis());
        let limits = format!(
            "set idle_in_transaction_session_timeout = {lease}; set tcp_user_timeout = {lease};
             set tcp_keepalives_idle = '{lease}ms'; set tcp_keepalives_interval = 1"
        );
        client.script(&limits).await?;
        Ok(client)
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(LONGEST_IDLE / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        lock(&pool.idle).retain(|(_, used)| used.elapsed() < LONGEST_IDLE);
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client.as_ref().expect("it is there until the drop")
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        self.client.as_mut().expect("it is there until the drop")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(mut client) = self.client.take()
            && client.is_reusable()
        {
            lock(&self.pool.idle).push((client, Instant::now()));
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Error::from(failure).into()
    }
}
