//! Subscriptions that deliver to a function in this process.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use tokio::runtime::Handle;

use super::limits::check_label;
use super::visit::Visit;
use super::{SubscriptionOptions, Workspace, validate};
use crate::error::{Error, Result};
use crate::model::{Event, Permission, Subscription, SubscriptionId, Target};
use crate::transport::handler::HandlerFn;

/// What a handler fails with. `?` makes one from any error, and its text is kept with the attempt.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// The error's message, followed by those of its causes.
fn explain(error: HandlerError) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.take(8).fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

impl Workspace {
    /// Calls `handler` at least once for each event that matches a pattern from now on.
    ///
    /// The subscription lasts by its `name`: while no handler is registered its events wait, and
    /// registering again replaces its patterns, options and function. An error, a panic or a
    /// timeout is a failed attempt. Calls run inside the current Tokio runtime.
    pub fn on<F, Fut>(
        &self,
        name: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        handler: F,
    ) -> impl Future<Output = Result<SubscriptionId>> + Send
    where
        F: Fn(Event) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.on_with(name, SubscriptionOptions::handler(patterns), handler)
    }

    /// As [`Workspace::on`], with options that start from [`SubscriptionOptions::handler`].
    ///
    /// ```
    /// # use hookloft::{Bus, RateLimit, SubscriptionOptions};
    /// # #[tokio::main] async fn main() -> hookloft::Result<()> {
    /// let shop = Bus::temporary().await?.workspace("default");
    /// let options = SubscriptionOptions::handler(["order.*"])
    ///     .filter("data.total > 100")
    ///     .rate_limit(RateLimit::per_second(5.0));
    /// shop.on_with("big-orders", options, |event| async move {
    ///     println!("{}", event.id());
    ///     Ok(())
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    pub async fn on_with<F, Fut>(
        &self,
        name: &str,
        options: SubscriptionOptions,
        handler: F,
    ) -> Result<SubscriptionId>
    where
        F: Fn(Event) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let no_runtime = |_| {
            Error::invalid(
                "handler",
                "needs a Tokio runtime; on a plain thread, use BlockingBus::on",
            )
        };
        let runtime = Handle::try_current().map_err(no_runtime)?;
        self.register(name, options, runtime, handler).await
    }

    pub(super) async fn register<F, Fut>(
        &self,
        name: &str,
        options: SubscriptionOptions,
        runtime: Handle,
        handler: F,
    ) -> Result<SubscriptionId>
    where
        F: Fn(Event) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let engine = self.caller.bus.0.running.id;
        let function: HandlerFn = Box::new(move |event| {
            engine.claim_thread();
            handler(event).map_err(explain).boxed()
        });
        let visit = self.enter_current(&[Permission::SubscriptionsWrite]).await?;
        let id = visit.declare_handler(name, options).await?;
        visit.engine.attach_handler(&*visit.live(id)?, runtime, function)?;
        Ok(id)
    }
}

impl Visit<'_> {
    /// Makes the subscription of this name what the options say, creating it if need be.
    async fn declare_handler(
        &self,
        name: &str,
        options: SubscriptionOptions,
    ) -> Result<SubscriptionId> {
        check_label("name", name)?;
        let mut new = validate::create(options, Some(name), &self.engine.network)?;
        let edit = self.engine.edit(&self.tenant).await?;
        match self.handler_named(name) {
            None => self.check_room_for_new()?,
            Some(old) if old.ordered != new.ordered => {
                return Err(Error::invalid(
                    "ordered",
                    "cannot change; give the handler a new name",
                ));
            }
            Some(old) => {
                let Subscription { id, created_at, paused, circuit_resets, circuit_open, .. } =
                    *old;
                new = Subscription { id, created_at, paused, circuit_resets, circuit_open, ..new };
                if new == *old {
                    return Ok(id);
                }
            }
        }
        let id = new.id;
        edit.put(new.into()).await?;
        Ok(id)
    }

    pub(super) fn handler_named(&self, wanted: &str) -> Option<Arc<Subscription>> {
        let is_named = |it: &Subscription| matches!(&it.target, Target::Handler { name, .. } if name == wanted);
        let contents = self.tenant.contents();
        contents
            .subscribers
            .values()
            .map(|it| it.config())
            .find(|it| it.deleted_at.is_none() && is_named(it))
    }
}
