//! `hookloft serve`: the engine and its API, from the start until a signal.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZero;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::{App, HttpServer, rt, web};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::{Outcome, address, block_on, signals};
use crate::bus::Bus;
use crate::settings::{AdminKey, LogFormat, Settings, SettingsArgs};
use crate::{api, console};

const WANTED_OPEN_FILES: u64 = 1 << 20;
const MAX_CONNECTIONS: u64 = 20_000;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE_CONNECTION: Duration = Duration::from_secs(75);
const REQUEST_HEAD: Duration = Duration::from_secs(10);
const ADMIN_KEY_READ_EVERY: Duration = Duration::from_secs(1);
/// How long answers get to go out once the engine has stopped.
const LAST_ANSWERS_SECONDS: u64 = 1;

pub(super) fn run(args: &SettingsArgs) -> Outcome {
    let settings = args.load()?;
    start_logging(settings.log_format);
    // Before the engine starts, because it sizes its share of sockets by the limit.
    let open_files = rlimit::increase_nofile_limit(WANTED_OPEN_FILES)?;
    block_on(serve(settings, open_files))
}

fn start_logging(format: LogFormat) {
    let filter = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("hookloft", LevelFilter::INFO)
        // actix logs each malformed request, which would let any client fill the log.
        .with_target("actix_http", LevelFilter::OFF);
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).with_target(false).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(logs).with(filter).init();
}

async fn serve(settings: Settings, open_files: u64) -> Outcome {
    let stop = signals::catch(signals::STOP)?;
    let (listen, data_dir) = (settings.listen, settings.data_dir.clone());
    let bus = Bus::with_settings(settings).await?;
    announce(&bus.load_admin_key()?);
    let (server, address) =
        bind(&bus, listen, open_files).map_err(|cause| format!("listen: {listen}: {cause}"))?;
    let posted = address::post(&data_dir, address)?;
    tracing::info!("listening on http://{address}");

    let (handle, mut server) = (server.handle(), rt::spawn(server));
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            ended = &mut server => return Ok(ended??),
            () = rt::time::sleep(ADMIN_KEY_READ_EVERY) => bus.reload_admin_key(),
        }
    }
    tracing::info!("stopping");
    drop(posted);
    // The port stays open meanwhile, so that /readyz can fail and consumers can acknowledge.
    let stopped = bus.shutdown().await;
    handle.stop(true).await;
    Ok(stopped?)
}

fn announce(admin: &AdminKey) {
    let Some(path) = &admin.path else { return };
    tracing::info!("the admin key is in {}", path.display());
    if admin.just_made && io::stdout().is_terminal() {
        println!("\nYour new admin key: {}\n", admin.key.expose());
    }
}

pub(super) fn bind(
    bus: &Bus,
    listen: SocketAddr,
    open_files: u64,
) -> io::Result<(Server, SocketAddr)> {
    let api = api::scope("", bus).map_err(io::Error::other)?;
    let console = console::scope("", bus).map_err(io::Error::other)?;
    // The other half of the cores delivers.
    let workers = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
    // A connection takes two descriptors, and most must be left for webhooks and the store.
    let connections = (open_files / 6).clamp(1, MAX_CONNECTIONS) as usize;
    let app = move || {
        App::new()
            .service(api.clone())
            .service(console.clone())
            .default_service(web::to(api::no_such_route))
    };
    let server = HttpServer::new(app)
        .on_connect(api::watch_connection)
        .workers(workers)
        .max_connections(connections.div_ceil(workers))
        .backlog(4096)
        .tcp_nodelay(true)
        .keep_alive(IDLE_CONNECTION)
        .client_request_timeout(REQUEST_HEAD)
        .shutdown_timeout(LAST_ANSWERS_SECONDS)
        .disable_signals()
        .bind(listen)?;
    let address = server.addrs().first().copied().unwrap_or(listen);
    Ok((server.run(), address))
}
