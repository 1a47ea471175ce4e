//! Promises about the heap, under an allocator that counts. One test, so that nothing else allocates meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lsolve::device::Processor;
use lsolve::policy::{Config, Model, Policy, Preset, Stepper, View, Walk, sample_regions};
use lsolve::problem::{Distribution, Generator, Problem};
use lsolve::random::stream;
use lsolve::region::Region;
use lsolve::train::{Budget, Data, InitialModel, Place, Recipe, Sit};

struct Counting;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most bytes that `work` adds to the heap.
fn peak(work: impl FnOnce()) -> f64 {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    work();
    (PEAK.load(Relaxed) - before) as f64
}

fn narrow(preset: Preset) -> Model {
    let config = Config { width: 16, layers: 1, feed_forward: 16, ..Config::new(Problem::Tsp, preset) };
    Model::untrained(config, &mut stream(0, &[])).unwrap()
}

fn steps_do_not_allocate(problem: Problem) {
    let (model, (plane, regions)) =
        (Model::shipped(problem), sample_regions(Model::shipped(problem).config(), 300, 0).unwrap());
    let region = regions.iter().max_by_key(|region| region.steps()).unwrap();
    let policy = Policy::on_cpu(&model);
    let (mut stepper, mut walk) = (Stepper::new(&policy), [Walk::default()]);
    walk[0].start(View::Local, &plane, region);
    stepper.step(&mut walk);
    let before = CALLS.load(Relaxed);
    while !walk[0].choices().is_empty() {
        stepper.step(&mut walk);
    }
    assert!(walk[0].order().len() > 20);
    assert_eq!(CALLS.load(Relaxed), before);
}

fn paper_step(nodes: u32) -> f64 {
    let (model, (plane, _)) =
        (narrow(Preset::Paper), sample_regions(narrow(Preset::Compact).config(), 100, 0).unwrap());
    let mut walk = [Walk::default()];
    walk[0].start(model.config().view, &plane, &Region::between(0, 1, (0..nodes).map(|node| node % 100)));
    let policy = Policy::on_cpu(&model);
    peak(|| Stepper::new(&policy).step(&mut walk))
}

fn training_round(count: usize) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let data = Data::Generated { generator: Generator::new(Problem::Tsp, Distribution::Uniform, 100), count };
    let recipe =
        Recipe { data, iterations: 1, samples_per_step: 1e-4, batch: 64, rate: 1e-3, seed: 1, polish: false };
    let (place, budget) = (Place::alone(&folder.path().join("m")), Budget { seconds: None, rounds: Some(1) });
    peak(|| {
        let initial = InitialModel { model: narrow(Preset::Compact), is_untrained: true, path: None };
        let mut sit = Sit::start(place, initial, recipe, &Default::default(), budget).unwrap();
        sit.run(&Processor::default(), |_| ()).unwrap();
    })
}

#[test]
fn the_heap_grows_no_faster_than_promised() {
    steps_do_not_allocate(Problem::Tsp);
    steps_do_not_allocate(Problem::Cvrp);
    assert!(paper_step(100_000) < 101.0 * paper_step(1000));
    // Both stores are larger than one round holds.
    assert!(training_round(12_000) < 1.03 * training_round(6000));
}
