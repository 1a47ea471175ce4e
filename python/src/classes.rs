//! Instances and solutions, from NumPy arrays and to them.

use std::path::PathBuf;

use numpy::ndarray::{ArrayViewD, Axis};
use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArrayDyn};
use pyo3::PyTypeInfo;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::{choice, count, raised};

/// Anything that NumPy can make an array of floats of.
struct Floats<'py>(PyReadonlyArrayDyn<'py, f64>);

impl<'py> FromPyObject<'_, 'py> for Floats<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        // A plain array in C's order, aligned.
        let array = object.py().import("numpy")?.call_method1("require", (object, "f8", "ECA"))?;
        Ok(Self(array.extract()?))
    }
}

/// Refuses another shape than `sides`, in which 0 stands for any length.
fn check_shape(what: &str, array: &ArrayViewD<f64>, sides: &[usize], wanted: &str) -> PyResult<()> {
    let shape = array.shape();
    if shape.len() == sides.len() && shape.iter().zip(sides).all(|(own, side)| *side == 0 || own == side) {
        return Ok(());
    }
    Err(PyValueError::new_err(format!("{what} has the shape {shape:?}, but must be {wanted}")))
}

/// With `coords`, `demands` and `capacity`, where they are given.
fn filled(
    mut builder: lsolve::Builder,
    coords: Option<ArrayViewD<f64>>,
    demands: Option<ArrayViewD<f64>>,
    capacity: Option<f64>,
) -> PyResult<Instance> {
    if let Some(coords) = coords {
        check_shape("coords", &coords, &[0, 2], "[stops, 2]")?;
        builder = builder.points(coords.as_slice().expect("the layout is standard").as_chunks().0);
    }
    match (demands, capacity) {
        (Some(demands), Some(capacity)) => {
            check_shape("demands", &demands, &[0], "[stops]")?;
            builder = builder.demands(demands.iter().copied().collect::<Vec<_>>(), capacity);
        }
        (None, None) => {}
        _ => return Err(PyValueError::new_err("give both demands and capacity, or neither")),
    }
    builder.build().map(Instance).map_err(raised)
}

/// What `__reduce__` returns: a callable that rebuilds the object, and its arguments.
type Reduction<'py> = (Bound<'py, PyAny>, (Vec<u8>,));

