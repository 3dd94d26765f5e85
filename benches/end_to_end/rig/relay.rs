//! The baseline: a relay that sends on each request as it came, with nothing stored, parsed or signed.
//!
//! It is nginx where that is on PATH, and otherwise this program again, on actix-web and awc.
//! Either has one worker, and keeps its connections to the receiver open.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::{App, HttpResponse, HttpServer, web};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::load::Target;
use super::process::Process;
use super::wire::Wire;
use super::{PATIENCE, count_down};
use crate::options::Options;
use crate::{Result, support};

const LARGEST_BODY: usize = 1 << 20;

/// From one port of 127.0.0.1 to another.
#[derive(Serialize, Deserialize)]
pub struct Route {
    from: u16,
    to: u16,
    /// Set if the receiver speaks TLS.
    ca_file: Option<PathBuf>,
}

impl Route {
    fn scheme(&self) -> &'static str {
        if self.ca_file.is_some() { "https" } else { "http" }
    }
}

/// It is killed when dropped.
pub struct Relay {
    pub name: &'static str,
    pub target: Target,
    pub process: Process,
    _running: (support::Process, TempDir),
}

impl Relay {
    pub async fn start(options: &Options, to: u16, ca_file: Option<&Path>) -> Result<Self> {
        let from = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let route = Route { from, to, ca_file: ca_file.map(Into::into) };
        let folder = tempfile::tempdir()?;
        let has_nginx = Command::new("nginx").arg("-v").output().is_ok();
        let (name, mut command) = if has_nginx && !options.builtin_relay {
            ("nginx relay", nginx(&route, folder.path())?)
        } else {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--bench", "--serve-relay", &serde_json::to_string(&route)?]);
            ("built-in relay", command)
        };
        let mut child = support::Process::spawn(&mut command);
        count_down("relay to listen", PATIENCE, async || {
            ensure!(child.exit_status().is_none(), "the {name} ended");
            Ok(Wire::connect(from).await.is_err().into())
        })
        .await?;
        Ok(Self {
            name,
            target: Target { port: from, key: "none".into(), workspaces: vec![String::new()] },
            process: Process(child.id()),
            _running: (child, folder),
        })
    }
}

fn nginx(route: &Route, folder: &Path) -> Result<Command> {
    let (Route { from, to, .. }, scheme) = (route, route.scheme());
    // With no master, the worker is the one process to measure and to end. The temporary paths
    // are set because the built-in ones may be writable only by root.
    let config = format!(
        "master_process off;
        daemon off;
        pid relay.pid;
        error_log stderr;
        events {{ worker_connections 2048; }}
        http {{
            access_log off;
            client_body_temp_path .; proxy_temp_path .;
            fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            client_body_buffer_size {LARGEST_BODY};
            upstream hook {{
                server 127.0.0.1:{to};
                keepalive 512;
                keepalive_requests 1000000000;
            }}
            server {{
                listen 127.0.0.1:{from};
                keepalive_requests 1000000000;
                proxy_http_version 1.1;
                proxy_set_header connection '';
                location = /events {{ proxy_pass {scheme}://hook/0; }}
            }}
        }}"
    );
    std::fs::write(folder.join("relay.conf"), config)?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "relay.conf", "-p"]).arg(folder);
    Ok(command)
}

/// Runs the built-in relay until the process is killed.
pub fn serve(route: &Route) -> Result {
    let mut roots = RootCertStore::empty();
    if let Some(file) = &route.ca_file {
        roots.add(CertificateDer::from_pem_file(file)?)?;
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
    let uri: awc::http::Uri = format!("{}://127.0.0.1:{}/0", route.scheme(), route.to).parse()?;
    let app = move || {
        let connector = awc::Connector::new().rustls_0_23(tls.clone()).limit(0);
        let client = awc::Client::builder().connector(connector).disable_redirects().finish();
        let request = client.post(&uri).content_type("application/json").no_decompress();
        App::new()
            .app_data(web::PayloadConfig::new(LARGEST_BODY))
            .app_data(web::ThinData(request.freeze().expect("the request is valid")))
            .default_service(web::to(forward))
    };
    let server = HttpServer::new(app).workers(1).disable_signals();
    let server = server.bind((Ipv4Addr::LOCALHOST, route.from))?;
    Ok(actix_rt::System::new().block_on(async { server.run().await })?)
}

async fn forward(
    request: web::ThinData<awc::FrozenClientRequest>,
    body: web::Bytes,
) -> HttpResponse {
    let answer = request.send_body(body).await;
    HttpResponse::new(answer.map_or(StatusCode::BAD_GATEWAY, |response| response.status()))
}
