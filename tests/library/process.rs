//! What a bus leaves in its process. Each test runs again, alone, in a process of its own.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs, thread};

use hookloft::{Bus, SubscriptionOptions};

use crate::common::{Folder, in_time, inbox, numbered, recorder, retrying, until};

fn alone(test: impl Future<Output = ()>) {
    const MARK: &str = "LIBRARY_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        return runtime.enable_all().build().unwrap().block_on(test);
    }
    let mut again = Command::new(env::current_exe().unwrap());
    let output =
        again.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

/// By id, each thread's name.
fn threads() -> BTreeMap<String, String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let named = tasks.filter_map(|task| {
        Some((
            task.file_name().into_string().ok()?,
            fs::read_to_string(task.path().join("comm")).ok()?,
        ))
    });
    named.collect()
}

/// Waits until the only new threads are sled's pool, which lasts as long as the process.
async fn assert_only_sled_is_new(before: &BTreeMap<String, String>) {
    let new = async || {
        let new = threads().into_iter().filter(|(id, _)| !before.contains_key(id));
        new.map(|(_, name)| name).collect::<Vec<_>>()
    };
    let left = until(new, |names| names.iter().all(|name| name.starts_with("sled-io-"))).await;
    assert!(left.len() < 16, "{left:?}");
}

/// A bus that has used every kind of thread that it has.
async fn busy(folder: &Folder) -> Bus {
    let bus = folder.builder().allow_networks(["127.0.0.1"]).open().await.unwrap();
    let ((record, mut seen), (tell, mut seen_blocking)) = (recorder(), inbox());
    bus.on_with("async", retrying(0).filter("data >= 0"), record).await.unwrap();
    bus.blocking().on("blocking", ["*"], move |_| Ok(tell.send(())?)).unwrap();
    bus.publish_batch(numbered(0..20)).await.unwrap();
    tokio::join!(seen.take(20), seen_blocking.take(20));

    let (workspace, silent) =
        (bus.workspace("default"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let webhook =
        SubscriptionOptions::webhook(["none"], format!("http://{}", silent.local_addr().unwrap()));
    let id =
        workspace.subscribe(webhook.timeout(crate::common::ms(20))).await.unwrap().subscription_id;
    assert!(workspace.send_test(id).await.unwrap().error.is_some());
    workspace.purge_subscription(id).await.unwrap();
    bus
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn no_thread_or_file_stays_after_a_drop_or_a_shutdown() {
    alone(async {
        let (folder, before) = (Folder::new(), threads());
        drop(busy(&folder).await);
        assert_only_sled_is_new(&before).await;
        let files = open_files();
        for _ in 0..5 {
            let bus = busy(&folder).await;
            assert!(threads().values().any(|name| name.starts_with("hookloft-")));
            in_time(bus.shutdown()).await.unwrap();
            assert_only_sled_is_new(&before).await;
        }
        until(async || open_files(), |now| *now <= files).await;
    });
}

#[test]
fn no_thread_stays_when_a_handler_drops_the_last_handle() {
    alone(async {
        let (folder, before) = (Folder::new(), threads());
        let (bus, (hand_over, last)) = (busy(&folder).await, std::sync::mpsc::channel::<Bus>());
        let drop_it = move |_| std::future::ready(last.recv().map(drop).map_err(Into::into));
        bus.on("last", ["stop"], drop_it).await.unwrap();
        bus.publish("stop", 0).await.unwrap();
        hand_over.send(bus).unwrap();
        assert_only_sled_is_new(&before).await;
    });
}

#[test]
fn it_installs_no_signal_handler_or_logger() {
    alone(async {
        let dispositions = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let lines =
                status.lines().filter(|it| it.starts_with("SigCgt") || it.starts_with("SigIgn"));
            lines.collect::<String>()
        };
        let (folder, before) = (Folder::new(), dispositions());
        let _bus = busy(&folder).await;
        assert_eq!(dispositions(), before);
        assert!(!tracing::dispatcher::has_been_set());
    });
}
