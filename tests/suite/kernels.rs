//! The CUDA source, run on the host by a mock driver (`tests/host`), against the CPU.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use lsolve::construct::Settings;
use lsolve::device::{Gpu, KERNELS, Processor};
use lsolve::nn::{Backend, Cpu, Cuda, Graph, Pace, Role, Weights};
use lsolve::policy::{GpuDecoder, Model, Policy, Preset, View, compare, pointer, sample_regions};
use lsolve::problem::Problem;
use lsolve::random::stream;
use lsolve::reconstruct::{Reconstruction, greedy_solution};
use lsolve::region::{Regions, Sites, lay_out};
use lsolve::spatial::Plane;
use lsolve::stop::Stop;
use lsolve::train::{Batches, Probe, compare_gradients, compare_steps, sample_labels};

use crate::common::*;

const KINDS: [(Problem, Preset); 4] = [
    (Problem::Tsp, Preset::Compact),
    (Problem::Cvrp, Preset::Compact),
    (Problem::Tsp, Preset::Paper),
    (Problem::Cvrp, Preset::Paper),
];

fn compiler() -> Command {
    Command::new(std::env::var("CXX").unwrap_or("c++".into()))
}

/// Returns the folder of the mock driver.
fn build_driver(name: &str, flags: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let built = folder.join(format!("{}.so", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let line = format!(
        "-std=c++17 {flags} -ffp-contract=off -fno-strict-aliasing -fcf-protection=none -shared -fPIC \
         -fno-semantic-interposition -Wl,-soname,libcuda.so -Ikernels -Itests/host tests/host/driver.cpp -o"
    );
    let status = compiler().args(line.split_whitespace()).arg(&built).current_dir(in_repository("")).status();
    assert!(status.expect("the kernel tests need GCC 12 or later").success());
    std::fs::rename(built, folder.join("libcuda.so")).unwrap();
    folder
}

/// It is also loaded here, so that cudarc finds it by name.
static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::var_os("HOST_CUDA_DRIVER")
        .map_or_else(|| build_driver("plain", "-O2 -march=native"), PathBuf::from);
    // SAFETY: the library is our own, and its initialisers only allocate.
    std::mem::forget(unsafe { libloading::Library::new(folder.join("libcuda.so")) }.unwrap());
    folder
});

fn host_gpu() -> Gpu {
    LazyLock::force(&DRIVER);
    Gpu::open_with(b"the mock driver has the kernels inside", 0).unwrap()
}

