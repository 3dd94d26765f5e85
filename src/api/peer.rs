//! Noticing that a waiting consumer has gone, so that no event is leased to it.
//!
//! actix can end a request when its client stops sending, but only on all routes at once, and then
//! a publisher that shuts its write side gets no answer. So waiting routes look at the socket.

use std::any::Any;
use std::future::pending;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::dev::Extensions;

/// A wait that ends sooner than this is not worth the system calls.
const WATCH_AFTER: Duration = Duration::from_millis(100);

struct Socket(TcpStream);

/// For `HttpServer::on_connect`: ends a long poll or a stream as soon as its client leaves.
/// On Linux, it also drops a connection whose client has stopped taking its answer.
///
/// It costs a second file descriptor for each connection. Without it, events may be leased to a
/// consumer that has gone, and come back when their leases end.
pub fn watch_connection(connection: &dyn Any, data: &mut Extensions) {
    let socket = connection.downcast_ref::<tokio::net::TcpStream>();
    let Some(socket) = socket else { return };
    // actix has no deadline for writing.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(socket)
        .set_tcp_user_timeout(Some(Duration::from_secs(crate::bus::limits::ANSWER_PAUSE_SECONDS)));
    if let Ok(copy) = socket.as_fd().try_clone_to_owned() {
        data.insert(Socket(copy.into()));
    }
}

/// As [`departure`], for a wait that is often short.
pub(super) async fn late_departure(request: HttpRequest) {
    tokio::time::sleep(WATCH_AFTER).await;
    departure(request).await;
}

/// Ends when the client has closed its side, or never if that cannot be known.
pub(super) async fn departure(request: HttpRequest) {
    match request.conn_data::<Socket>() {
        Some(Socket(socket)) if has_closed(socket).await.unwrap_or(false) => {}
        _ => pending().await,
    }
}

async fn has_closed(socket: &TcpStream) -> io::Result<bool> {
    let socket = tokio::net::TcpStream::from_std(socket.try_clone()?)?;
    Ok(matches!(socket.peek(&mut [0]).await, Ok(0) | Err(_)))
}
