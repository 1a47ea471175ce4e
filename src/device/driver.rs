//! Loading and initialising the CUDA driver, which is not linked, and its errors.

use std::sync::LazyLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use crate::{Error, Result};

/// CUDA 12.0, as `cuDriverGetVersion` writes it.
const MIN_DRIVER_VERSION: i32 = 12_000;

struct Initialization {
    /// `None` if no driver library was found.
    result: Option<CUresult>,
    process_id: u32,
}

static INITIALIZATION: LazyLock<Initialization> = LazyLock::new(|| Initialization {
    // SAFETY: this only loads the driver, whose initialisers have no preconditions. cudarc panics on a missing
    // library, so that is tested first.
    result: unsafe { sys::is_culib_present().then(|| sys::cuInit(0)) },
    process_id: std::process::id(),
});

impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Self {
        let code = cause.0;
        let meaning = match code {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => "the GPU has too little free memory".into(),
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_INVALID_IMAGE => {
                "the NVIDIA driver is too old for the nvcc that built this lsolve".into()
            }
            _ => cause.error_string().map_or("unknown error".into(), |text| text.to_string_lossy()),
        };
        Self::Failure(format!("{meaning} (the CUDA driver reports {code:?})"))
    }
}

/// Whether there is a GPU, usable or not. A toolkit's stub library is no driver.
pub fn is_gpu_present() -> bool {
    !matches!(
        INITIALIZATION.result,
        None | Some(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)
    )
}

/// Fails, with what the driver said, unless this process can use it.
pub fn check_driver() -> Result<()> {
    let Initialization { result, process_id } = *INITIALIZATION;
    let result = result.ok_or_else(|| Error::failure("no NVIDIA driver was found"))?;
    if process_id != std::process::id() {
        return Err(Error::failure(
            "CUDA was initialised before this process was forked, and cannot be used in the child: \
             start child processes with the spawn or forkserver method",
        ));
    }
    result.result()?;
    let mut version = 0;
    // SAFETY: the driver is loaded, and the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result()?;
    if version < MIN_DRIVER_VERSION {
        return Err(Error::Failure(format!(
            "the NVIDIA driver is older than CUDA 12: it supports CUDA {}.{}",
            version / 1000,
            version % 1000 / 10
        )));
    }
    Ok(())
}
