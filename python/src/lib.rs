//! `lsolve._native`: the Rust API in Python's types. `source/lsolve` gives it its signatures and its docs.

mod classes;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use classes::{Instance, Solution};
use lsolve::{Error, Options, Rollouts, Stop};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// How often a waiting call looks for Ctrl-C.
const POLL: Duration = Duration::from_millis(20);

fn raised(error: Error) -> PyErr {
    match error {
        Error::Input(message) => PyValueError::new_err(message),
        Error::Failure(message) => PyRuntimeError::new_err(message),
    }
}

/// By the command line's names.
fn choice<T: clap::ValueEnum>(what: &str, name: &str) -> PyResult<T> {
    T::from_str(name, true).map_err(|_| {
        let names: Vec<_> = T::value_variants()
            .iter()
            .filter_map(|own| Some(own.to_possible_value()?.get_name().to_owned()))
            .collect();
        PyValueError::new_err(format!("{what} is {name:?}, but must be one of {}", names.join(", ")))
    })
}

/// A negative number is a bad value, not an overflow.
fn count<T: TryFrom<i128>>(what: &str, value: i128) -> PyResult<T> {
    value.try_into().map_err(|_| PyValueError::new_err(format!("{what} cannot be {value}")))
}

/// The options of a call.
#[pyclass(frozen)]
struct Run(Options);

#[pymethods]
impl Run {
    #[new]
    #[pyo3(signature = (time_limit, seed, threads, *, iterations=None, init=None, model=None, device="auto"))]
    fn new(
        time_limit: Option<f64>,
        seed: i128,
        threads: Option<i128>,
        iterations: Option<i128>,
        init: Option<&Solution>,
        model: Option<PathBuf>,
        device: &str,
    ) -> PyResult<Self> {
        let mut options = Options::default()
            .seed(count("seed", seed)?)
            .threads(count("threads", threads.unwrap_or(0))?)
            .device(choice("device", device)?);
        if let Some(limit) = time_limit {
            let seconds = lsolve::job::seconds(&limit.to_string());
            options = options.time_limit(
                seconds.map_err(|cause| PyValueError::new_err(format!("time_limit is {limit}: {cause}")))?,
            );
        }
        if let Some(iterations) = iterations {
            options = options.iterations(count("iterations", iterations)?);
        }
        options = init.into_iter().fold(options, |options, start| options.start(start.0.clone()));
        Ok(Self(model.into_iter().fold(options, Options::model)))
    }

    /// Its one note, of the default time limit, is no warning.
    fn solve(&self, py: Python, instance: &Instance) -> PyResult<Solution> {
        self.wait(py, |options| lsolve::solve(&instance.0, &options.notes(drop))).map(Solution)
    }

    fn reconstruct(&self, py: Python, instance: &Instance) -> PyResult<Solution> {
        self.wait(py, |options| lsolve::reconstruct(&instance.0, &options)).map(Solution)
    }

    fn construct(
        &self,
        py: Python,
        instances: Vec<Instance>,
        starts: Option<i128>,
        counts: [i128; 3],
        augment: bool,
        split_deliveries: bool,
    ) -> PyResult<Vec<Solution>> {
        let mut rollouts = Rollouts::default()
            .augment(augment)
            .split_deliveries(split_deliveries)
            .samples(count("samples", counts[0])?)
            .prompts(count("prompts", counts[1])?)
            .active_search(count("active_search", counts[2])?);
        if let Some(starts) = starts {
            rollouts = rollouts.starts(count("starts", starts)?);
        }
        let instances: Vec<_> = instances.into_iter().map(|instance| instance.0).collect();
        Ok(self
            .wait(py, |options| lsolve::construct(&instances, rollouts, &options))?
            .into_iter()
            .map(Solution)
            .collect())
    }
}

impl Run {
    /// Works on another thread, without the GIL, because only this one can run Python's signal handlers.
    /// Notes become warnings.
    fn wait<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Options) -> lsolve::Result<T> + Send,
    ) -> PyResult<T> {
        let (stop, (tell, notes)) = (Stop::default(), mpsc::channel());
        let options = self.0.clone().stop(stop.clone()).notes(move |note| _ = tell.send(note));
        let result = py.detach(|| {
            std::thread::scope(|scope| {
                let (finish, finished) = mpsc::channel();
                scope.spawn(move || finish.send(work(options)).is_ok());
                loop {
                    match finished.recv_timeout(POLL) {
                        Ok(result) => return result.map_err(raised),
                        Err(RecvTimeoutError::Timeout) => {
                            Python::attach(|py| py.check_signals()).inspect_err(|_| stop.request())?
                        }
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(PyRuntimeError::new_err("the solver panicked"));
                        }
                    }
                }
            })
        })?;
        for note in notes.try_iter() {
            py.import("warnings")?.call_method1("warn", (note, py.None(), 2))?;
        }
        Ok(result)
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Instance>()?;
    module.add_class::<Solution>()?;
    module.add_class::<Run>()
}
