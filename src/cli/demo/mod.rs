//! `hookloft demo`: a throwaway server with live traffic, and receivers that are good and bad.

mod shop;
mod story;

use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;

use self::shop::Part;
use self::story::Story;
use super::receiver::Receiver;
use super::terminal::say;
use super::{Outcome, block_on, serve, signals};
use crate::bus::{Bus, PortalOptions};
use crate::engine::DEFAULT_WORKSPACE;
use crate::model::Permission;
use crate::settings::generate_api_key;
use crate::signing::Secret;

const OPEN_FILES: u64 = 1024;
const LINK_SECONDS: u64 = 86_400;

#[derive(Args)]
#[command(after_help = examples!("demo", "demo --seconds 10", "demo --listen 127.0.0.1:8470"))]
pub(super) struct Demo {
    /// Where the API and the console listen; port 0 is any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long)]
    seconds: Option<u32>,
}

impl Demo {
    pub fn run(self) -> Outcome {
        block_on(async {
            let stop = signals::catch(signals::STOP_OR_HANGUP)?;
            let (receiver, key) = (Receiver::open()?, generate_api_key());
            let bus = Bus::builder()
                .temporary()
                .admin_key(key.expose())
                .allow_networks([receiver.address.ip()])
                .min_free_disk(16 << 20)
                .shutdown_grace(Duration::from_secs(1))
                .open()
                .await?;
            let shown = stop.run_until_cancelled(self.show(&bus, receiver, &key)).await;
            bus.shutdown().await?;
            shown.unwrap_or(Ok(()))?;
            say("")?;
            Ok(say("The demo's data is removed. `hookloft serve` runs a server that keeps it.")?)
        })
    }

    async fn show(&self, bus: &Bus, receiver: Receiver, key: &Secret) -> Outcome {
        let (server, address) = serve::bind(bus, self.listen, OPEN_FILES)
            .map_err(|cause| format!("--listen: {}: {cause}", self.listen))?;
        actix_rt::spawn(server);
        let (workspace, origin) = (bus.workspace(DEFAULT_WORKSPACE), format!("http://{address}"));
        let permissions = Some(Permission::ALL.into());
        let options = PortalOptions { permissions, expires_in_seconds: Some(LINK_SECONDS) };
        let link = workspace.create_portal_link(options).await?.url(&origin);
        let story = Story::stage(workspace, receiver).await?;

        say("A shop publishes ten events a second, as signed webhooks to four receivers:")?;
        for (name, habit, pattern, format) in Part::ALL.map(Part::profile) {
            say(format_args!("  {name:9}  {pattern:13}  {format:8}  {habit}"))?;
        }
        let lines = [
            "",
            &format!("Console, signed in (one use):  {link}"),
            &format!("Console, with the key below:   {origin}/console"),
            &format!(
                "For other commands:            export HOOKLOFT_URL={origin} HOOKLOFT_KEY={}",
                key.expose()
            ),
            "Ctrl-C stops it, and leaves nothing behind.",
            "",
        ];
        lines.iter().try_for_each(say)?;

        let length = self.seconds.map_or(Duration::MAX, |it| Duration::from_secs(it.into()));
        tokio::time::timeout(length, story.play()).await.map_or(Ok(()), |Err(failure)| Err(failure))
    }
}
