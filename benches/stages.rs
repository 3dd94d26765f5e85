//! Routing, signing, the supervisor, the log's writer and one actor, each measured alone.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use futures_util::future::try_join_all;
use hookloft::internals::{RoutingTable, Signing};
use hookloft::{
    Algorithm, Bus, Format, NewEvent, NewWorkspace, SubscriptionId, SubscriptionOptions, Workspace,
};
use tokio::runtime::Runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVENT_TYPE: &str = "order.line.added";
const BATCH: usize = 100;
/// Tasks that encrypt and hand over batches, so that the one writer is never short of work.
const PUBLISHERS: u64 = 32;

fn main() {
    // Only `cargo bench` passes this, so `cargo test --all-targets` runs nothing.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return;
    }
    // The system's temporary folder is often memory, where a sync is free.
    tempfile::env::override_temp_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).expect("not yet set");
    let runtime = Runtime::new().expect("a runtime starts");
    let mut criterion = Criterion::default().configure_from_args();
    routing(&mut criterion);
    signing(&mut criterion);
    supervisor(&mut criterion, &runtime);
    store(&mut criterion, &runtime);
    actor(&mut criterion, &runtime);
    criterion.final_summary();
}

/// A JSON string of `size` bytes.
fn payload(size: usize) -> String {
    format!("\"{}\"", "x".repeat(size - 2))
}

/// Three subscriptions match, however many there are.
fn routing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routing");
    group.throughput(Throughput::Elements(1));
    for subscriptions in [50, 10_000] {
        let matching = ["*", "order.*", EVENT_TYPE].map(String::from);
        let others = (0..).flat_map(|n| [format!("kind{n}.*"), format!("order.kind{n}")]);
        let patterns = matching.into_iter().chain(others).take(subscriptions);
        let patterns = patterns.map(|text| text.parse().expect("the pattern is valid"));
        let table = RoutingTable::new(patterns, EVENT_TYPE).expect("the type is valid");
        assert_eq!(table.route().len(), 3);
        group.bench_function(BenchmarkId::from_parameter(subscriptions), |bencher| {
            bencher.iter(|| black_box(&table).route());
        });
    }
}

fn signing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("signing");
    let schemes = [
        ("envelope", Format::Envelope, Algorithm::Hmac),
        ("standard", Format::Standard, Algorithm::Hmac),
        ("ed25519", Format::Standard, Algorithm::Ed25519),
    ];
    for (name, format, algorithm) in schemes {
        let signing = Signing::new(format, algorithm).expect("a new secret is usable");
        for size in [128, 1024, 65_536] {
            let (body, mut signature) = (payload(size), Vec::new());
            group.throughput(Throughput::Bytes(size as u64));
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| assert!(signing.sign(black_box(body.as_bytes()), &mut signature)));
            });
        }
    }
}

/// Gives `work` a new bus, so that no sample inherits another's files.
fn on_new_bus(
    runtime: &Runtime,
    work: impl AsyncFnOnce(&Bus) -> hookloft::Result<Duration>,
) -> Duration {
    let sample = async {
        let bus = Bus::temporary().await?;
        let took = work(&bus).await?;
        bus.shutdown().await.map(|()| took)
    };
    runtime.block_on(sample).expect("the bus does as it is asked")
}

async fn publish_batches(workspace: &Workspace, batches: u64, size: usize) -> hookloft::Result<()> {
    let event = NewEvent::raw(EVENT_TYPE, payload(size));
    let publishers = (0..PUBLISHERS).map(|first| {
        let (workspace, event) = (workspace.clone(), event.clone());
        tokio::spawn(async move {
            for _ in (first..batches).step_by(PUBLISHERS as usize) {
                workspace.publish_batch(vec![event.clone(); BATCH]).await?;
            }
            Ok(())
        })
    });
    try_join_all(publishers).await.expect("no publisher panics").into_iter().collect()
}