/// Runs the tests of this module whose names begin with `tests` in a new process.
fn rerun(tests: &str, driver: &Path, settings: &[(&str, &str)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(format!("kernels::{tests}")).env("HOST_CUDA_DRIVER", driver).envs(settings.iter().copied());
    let output = command.output().unwrap();
    assert!(
        !String::from_utf8_lossy(&output.stdout).contains("running 0 tests"),
        "no test is called {tests}"
    );
    output
}

/// Fresh weights attend almost evenly, which would hide a fault in the softmax.
fn sharp(problem: Problem, preset: Preset, sizes: [usize; 4]) -> Model {
    let mut model = untrained(problem, preset, sizes);
    model.weights.iter_mut().for_each(|weight| *weight *= 1.6);
    model
}

#[test]
fn the_shipped_models_decode_as_on_the_cpu() {
    for model in PROBLEMS.map(Model::shipped) {
        let (plane, regions) = sample_regions(model.config(), 250, 1).unwrap();
        let agreement =
            compare(&GpuDecoder::new(&host_gpu(), &model).unwrap(), &model, &plane, &regions).unwrap();
        assert!(
            agreement.steps > 200 && agreement.same_choices * 100 >= agreement.steps * 98,
            "{agreement:?}"
        );
    }
}

/// Untrained weights depend on every feature alike, and their rollouts wander into odd states.
fn awkward_regions_decode_as_on_the_cpu(preset: Preset, regions: Regions, seeds: impl Iterator<Item = u64>) {
    for (seed, problem) in seeds.zip(PROBLEMS.into_iter().cycle()) {
        let sizes = [[16, 1, 16, 2], [48, 1, 80, 7], [16, 3, 144, 35]][seed as usize / 2 % 3];
        let (model, random) = (sharp(problem, preset, sizes), &mut stream(seed, &[]));
        let instance = awkward(problem, 4 + 4 * seed as usize, random);
        let (plane, layout) = (Plane::new(&instance), lay_out(&instance, start(&instance)));
        let sites = Sites::new(regions, 2..=70, problem == Problem::Cvrp).sweep(layout.as_ref(), random);
        let regions: Vec<_> =
            sites.iter().filter_map(|site| site.carve(&plane, layout.as_ref(), random)).collect();
        let agreement =
            compare(&GpuDecoder::new(&host_gpu(), &model).unwrap(), &model, &plane, &regions).unwrap();
        assert!(agreement.steps > 0 && agreement.worst_error < 8e-3, "seed {seed}: {agreement:?}");
    }
}

#[test]
fn ragged_windows_decode_as_on_the_cpu() {
    awkward_regions_decode_as_on_the_cpu(Preset::Compact, Regions::Mixed, (0..10).chain(18..22));
}

#[test]
fn ragged_segments_decode_as_on_the_cpu() {
    awkward_regions_decode_as_on_the_cpu(Preset::Paper, Regions::Segments, (0..10).chain(24..26));
}

/// The mock driver has one multiprocessor, so that the tiles have every size.
#[test]
fn ragged_tiles_of_one_long_rollout_decode_as_on_the_cpu() {
    let (model, instance) =
        (sharp(Problem::Tsp, Preset::Paper, [16, 2, 16, 3]), uniform(Problem::Tsp, 270, 1));
    let region = lsolve::region::Region::between(0, 1, 2..270);
    let agreement =
        compare(&GpuDecoder::new(&host_gpu(), &model).unwrap(), &model, &Plane::new(&instance), &[region])
            .unwrap();
    assert!(agreement.steps == 268 && agreement.worst_error < 0.02, "{agreement:?}");
}

/// All at once, they take about 100 kB beside the model's 26.
#[test]
fn many_short_segments_decode_as_on_the_cpu() {
    let mut model = sharp(Problem::Cvrp, Preset::Paper, [16, 1, 16, 2]);
    model.network.config.view = View::Global { longest: 8 };
    let (plane, regions) = sample_regions(model.config(), 500, 1).unwrap();
    let agreement =
        compare(&GpuDecoder::new(&host_gpu(), &model).unwrap(), &model, &plane, &regions).unwrap();
    assert!(regions.len() > 70 && agreement.steps > 200, "{agreement:?}");
}

#[test]
fn ragged_gradients_are_those_of_the_cpu() {
    let shapes = [([48, 1, 80, 7], 19), ([16, 2, 144, 2], 3), ([80, 1, 16, 3], 1), ([16, 2, 32, 5], 70)];
    for ((problem, preset), (sizes, batch)) in KINDS.into_iter().zip(shapes) {
        let (model, labels) = (sharp(problem, preset, sizes), sample_labels(problem, 45).unwrap());
        let error = compare_gradients(
            &host_gpu(),
            &model,
            &Batches::new(&labels, *model.config(), batch, 1).unwrap(),
        )
        .unwrap();
        assert!(error > 0.0 && error <= 1.0, "{problem} {preset:?}: {error}");
    }
}

#[test]
fn ragged_rollouts_and_their_replays_are_those_of_the_cpu() {
    let cases = [
        (Problem::Tsp, 35, 16, false, false),
        (Problem::Cvrp, 9, 48, false, true),
        (Problem::Cvrp, 13, 16, true, false),
        (Problem::Tsp, 6, 32, false, true),
    ];
    for (index, (problem, nodes, width, split, prompts)) in cases.into_iter().enumerate() {
        let (model, teacher) =
            (small_model(problem, [width, 1], split, prompts), small_model(problem, [32, 1], split, false));
        let instances = [
            uniform(problem, nodes - usize::from(problem == Problem::Cvrp), 1),
            awkward(problem, nodes, &mut stream(index as u64, &[])),
        ];
        let mut tasks = instances.map(|instance| pointer::Task::new(&instance, split)).to_vec();
        tasks.extend(
            pointer::sample_tasks(&model, nodes - usize::from(problem == Problem::Cvrp)).unwrap().pop(),
        );
        let found =
            pointer::compare(&host_gpu(), &model, (index % 3 > 0).then_some(&teacher), &tasks).unwrap();
        assert!(found.gradients < 2e-3 && found.same_trails * 10 >= found.trails * 9, "{index}: {found:?}");
    }
}

#[test]
fn ragged_norms_and_prompts_have_the_gradients_of_the_cpu() {
    for (problem, size, width, prompts) in [(Problem::Tsp, 19, 80, false), (Problem::Cvrp, 6, 48, true)] {
        let model = small_model(problem, [width, 2], false, prompts);
        let error = compare_gradients(&host_gpu(), &model, &Probe::new(&model, size).unwrap()).unwrap();
        assert!(error > 0.0 && error <= 1.0, "{problem}: {error}");
    }
}

#[test]
fn a_construction_runs_on_the_kernels() {
    let (model, instances) = (
        small_model(Problem::Cvrp, [16, 1], false, true),
        [1, 2].map(|seed| uniform(Problem::Cvrp, 7, seed)),
    );
    let settings =
        Settings { starts: Some(3), prompts: 2, samples: 1, active_search: 2, ..Settings::default() };
    let costs = |processor| {
        construct(&model, &processor, &instances, settings)
            .iter()
            .map(|outcome| outcome.cost)
            .collect::<Vec<_>>()
    };
    assert_eq!(costs(Processor::only(host_gpu())), costs(Processor::default()));
}

#[test]
fn ragged_optimiser_steps_are_those_of_the_cpu() {
    fn steps<B: Backend>(backend: &B, graph: &Graph) -> [Vec<f32>; 4] {
        let random = &mut stream(0, &[]);
        let mut upload = |scale: f32, is_gradient: bool| {
            let mut values = graph.initialise(random);
            values.iter_mut().for_each(|value| *value *= scale);
            // A frozen parameter has no gradient.
            if is_gradient {
                values[graph.parameters()[0].range.clone()].fill(0.0);
            }
            let mut buffer = B::Buffer::default();
            backend.write(&mut buffer, Role::Master, &[&values]).unwrap();
            buffer
        };
        let [current, mean, square, average] = [0.1, 0.0, 0.0, 0.1].map(|scale| upload(scale, false));
        let mut weights = Weights { current, mean, square, average };
        // The first gradient is clipped, and the second is not.
        for (step, scale) in [(40, 1.0), (41, 0.05)] {
            backend.optimise(graph, &mut weights, &mut [upload(scale, true)], Pace::new(0.1, step)).unwrap();
        }
        [weights.current, weights.mean, weights.square, weights.average]
            .map(|buffer| backend.read(&buffer).unwrap())
    }
    let mut graph = Graph::default();
    graph.layer("frozen", [16, 16], true, true);
    graph.freeze();
    for (shape, hidden) in [([16, 80], true), ([144, 48], true), ([80, 80], true), ([3, 5], false)] {
        graph.layer("layer", shape, true, hidden);
    }
    for (ours, theirs) in
        steps(&Cpu::default(), &graph).into_iter().zip(steps(&Cuda::new(&host_gpu()).unwrap(), &graph))
    {
        for range in graph.parameters().iter().map(|parameter| parameter.range.clone()) {
            let error: f32 = range.clone().map(|index| (ours[index] - theirs[index]).powi(2)).sum();
            assert!(error <= 1e-4 * ours[range].iter().map(|value| value * value).sum::<f32>());
        }
    }
}

#[test]
fn ten_training_steps_are_those_of_the_cpu() {
    for (problem, preset) in [KINDS[1], KINDS[2]] {
        let (model, labels) = (sharp(problem, preset, [16, 1, 32, 2]), sample_labels(problem, 30).unwrap());
        assert!(
            compare_steps(&host_gpu(), &model, &Batches::new(&labels, *model.config(), 16, 1).unwrap())
                .unwrap()
                < 2e-3
        );
    }
}

#[test]
fn address_sanitizer_finds_no_stray_index_but_would() {
    let driver = build_driver(
        "sanitised",
        "-O1 -march=native -fsanitize=address,bounds,alignment -fno-sanitize-recover --param asan-stack=0",
    );
    let runtime =
        String::from_utf8(compiler().arg("-print-file-name=libasan.so").output().unwrap().stdout).unwrap();
    let run = |tests, withheld| {
        let settings = [
            ("LD_PRELOAD", runtime.trim()),
            ("ASAN_OPTIONS", "detect_leaks=0"),
            ("HOST_CUDA_WITHHOLD", withheld),
        ];
        let output = rerun(tests, &driver, &settings);
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let (passed, report) = run("ragged", "0");
    assert!(passed, "{report}");
    assert!(run("ragged_optimiser", "64").1.contains("heap-buffer-overflow"));
}

#[test]
fn a_removed_barrier_is_noticed() {
    for (tests, functions) in [
        (
            "ragged_windows",
            &["apply_attention", "summarise", "take", "load_state", "run_network", "decode_local"][..],
        ),
        ("ragged_segments", &["finish_half_layer", "compute_logits", "update_representatives", "broadcast"]),
        ("ragged_tiles", &["process_tile", "attend_to_tile", "decode_global"]),
        ("ragged_gradients", &["multiply"]),
        ("ragged_optimiser", &["block_product", "block_reduce", "orthogonalise"]),
    ] {
        for function in functions {
            assert!(
                !rerun(tests, &DRIVER, &[("HOST_CUDA_REMOVE_BARRIERS", function)]).status.success(),
                "{function}"
            );
        }
    }
}

#[test]
fn a_dropped_term_in_any_kernel_is_detected() {
    for (tests, kernel, message) in [
        ("ragged_norms", "linear_forward", "linear_forward differs"),
        ("ragged_norms", "input_gradient", "input_gradient differs"),
        ("ragged_norms", "weight_gradient", "weight_gradient differs"),
        ("ragged_norms", "attention_forward", "attention_forward differs"),
        ("ragged_norms", "attention_backward", "attention_backward differs"),
        ("ragged_norms", "norm_forward", "norm_forward differs"),
        ("ragged_norms", "norm_backward", "norm_backward differs"),
        ("ragged_norms", "optimize", "optimize differs"),
        ("ragged_rollouts", "backpropagate_rollouts", "disagrees with the CPU"),
        ("ragged_rollouts", "roll_out", "same_trails"),
        ("the_shipped_models", "decode_local", "disagrees with the CPU"),
        ("ragged_tiles", "decode_global", "disagrees with the CPU"),
    ] {
        let output = rerun(tests, &DRIVER, &[("HOST_CUDA_DROP_TERMS", kernel)]);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stdout).contains(message),
            "{kernel}"
        );
    }
}

