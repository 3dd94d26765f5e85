//! A route is matched, served and documented from one description, so the three cannot disagree.

use std::future::ready;

use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::answer::Answer;
use super::body::Held;
use super::call::{Call, Param};
use super::fault::Fault;
use super::input::Input;
use super::openapi::Operation;
use super::{ROUTES, unread};
use crate::bus::Bus;
use crate::model::Permission;

/// What `~` stands for at the start of a route's path.
const IN_WORKSPACE: &str = "/v1/workspaces/{workspace}";
const WORKSPACE: &str = "{workspace}";
/// More than any route has.
const MAX_SEGMENTS: usize = 8;

pub(super) type Reply<T> = Result<T, Fault>;
type Served = LocalBoxFuture<'static, actix_web::Result<ServiceResponse>>;
type Serve = Box<dyn Fn(&'static Route, &Bus, HttpRequest, Payload) -> Served + Send + Sync>;

/// What the bus will ask of the key. It is asked early too, so that no body is read in vain.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    MetricsKey,
    Admin,
    All(&'static [Permission]),
}

pub(super) struct Route {
    pub method: Method,
    pub path: String,
    segments: Vec<String>,
    pub needs: Needs,
    pub summary: &'static str,
    /// The handler's path in the crate.
    pub handler: &'static str,
    pub query: Vec<Param>,
    pub describe: fn(&mut Operation),
    serve: Serve,
}

/// A request's path, split without allocating.
pub(super) struct Segments<'a> {
    parts: [&'a str; MAX_SEGMENTS],
    count: usize,
}

impl<'a> Segments<'a> {
    pub fn of(path: &'a str) -> Self {
        let (mut parts, mut count) = ([""; MAX_SEGMENTS], 0);
        for (slot, part) in parts.iter_mut().zip(path.split('/').skip(1)) {
            *slot = part;
            count += 1;
        }
        Self { parts, count }
    }
}

fn finish(request: HttpRequest, reply: Reply<HttpResponse>) -> actix_web::Result<ServiceResponse> {
    Ok(ServiceResponse::new(request, reply.unwrap_or_else(Fault::into_response)))
}

impl Route {
    /// A route whose handler acts for the holder of a key.
    pub fn new<H, I, A, F>(method: Method, path: &str, needs: Needs, handler: H) -> Self
    where
        H: Fn(Call, I) -> F + Copy + Send + Sync + 'static,
        F: Future<Output = Reply<A>>,
        I: Input,
        A: Answer,
    {
        let serve: Serve = Box::new(move |route, bus, request, mut payload| {
            let call = Call::admit(route, bus, &request).map_err(|_| bus.clone());
            Box::pin(async move {
                let mut held = Held::default();
                let reply = async {
                    let call = match call {
                        Ok(call) => call,
                        Err(bus) => {
                            bus.on_a_miss_refresh(|| Call::admit(route, &bus, &request)).await?
                        }
                    };
                    let input = I::read(&request, &mut payload, &mut held).await?;
                    route.within_budget(&request, handler(call, input).await?.into_response()?)
                };
                let reply = reply.await;
                finish(request, reply)
            })
        });
        Self::with::<H, I, A>(method, path, needs, serve)
    }

    /// A GET route about the process itself, whose handler checks any key that it needs.
    pub fn operational<H, A, F>(path: &str, needs: Needs, handler: H) -> Self
    where
        H: Fn(Bus, HttpRequest) -> F + Send + Sync + 'static,
        F: Future<Output = Reply<A>> + 'static,
        A: Answer,
    {
        let serve: Serve = Box::new(move |_, bus, request, _| {
            let reply = handler(bus.clone(), request.clone());
            Box::pin(async move { finish(request, reply.await.and_then(A::into_response)) })
        });
        Self::with::<H, (), A>(Method::GET, path, needs, serve)
    }

    fn with<H, I: Input, A: Answer>(
        method: Method,
        path: &str,
        needs: Needs,
        serve: Serve,
    ) -> Self {
        let path = path.replacen('~', IN_WORKSPACE, 1);
        let segments = path.split('/').skip(1).map(Into::into).collect();
        let describe = |operation: &mut Operation| {
            I::describe(operation);
            A::describe(operation);
        };
        let handler = std::any::type_name::<H>();
        Self {
            method,
            path,
            segments,
            needs,
            summary: "",
            handler,
            query: Vec::new(),
            describe,
            serve,
        }
    }

    pub fn doc(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    /// Adds query parameters. Any other is refused.
    pub fn query(mut self, params: &[Param]) -> Self {
        self.query.extend_from_slice(params);
        self
    }

    pub fn paged(self) -> Self {
        self.query(&[Param::LIMIT, Param::CURSOR])
    }

    pub fn fits(&self, path: &Segments<'_>) -> bool {
        let fits = |(own, part): (&String, &&str)| {
            own == part || (own.starts_with('{') && !part.is_empty())
        };
        self.segments.len() == path.count && self.segments.iter().zip(&path.parts).all(fits)
    }

    /// What a path that fits has in place of `{workspace}`, and of the one other placeholder.
    pub fn captures<'a>(&self, path: &'a str) -> (Option<&'a str>, &'a str) {
        let (mut workspace, mut id) = (None, "");
        for (own, part) in self.segments.iter().zip(path.split('/').skip(1)) {
            if own == WORKSPACE {
                workspace = Some(part);
            } else if own.starts_with('{') {
                id = part;
            }
        }
        (workspace, id)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Only a read can still be refused here: any other call has had its effect.
    fn within_budget(&self, request: &HttpRequest, response: HttpResponse) -> Reply<HttpResponse> {
        if unread::is_large(&response)
            && let (Some(workspace), _) = self.captures(request.match_info().unprocessed())
        {
            if self.method == Method::GET {
                unread::check_room(workspace)?;
            }
            return Ok(unread::counted(workspace, response));
        }
        Ok(response)
    }

    fn takes(&self, method: &Method) -> bool {
        // Load balancers probe with HEAD.
        self.method == method || (method == Method::HEAD && matches!(self.needs, Needs::Nothing))
    }
}

pub(super) fn dispatch(bus: &Bus, request: ServiceRequest) -> Served {
    let (request, payload) = request.into_parts();
    let path = Segments::of(request.match_info().unprocessed());
    if let Some(route) =
        ROUTES.iter().find(|route| route.takes(request.method()) && route.fits(&path))
    {
        return (route.serve)(route, bus, request, payload);
    }
    let allowed: Vec<_> = ROUTES
        .iter()
        .filter(|route| route.fits(&path))
        .map(|route| route.method.as_str())
        .collect();
    let fault = if allowed.is_empty() {
        Fault::NoRoute
    } else {
        Fault::Method { allowed: allowed.join(", ") }
    };
    ready(finish(request, Err(fault))).boxed_local()
}