/// No event passes through the supervisor. It applies changes, each once it is on disk.
fn supervisor(criterion: &mut Criterion, runtime: &Runtime) {
    /// A workspace makes one change at a time.
    const WORKSPACES: u64 = 256;
    let mut group = criterion.benchmark_group("supervisor");
    group.sample_size(10).throughput(Throughput::Elements(WORKSPACES * 2));
    group.bench_function("pause_and_resume", |bencher| {
        bencher.iter_custom(|rounds| {
            on_new_bus(runtime, async |bus| {
                let mut subscriptions = Vec::new();
                for number in 0..WORKSPACES {
                    let made = bus
                        .admin()
                        .create_workspace(NewWorkspace::new(format!("w{number}")))
                        .await?;
                    let workspace = bus.workspace(&made.id);
                    let made = workspace.subscribe(SubscriptionOptions::pull(["*"])).await?;
                    subscriptions.push((workspace, made.subscription_id));
                }
                let began = Instant::now();
                try_join_all(subscriptions.iter().map(async |(workspace, id)| {
                    for _ in 0..rounds {
                        workspace.pause(*id).await?;
                        workspace.resume(*id).await?;
                    }
                    Ok::<_, hookloft::Error>(())
                }))
                .await?;
                Ok(began.elapsed())
            })
        });
    });
}

/// Nothing is delivered, so the log's writer is the one serial stage.
fn store(criterion: &mut Criterion, runtime: &Runtime) {
    let mut group = criterion.benchmark_group("store");
    group.sample_size(10).throughput(Throughput::Elements(BATCH as u64));
    for size in [64, 1024] {
        group.bench_function(BenchmarkId::new("log_writer", size), |bencher| {
            bencher.iter_custom(|batches| {
                on_new_bus(runtime, async |bus| {
                    let workspace = bus.workspace("default");
                    let waiting = workspace.subscribe(SubscriptionOptions::pull(["*"])).await?;
                    let began = Instant::now();
                    publish_batches(&workspace, batches, size).await?;
                    let took = began.elapsed();
                    let health = workspace.subscription(waiting.subscription_id).await?.health;
                    assert_eq!(health.pending, batches * BATCH as u64);
                    Ok(took)
                })
            });
        });
    }
    group.throughput(Throughput::Elements(1)).bench_function("lone_publish", |bencher| {
        bencher.iter_custom(|events| {
            on_new_bus(runtime, async |bus| {
                let workspace = bus.workspace("default");
                let (event, began) = (NewEvent::raw(EVENT_TYPE, payload(1024)), Instant::now());
                for _ in 0..events {
                    workspace.publish_event(event.clone()).await?;
                }
                Ok(began.elapsed())
            })
        });
    });
}

/// One actor takes stored events, hands them to a handler that does nothing, and settles them.
fn actor(criterion: &mut Criterion, runtime: &Runtime) {
    /// Enough that noticing the end, a millisecond late, does not count.
    const BATCHES: u64 = 200;
    let mut group = criterion.benchmark_group("actor");
    group.sample_size(10).throughput(Throughput::Elements(BATCHES * BATCH as u64));
    group.bench_function("no_op_handler", |bencher| {
        bencher.iter_custom(|rounds| {
            on_new_bus(runtime, async |bus| {
                let workspace = bus.workspace("default");
                let id = workspace.on("no-op", ["*"], |_| async { Ok(()) }).await?;
                let mut took = Duration::ZERO;
                for _ in 0..rounds {
                    workspace.pause(id).await?;
                    publish_batches(&workspace, BATCHES, 1024).await?;
                    took += drain(&workspace, id).await?;
                }
                assert_eq!(workspace.stats().await?.delivered, rounds * BATCHES * BATCH as u64);
                Ok(took)
            })
        });
    });
}

async fn drain(workspace: &Workspace, id: SubscriptionId) -> hookloft::Result<Duration> {
    let began = Instant::now();
    workspace.resume(id).await?;
    while workspace.stats().await?.pending > 0 {
        assert!(began.elapsed() < Duration::from_secs(120), "the actor has stalled");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(began.elapsed())
}