#[test]
fn memory_that_the_pool_holds_counts_as_free() {
    // Other tests allocate at the same time, but far less.
    const BYTES: usize = 1 << 28;
    let gpu = host_gpu();
    let buffer = gpu.allocate(BYTES).unwrap();
    let free_bytes = gpu.get_free_bytes().unwrap();
    drop(buffer);
    assert!(gpu.get_free_bytes().unwrap() > free_bytes + BYTES / 2);
}

#[test]
fn instances_that_share_batches_get_the_results_of_their_own_runs() {
    for problem in PROBLEMS {
        let model = sharp(problem, Preset::Compact, [16, 1, 16, 2]);
        let policy = &Policy::new(&model, &Processor::only(host_gpu())).unwrap();
        let instances = [(40, 1), (3, 2), (90, 3)].map(|(size, seed)| uniform(problem, size, seed));
        let planes = instances.each_ref().map(Plane::new);
        let settings = lsolve::reconstruct::Settings { iterations: 2, regions: Regions::Mixed, seed: 1 };
        let stop = &Stop::default();
        let create = |(instance, plane)| Reconstruction {
            instance,
            plane,
            policy,
            settings,
            stop,
            cluster: Default::default(),
        };
        let all: Vec<_> = instances.iter().zip(&planes).map(create).collect();
        let outcomes =
            Reconstruction::run_together(&all, instances.iter().map(start).collect(), |_| ()).unwrap();
        for (instance, outcome) in instances.iter().zip(outcomes) {
            assert_eq!(outcome.solution, reconstruct(instance, policy, 2, Regions::Mixed).solution);
        }
    }
}

