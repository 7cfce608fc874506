//! Leader election through a lease, for the jobs that must run on only one node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};
use weir_meta::{Lease, MetaStore};

/// How often the lease is renewed: often enough to survive one renewal that times out after 5 s.
pub(crate) const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const TTL: Duration = Duration::from_secs(10);
/// A leader stops this long after it last asked for a renewal, which leaves a margin for clocks
/// that run apart.
const TRUSTED_FOR: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Default)]
pub(crate) enum Role {
    #[default]
    Follower,
    Leader {
        lease: Lease,
        until: Instant,
        /// The last renewal failed. Runs under way go on until `until`, and no new one starts.
        is_in_doubt: bool,
    },
    /// No other node can do this node's work, so it needs no lease.
    Alone,
}

pub(crate) struct Election {
    pub store: Arc<dyn MetaStore>,
    /// This node's name as lease holder; `None` once it has resigned. Locked during store calls.
    pub holder: Mutex<Option<String>>,
    pub role: watch::Sender<Role>,
}

impl Role {
    /// `Some` if this node leads, with the lease that fences its writes.
    pub fn fence(self) -> Option<Option<Lease>> {
        match self {
            Self::Leader { lease, until, is_in_doubt: false } if Instant::now() < until => {
                Some(Some(lease))
            }
            Self::Alone => Some(None),
            _ => None,
        }
    }
}

/// Returns when this node can no longer rely on `lease`.
pub(crate) async fn lost(mut role: watch::Receiver<Role>, lease: Lease) {
    loop {
        let Role::Leader { lease: held, until, .. } = *role.borrow_and_update() else { return };
        if held != lease || !matches!(timeout_at(until, role.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

impl Election {
    /// Renews the lease, or takes it if it is free.
    pub async fn campaign(&self) -> Result<()> {
        let Some(holder) = &mut *self.holder.lock().await else { return Ok(()) };
        let (role, until) = (*self.role.borrow(), Instant::now() + TRUSTED_FOR);
        let lease = match role {
            Role::Leader { lease, until, .. } => match self.store.renew(lease, TTL).await {
                Ok(true) => Some(lease),
                Ok(false) => {
                    tracing::warn!("another node has taken over the leader's lease");
                    // Take a new name: the other node may run on a copy of our directory and share
                    // it.
                    *holder = weir_fs::random_hex::<16>();
                    None
                }
                Err(error) => {
                    self.role.send_replace(Role::Leader { lease, until, is_in_doubt: true });
                    return Err(error);
                }
            },
            _ => self.store.acquire("leader", holder, TTL).await?.inspect(|lease| {
                tracing::debug!(token = lease.token, "this node holds the leader's lease");
            }),
        };
        let leader = lease.map(|lease| Role::Leader { lease, until, is_in_doubt: false });
        self.role.send_replace(leader.unwrap_or_default());
        Ok(())
    }

    /// Gives the lease up for good, so that another node need not wait for its expiry.
    pub async fn resign(&self) -> Result<()> {
        *self.holder.lock().await = None;
        let Role::Leader { lease, .. } = self.role.send_replace(Role::Follower) else {
            return Ok(());
        };
        self.store.renew(lease, Duration::ZERO).await.map(drop)
    }
}
