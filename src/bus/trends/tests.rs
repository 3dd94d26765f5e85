use super::*;
use crate::bus::{NewWorkspace, SubscriptionOptions};

fn started_now() -> Trends {
    Trends { started: Timestamp::now() + Duration::from_millis(1), state: Mutex::default() }
}

#[tokio::test]
async fn a_round_samples_only_the_workspaces_that_have_moved() {
    let bus = Bus::temporary().await.unwrap();
    for id in (0..9).map(|number| number.to_string()) {
        bus.admin().create_workspace(NewWorkspace::new(&id)).await.unwrap();
        bus.workspace(id).publish("from.before", 0).await.unwrap();
    }
    let (trends, engine) = (started_now(), bus.engine().unwrap());
    for _ in 0..2 {
        trends.round(engine).await.unwrap();
        assert!(trends.state.lock().rings.is_empty());
    }

    for id in ["3", "default"] {
        bus.workspace(id).subscribe(SubscriptionOptions::pull(["*"])).await.unwrap();
        bus.workspace(id).publish("news", 0).await.unwrap();
    }
    trends.round(engine).await.unwrap();
    let backlog = |id| {
        let number = engine.catalog.tenant(id).unwrap().number();
        trends.state.lock().rings.get(&number)?.samples.back()?.pending
    };
    assert_eq!(["3", "default", "4"].map(backlog), [Some(1), Some(1), None]);
    assert_eq!(trends.state.lock().rings.len(), 2);

    bus.workspace("4").erase().await.unwrap();
    trends.round(engine).await.unwrap();
    assert_eq!(trends.state.lock().quiet.len(), 9);
}

#[test]
fn a_ring_keeps_an_hour_and_marks_where_a_burst_began() {
    let at = |seconds: u64| Timestamp::from_unix_ms(seconds * 1000);
    let mut ring = Ring::default();
    for second in (5..10_000).step_by(5) {
        ring.push(None, Sample { at: at(second), ..Sample::default() });
    }
    assert!((720..740).contains(&ring.samples.len()));

    let quiet = Quiet { from: at(9995), to: at(50_000), ..Quiet::default() };
    ring.push(Some(quiet), Sample { at: at(50_005), delivered: 9, ..Sample::default() });
    let kept: Vec<_> = ring.samples.iter().map(|it| (it.at, it.delivered)).collect();
    assert_eq!(kept, [(at(9995), 0), (at(50_000), 0), (at(50_005), 9)]);
}