#[test]
fn batches_shrink_to_fit_a_small_memory() {
    for (tests, bytes) in [("ragged_gradients", "3500000"), ("many_short_segments", "60000")] {
        let output = rerun(tests, &DRIVER, &[("HOST_CUDA_MEMORY", bytes)]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}

#[test]
fn the_comparison_notices_other_weights() {
    let model = Model::shipped(Problem::Tsp);
    let ((plane, regions), mut other) = (sample_regions(model.config(), 60, 0).unwrap(), model.clone());
    other.weights[..64].fill(0.0);
    assert!(compare(&GpuDecoder::new(&host_gpu(), &other).unwrap(), &model, &plane, &regions).is_err());
}

#[test]
fn a_reconstruction_and_a_greedy_start_run_on_the_kernels() {
    for (problem, preset) in KINDS {
        let (mut model, instance) = (sharp(problem, preset, [16, 1, 16, 2]), uniform(problem, 80, 1));
        if preset == Preset::Paper {
            model.network.config.view = View::Global { longest: 8 };
        }
        let policy = Policy::checked(&model, &Processor::only(host_gpu())).unwrap();
        let outcome = reconstruct(&instance, &policy, 2, Regions::Mixed);
        assert_eq!(audit(&instance, &outcome.solution), outcome.cost);
        assert!(outcome.decode_steps > 100);

        let small = uniform(problem, 12, 2);
        let greedy = |policy| greedy_solution(&small, &Plane::new(&small), policy, &Stop::default()).unwrap();
        assert_eq!(greedy(&policy), greedy(&Policy::on_cpu(&model)));
    }
}

#[test]
fn the_paper_preset_fits_the_smallest_card_and_a_wider_model_is_refused() {
    let open =
        |preset, sizes| GpuDecoder::new(&host_gpu(), &untrained(Problem::Tsp, preset, sizes)).map(drop);
    assert!(open(Preset::Paper, [128, 1, 512, 16]).is_ok());
    assert!(open(Preset::Compact, [512, 1, 16, 20]).unwrap_err().to_string().contains("shared memory"));
}

#[test]
fn the_binary_uses_a_sound_device_and_says_what_is_wrong_with_another() {
    if KERNELS.is_empty() {
        return eprintln!("skipped: this build has no kernels, so its binary opens no device");
    }
    let sandbox = Sandbox::new();
    let run = |line: &str, fault: Option<(&str, &str)>| {
        sandbox.command(line).arg("--json").env("LD_LIBRARY_PATH", &*DRIVER).envs(fault).output().unwrap()
    };
    let train = "train-sit --problem cvrp --width 16 --layers 1 --feed-forward 16 --size 8 --count 8 --batch 16 --rounds 2 --overwrite -o m";
    // Three nodes have one tour, so this job ends at once, although its estimate is long.
    sandbox.write("three.csv", "x,y\n0,0\n300,0\n0,400\n");
    let solve = "reconstruct three.csv --iters 1000000000";
    let reinforce = "train-rl --problem cvrp --width 16 --layers 1 --feed-forward 16 --size 4 --batch 3 --steps 2 --rounds 1 -o r";
    for line in [train, solve, reinforce, "construct @tests/cases/tabs-crlf.vrp --model r --device cuda"] {
        assert_eq!(parse(&run(line, None))["device"], "cuda");
    }
    // A small job does not even load the driver, whose error would be reported.
    for line in ["reconstruct @tests/cases/duplicate-points.tsp", "construct @tests/cases/tabs-crlf.vrp"] {
        let output = run(line, Some(("HOST_CUDA_INIT_ERROR", "803")));
        assert!(
            parse(&output)["device"] == "cpu" && !String::from_utf8_lossy(&output.stderr).contains("CUDA")
        );
    }
    let checks = &parse(&run("devices --check --model m", None))["checks"];
    assert!(checks[0]["agreement"].is_string() && checks[1]["gpu"]["per_second"].as_f64() > Some(0.0));

    for (line, fault, words) in [
        (solve, ("HOST_CUDA_DROP_TERMS", "decode_local"), "disagrees with the CPU"),
        (train, ("HOST_CUDA_DROP_TERMS", "weight_gradient"), "weight_gradient differs"),
        (solve, ("HOST_CUDA_VERSION", "11080"), "older than CUDA 12"),
        (solve, ("HOST_CUDA_INIT_ERROR", "803"), "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        (train, ("HOST_CUDA_MEMORY", "50000"), "too little free memory"),
    ] {
        let (fallback, failure) =
            (run(line, Some(fault)), run(&format!("{line} --device cuda"), Some(fault)));
        assert_eq!((&parse(&fallback)["device"], failure.status.code()), (&"cpu".into(), Some(1)));
        assert!(
            [fallback, failure].iter().all(|output| String::from_utf8_lossy(&output.stderr).contains(words)),
            "{words}"
        );
        assert_eq!(run("devices --check --model m", Some(fault)).status.code(), Some(1), "{words}");
    }
}

#[test]
fn the_gpu_script_reports_every_job_and_goes_on_after_a_failure() {
    if KERNELS.is_empty() {
        return eprintln!("skipped: this build has no kernels, so its binary opens no device");
    }
    let sandbox = Sandbox::new();
    let run_script = |faulty_kernel: &str| {
        let mut command = Command::new(in_repository("benches/gpu.sh"));
        command.arg(env!("CARGO_BIN_EXE_lsolve")).arg(sandbox.path("report.md"));
        command
            .env("SCALE", "rehearsal")
            .env("LD_LIBRARY_PATH", &*DRIVER)
            .env("HOST_CUDA_DROP_TERMS", faulty_kernel);
        (command.output().unwrap().status.success(), sandbox.read("report.md"))
    };
    let (succeeded, report) = run_script("none");
    assert!(succeeded && report.contains("\n0 failures"), "{report}");
    assert_eq!((report.matches(" s; cost ").count(), report.matches(" samples a second").count()), (10, 4));

    let (succeeded, report) = run_script("decode_local");
    assert!(
        !succeeded && report.contains("disagrees with the CPU") && report.contains("## Eager PyTorch"),
        "{report}"
    );
}

/// What `line` asks of the device beyond what `baseline` does, which has the same start-up.
fn count_device_work(sandbox: &Sandbox, baseline: &str, line: &str) -> impl Fn(&str) -> u64 + use<> {
    let [before, after] = [baseline, line].map(|line| {
        let mut command = sandbox.command(&format!("{line} --device cuda --quiet"));
        let output = command.env("LD_LIBRARY_PATH", &*DRIVER).env("HOST_CUDA_COUNTS", "1").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_str::<serde_json::Value>(
            String::from_utf8_lossy(&output.stderr).lines().last().unwrap(),
        )
        .unwrap()
    });
    move |key| after[key].as_u64().unwrap() - before[key].as_u64().unwrap()
}

#[test]
fn decoders_reuse_streams_fuse_steps_and_keep_their_tables_on_the_device() {
    if KERNELS.is_empty() {
        return eprintln!("skipped: this build has no kernels, so its binary opens no device");
    }
    let sandbox = Sandbox::new();
    sandbox.json("generate --problem tsp --size 150 -o a.tsp");
    untrained(Problem::Tsp, Preset::Compact, [16, 1, 16, 2]).save(&sandbox.path("compact")).unwrap();
    untrained(Problem::Tsp, Preset::Paper, [16, 1, 16, 2]).save(&sandbox.path("paper")).unwrap();
    small_model(Problem::Tsp, [16, 1], false, false).save(&sandbox.path("small")).unwrap();

    // At most 450 steps: an end is 8 bytes, and a step has at most two. No batch creates a stream after the first four.
    let line = "reconstruct a.tsp --model compact --iters";
    let get_count = count_device_work(&sandbox, &format!("{line} 0"), &format!("{line} 3"));
    assert!(get_count("uploaded_bytes") < 450 * 20 && get_count("streams") < 4);

    // No segment has more than 150 steps, and a launch takes 64.
    let line = "reconstruct a.tsp --model paper --iters";
    assert!(count_device_work(&sandbox, &format!("{line} 0"), &format!("{line} 1"))("launches") <= 3);

    // Seven more symmetries. The table of one would be 150 * 5 * 16 numbers, and its trail is 151.
    let line = "construct a.tsp --model small --starts 1";
    let get_count = count_device_work(&sandbox, line, &format!("{line} --augment"));
    assert_eq!(get_count("downloaded_bytes"), 7 * 151 * 2);
}