fn reduce_to_bytes<T: PyTypeInfo>(py: Python<'_>, bytes: Vec<u8>) -> PyResult<Reduction<'_>> {
    Ok((py.get_type::<T>().getattr("_from_bytes")?, (bytes,)))
}

/// A checked TSP or CVRP. Its stops are numbered from 0, in the order given.
#[pyclass(frozen, from_py_object, module = "lsolve")]
#[derive(Clone)]
pub struct Instance(pub lsolve::Instance);

#[pymethods]
impl Instance {
    #[new]
    #[pyo3(signature = (coords=None, *, demands=None, capacity=None, matrix=None, depot=0, vehicles=None, distances="exact"))]
    fn new(
        coords: Option<Floats>,
        demands: Option<Floats>,
        capacity: Option<f64>,
        matrix: Option<Floats>,
        depot: i128,
        vehicles: Option<i128>,
        distances: &str,
    ) -> PyResult<Self> {
        let mut builder = lsolve::Instance::builder()
            .depot(count("depot", depot)?)
            .distances(choice("distances", distances)?);
        if let Some(matrix) = matrix.as_ref().map(|matrix| matrix.0.as_array()) {
            check_shape("matrix", &matrix, &[0, 0], "[stops, stops]")?;
            builder = builder.matrix(matrix.rows().into_iter().map(|row| row.to_vec()));
        }
        if let Some(vehicles) = vehicles {
            builder = builder.vehicles(count("vehicles", vehicles)?);
        }
        filled(
            builder,
            coords.as_ref().map(|own| own.0.as_array()),
            demands.as_ref().map(|own| own.0.as_array()),
            capacity,
        )
    }

    /// One instance for each index along the arrays' first axis. One capacity serves all.
    #[staticmethod]
    #[pyo3(signature = (coords, *, demands=None, capacity=None, depot=0, distances="exact"))]
    fn batch(
        py: Python,
        coords: Floats,
        demands: Option<Floats>,
        capacity: Option<Floats>,
        depot: i128,
        distances: &str,
    ) -> PyResult<Vec<Self>> {
        let builder = lsolve::Instance::builder()
            .depot(count("depot", depot)?)
            .distances(choice("distances", distances)?);
        let (coords, demands, capacity) = (
            coords.0.as_array(),
            demands.as_ref().map(|own| own.0.as_array()),
            capacity.as_ref().map(|own| own.0.as_array()),
        );
        check_shape("coords", &coords, &[0, 0, 2], "[instances, stops, 2]")?;
        let count = coords.len_of(Axis(0));
        demands
            .iter()
            .try_for_each(|demands| check_shape("demands", demands, &[count, 0], "[instances, stops]"))?;
        let capacities = capacity
            .as_ref()
            .map(|own| {
                own.broadcast(count)
                    .ok_or_else(|| PyValueError::new_err("give one capacity, or one for each instance"))
            })
            .transpose()?;
        let instance = |index: usize| {
            let demands = demands.as_ref().map(|demands| demands.index_axis(Axis(0), index));
            filled(
                builder.clone(),
                Some(coords.index_axis(Axis(0), index)),
                demands,
                capacities.map(|capacities| capacities[index]),
            )
        };
        let named = |index| {
            instance(index)
                .map_err(|cause| PyValueError::new_err(format!("instance {index}: {}", cause.value(py))))
        };
        (0..count).map(named).collect()
    }

    #[staticmethod]
    fn _read(py: Python, path: PathBuf, capacity: Option<f64>) -> PyResult<Self> {
        let read = || {
            capacity.map_or_else(
                || lsolve::Instance::read(&path),
                |capacity| lsolve::Instance::read_stops(&path, capacity),
            )
        };
        py.detach(read).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn _read_all(py: Python, path: PathBuf) -> PyResult<Vec<Self>> {
        Ok(py.detach(|| lsolve::Instance::read_all(path)).map_err(raised)?.into_iter().map(Self).collect())
    }

    /// The name of its file, without extensions.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// [stops, 2], unless there is only a matrix.
    #[getter]
    fn coords<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArray2<f64>>>> {
        self.0
            .points()
            .map(|points| PyArray1::from_slice(py, points.as_flattened()).reshape([points.len(), 2]))
            .transpose()
    }

    /// A CVRP's demands, one for each stop.
    #[getter]
    fn demands<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<f64>>> {
        self.0.demands().map(|demands| PyArray1::from_vec(py, demands))
    }

    /// What a CVRP's vehicles carry.
    #[getter]
    fn capacity(&self) -> Option<f64> {
        self.0.capacity()
    }

    /// The stop at which routes start, or from which a tour is listed.
    #[getter]
    fn depot(&self) -> usize {
        self.0.depot()
    }

    #[staticmethod]
    fn _from_bytes(bytes: &[u8]) -> PyResult<Self> {
        lsolve::Instance::from_bytes(bytes).map(Self).map_err(raised)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py>> {
        reduce_to_bytes::<Self>(py, self.0.to_bytes())
    }

    fn __len__(&self) -> usize {
        self.0.stops()
    }

    fn __repr__(&self) -> String {
        format!("<lsolve.Instance {:?}: {} stops>", self.0.name(), self.0.stops())
    }
}

/// A feasible solution.
#[pyclass(frozen, module = "lsolve")]
pub struct Solution(pub lsolve::Solution);

#[pymethods]
impl Solution {
    /// The total length, in the instance's units.
    #[getter]
    fn cost(&self) -> f64 {
        self.0.cost()
    }

    /// The length of the start, or of construct's first rollout.
    #[getter]
    fn initial_cost(&self) -> f64 {
        self.0.initial_cost()
    }

    /// Those that ran to their end.
    #[getter]
    fn iterations(&self) -> usize {
        self.0.iterations()
    }

    /// Each vehicle's customers in order, without the depot. A TSP has one route, of all the stops from the depot on.
    #[getter]
    fn routes(&self) -> Vec<Vec<usize>> {
        self.0.routes()
    }

    /// What each visit of a CVRP's routes delivers: the stop's demand, unless deliveries are split.
    #[getter]
    fn deliveries(&self) -> Option<Vec<Vec<f64>>> {
        self.0.deliveries()
    }

    /// Replaces a file atomically, in the format of its extension: .tour (TSP), .sol (CVRP), .csv, .json or .geojson.
    fn write(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.write(path)).map_err(raised)
    }

    /// Draws the routes as a .png or an .svg.
    fn plot(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.plot(path)).map_err(raised)
    }

    #[staticmethod]
    fn _from_bytes(bytes: &[u8]) -> PyResult<Self> {
        lsolve::Solution::from_bytes(bytes).map(Self).map_err(raised)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py>> {
        reduce_to_bytes::<Self>(py, self.0.to_bytes())
    }

    fn __repr__(&self) -> String {
        format!("<lsolve.Solution: cost {}>", self.0.cost())
    }
}
