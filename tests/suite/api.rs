//! The public API, and what the binary says of itself. The API's examples are tests too.

use lsolve::{Device, Distances, Error, Instance, Options, Rollouts, Stop};

use crate::common::{Sandbox, in_repository};

#[test]
fn the_library_gives_the_command_lines_answers() {
    let (instance, options) = (
        Instance::read(in_repository("datasets/mixed500.vrp")).unwrap(),
        Options::default().device(Device::Cpu).threads(2).seed(3),
    );
    let answers = [
        ("solve --iters 2", lsolve::solve(&instance, &options.clone().iterations(2))),
        ("reconstruct --iters 2", lsolve::reconstruct(&instance, &options.clone().iterations(2))),
        (
            "construct --starts 2 --samples 1",
            lsolve::construct(&[instance], Rollouts::default().starts(2).samples(1), &options)
                .map(|mut all| all.remove(0)),
        ),
    ];
    for (line, solution) in answers {
        let (sandbox, solution) = (Sandbox::new(), solution.unwrap());
        assert_eq!(
            sandbox.json(&format!("{line} @datasets/mixed500.vrp --threads 2 --seed 3 -o a.sol"))["cost"]
                .as_f64(),
            Some(solution.cost())
        );
        solution.write(sandbox.path("b.sol")).unwrap();
        assert_eq!(sandbox.read("a.sol"), sandbox.read("b.sol"));
    }
}

#[test]
fn decimal_demands_fill_a_vehicle_exactly_and_a_start_must_fit() {
    let build = |capacity: f64| {
        let builder = Instance::builder().points([[5.0, 0.0], [6.0, 0.0], [0.0, 0.0]]).depot(2);
        builder.demands([0.1, 0.2f32.into(), 0.0], capacity).build().unwrap()
    };
    let solution = lsolve::solve(&build(0.3), &Options::default()).unwrap();
    assert_eq!(
        (solution.cost(), solution.routes().len(), build(0.3).demands()),
        (12.0, 1, Some(vec![0.1, 0.2, 0.0]))
    );
    let options = Options::default().device(Device::Cpu).start(solution);
    assert_eq!(lsolve::reconstruct(&build(0.4), &options).unwrap().initial_cost(), 12.0);
    assert!(matches!(lsolve::solve(&build(0.25), &options), Err(Error::Input(_))));
}

#[test]
fn instances_and_solutions_round_trip_through_bytes_and_corruption_is_detected() {
    let instance = Instance::builder()
        .matrix([[0.0, 1.5, 9.0], [9.0, 0.0, 1.0], [1.0, 9.0, 0.0]])
        .depot(2)
        .build()
        .unwrap();
    let solution =
        lsolve::solve(&Instance::from_bytes(&instance.to_bytes()).unwrap(), &Options::default()).unwrap();
    let mut bytes = solution.to_bytes();
    let restored = lsolve::Solution::from_bytes(&bytes).unwrap();
    assert_eq!(restored.routes(), [[2, 0, 1]]);
    assert_eq!(restored.cost(), 3.5);
    bytes[30] ^= 1;
    assert!(matches!(lsolve::Solution::from_bytes(&bytes), Err(Error::Input(_))));
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let three = || Instance::builder().points([[0.0, 0.0], [1.0, 0.0], [100.0, 1.0]]);
    for (builder, words) in [
        (Instance::builder(), "points or a matrix"),
        (Instance::builder().matrix(Vec::<Vec<f64>>::new()), "0 nodes"),
        (three().depot(3), "0 to 2"),
        (three().demands([0.0, 1.0], 5.0), "2 demands"),
        (three().demands([0.0, 1.0, -1.0], 5.0), "-1 is not"),
        (three().demands([0.0, 4.0, 4.0], 5.0).vehicles(1), "cannot carry"),
        (three().demands([0.0, 0.0, 0.0], 5.0).vehicles(0), "at least 1"),
        (three().matrix([[0.0, 1.0], [1.0, 0.0]]), "2 rows"),
        (three().matrix([[0.0; 4]; 3]), "4 entries"),
        (three().distances(Distances::GreatCircle), "latitude"),
    ] {
        assert!(matches!(builder.build(), Err(Error::Input(message)) if message.contains(words)), "{words}");
    }
}

#[test]
fn a_stopped_construction_fails_rather_than_leave_instances_out() {
    let (stop, instance) =
        (Stop::default(), Instance::read_stops(in_repository("datasets/stops.csv"), 50.0).unwrap());
    stop.request();
    assert!(matches!(
        lsolve::construct(
            &[instance],
            Rollouts::default(),
            &Options::default().device(Device::Cpu).stop(stop)
        ),
        Err(Error::Failure(_))
    ));
}

#[test]
fn every_command_has_an_example_that_parses_and_a_completion() {
    let sandbox = Sandbox::new();
    let print = |line: &str| String::from_utf8(sandbox.command(line).output().unwrap().stdout).unwrap();
    let (help, completions) = (print("--help"), print("completions bash"));
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert!(commands.len() > 10);
    for command in commands {
        let example =
            print(&format!("{command} --help")).split_once("Example:\n  lsolve ").unwrap().1.to_owned();
        // A flag that does not parse is reported before the help is.
        assert!(
            example.starts_with(command)
                && print(&format!("{} --help", example.split('>').next().unwrap())).contains("Usage"),
            "{example}"
        );
        assert!(completions.contains(command));
    }
    assert_eq!(print("--version").contains("CUDA kernels built in"), !lsolve::device::KERNELS.is_empty());
}

#[test]
#[cfg(not(feature = "mpi"))]
fn ranks_without_mpi_are_refused_unless_each_works_alone() {
    let run = |flag: &str| {
        Sandbox::new()
            .command(&format!("reconstruct @tests/cases/att.tsp {flag}"))
            .env("PMI_SIZE", "2")
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!([run(""), run("--alone")], [Some(2), Some(0)]);
}
