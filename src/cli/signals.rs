//! Signals, for commands that have something to finish before they exit.

use std::io;

use actix_rt::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A request to stop.
pub(super) const STOP: &[SignalKind] = &[SignalKind::interrupt(), SignalKind::terminate()];
/// That, or a terminal that has closed.
pub(super) const STOP_OR_HANGUP: &[SignalKind] = &[STOP[0], STOP[1], SignalKind::hangup()];

/// From now on these signals cancel the token, and no longer end the process.
pub(super) fn catch(kinds: &[SignalKind]) -> io::Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in kinds {
        let (mut arrivals, token) = (signal(*kind)?, token.clone());
        actix_rt::spawn(async move {
            arrivals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}
