//! The model test, with power cuts, damaged indexes, retention and the passing of days.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};

use super::{EMBEDDED, INDEXES, Image};
use crate::store::embedded::hooks::Hooks;
use crate::store::embedded::hooks::disk::{Condition, Disk};
use crate::store::tests::model::{self, Faults};
use crate::store::tests::rig::{HOUR, Rig};
use crate::testing::Alone;

const PAGE: usize = 4096;
/// No number of them makes exactly the day that an idempotency key holds for.
const HOURS_DOWN: u32 = 5;

struct Crashes<'a> {
    alone: &'a Alone,
    open: Option<(Hooks, std::path::PathBuf)>,
    disk: Option<Disk>,
    /// Each index as it was at some earlier moments. The last is from just before a power cut.
    earlier: Vec<[Image; 2]>,
    is_cut: bool,
}

impl Crashes<'_> {
    fn remember_indexes(&mut self) {
        let (hooks, root) = self.open.as_ref().unwrap();
        self.earlier.push(hooks.between_steps(|| INDEXES.map(|name| Image::of(&root.join(name)))));
    }
}

impl Faults for Crashes<'_> {
    fn opened(&mut self, rig: &Rig) {
        self.open = Some((rig.hooks(), rig.data_dir().into()));
    }

    fn tend(&mut self, rng: &mut StdRng) {
        let (hooks, _) = self.open.as_mut().unwrap();
        match rng.random_range(0..40) {
            0..16 => hooks.checkpoint(),
            16..26 => hooks.retain(),
            26..33 => hooks.flush_history(),
            33 => hooks.rebuild(rng.random()),
            _ => self.remember_indexes(),
        }
    }

    fn fail_power(&mut self, _: &Rig) -> bool {
        self.disk.as_ref().unwrap().set(Condition::PowerFailing);
        self.remember_indexes();
        self.is_cut = true;
        true
    }

    fn while_closed(&mut self, rig: &Rig, rng: &mut StdRng) -> u32 {
        if self.open.take().is_none_or(|(_, root)| root != rig.data_dir()) {
            self.earlier.clear();
        }
        let disk = self.disk.replace(Disk::under(rig.data_dir()));
        if !std::mem::take(&mut self.is_cut) {
            let hours =
                if rng.random_ratio(3, 4) { HOURS_DOWN * rng.random_range(1..4) } else { 0 };
            self.alone.step_wall_clock(i64::from(hours) * 3_600_000);
            return hours;
        }
        disk.unwrap().lose_unsynced(rng);
        for (index, name) in INDEXES.into_iter().enumerate() {
            let (last, any) = (self.earlier.last().unwrap(), self.earlier.choose(rng).unwrap());
            spoil(last[index].clone(), &any[index], rng).put_at(&rig.data_dir().join(name));
        }
        0
    }
}

/// What a crash, or a bad disk, might leave of an index.
fn spoil(mut image: Image, older: &Image, rng: &mut StdRng) -> Image {
    let kind = rng.random_range(0..10);
    println!("spoiling {kind}");
    let place = rng.random_range(0..image.0.len().max(1));
    match (kind, image.0.choose_mut(rng)) {
        (0, _) => return Image::default(),
        (1, _) => return older.clone(),
        (2, Some(_)) => drop(image.0.remove(place)),
        (3, Some((_, bytes))) => bytes.truncate(rng.random_range(0..=bytes.len())),
        (4, Some((_, bytes))) => bytes.choose_mut(rng).into_iter().for_each(|byte| *byte ^= 4),
        (5, _) => {
            for (name, bytes) in &mut image.0 {
                let old = older.0.iter().find(|(old, _)| old == name);
                let mut old = old.map(|(_, bytes)| bytes.clone()).unwrap_or_default();
                old.resize(bytes.len(), 0);
                let pages = bytes.chunks_mut(PAGE).zip(old.chunks(PAGE));
                pages
                    .filter(|_| rng.random_ratio(1, 3))
                    .for_each(|(page, old)| page.copy_from_slice(old));
            }
        }
        _ => {}
    }
    image
}

#[tokio::test]
async fn the_store_agrees_with_the_model_through_crashes() {
    let Some(alone) = &Alone::or_rerun() else { return };
    let crashes = || Crashes { alone, open: None, disk: None, earlier: Vec::new(), is_cut: false };
    model::run(EMBEDDED, 2, |settings| settings.history_retention = 2 * HOUR, crashes).await;
}
