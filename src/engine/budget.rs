//! The process's sockets and payload memory, shared so that no subscription can use them up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) const PAYLOAD_BYTES: usize = 24 << 20;

pub(super) struct Budgets {
    pub sockets: Arc<Budget>,
    pub bytes: Arc<Budget>,
}

impl Budgets {
    pub fn new(sockets: usize) -> Self {
        Self { sockets: Budget::new(sockets), bytes: Budget::new(PAYLOAD_BYTES) }
    }
}

pub(super) struct Budget {
    capacity: usize,
    used: AtomicUsize,
}

impl Budget {
    fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0) })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), held: 0 }
    }
}

/// What is known of a subscription's endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// Its last attempt got an answer such as a well endpoint gives.
    Responsive,
    /// It is new, hangs or fails. All of these together get half of a budget.
    Doubtful,
}

/// One subscription's part of a budget.
pub(super) struct Share {
    budget: Arc<Budget>,
    held: usize,
}

impl Share {
    /// The most that it may hold: three quarters of what the others leave. Busy subscriptions
    /// settle at equal shares with some left over, and nobody has to be woken.
    ///
    /// A holder of nothing may always start one delivery, whatever this says.
    pub fn allowance(&self, standing: Standing) -> usize {
        let capacity = match standing {
            Standing::Responsive => self.budget.capacity,
            Standing::Doubtful => self.budget.capacity / 2,
        };
        let others = self.budget.used.load(Ordering::Relaxed).saturating_sub(self.held);
        capacity.saturating_sub(others) * 3 / 4
    }

    pub fn hold(&mut self, amount: usize) {
        if amount != self.held {
            // Adding a wrapped difference subtracts.
            self.budget.used.fetch_add(amount.wrapping_sub(self.held), Ordering::Relaxed);
            self.held = amount;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hanging_endpoints_leave_room_for_a_responsive_one() {
        let budget = Budget::new(4096);
        let mut hanging: Vec<_> = (0..1000).map(|_| budget.share()).collect();
        for share in &mut hanging {
            share.hold(share.allowance(Standing::Doubtful).clamp(1, 64));
        }
        assert!(budget.share().allowance(Standing::Responsive) > 64);
        drop(hanging);
        assert_eq!(budget.used.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn busy_subscriptions_settle_at_equal_shares() {
        let budget = Budget::new(4096);
        let mut shares: Vec<_> = (0..4).map(|_| budget.share()).collect();
        for _ in 0..50 {
            shares.iter_mut().for_each(|share| share.hold(share.allowance(Standing::Responsive)));
        }
        assert!(shares.iter().all(|share| (930..=960).contains(&share.held)));
    }
}
