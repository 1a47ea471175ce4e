//! An NVIDIA GPU with the kernels loaded: memory, copies and launches.
//!
//! Device memory comes from the driver's stream-ordered pool. A buffer is valid in the order of the stream that
//! allocated it, and is freed in that order. So another stream may use it only after the first was synchronised,
//! and must itself be synchronised before the buffer is dropped.

use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction_attribute, CUmemPool_attribute};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg,
    result,
};
use cudarc::nvrtc::Ptx;

use super::driver::check_driver;
use super::kernels::{KERNEL_NAMES, KERNELS, Kernel, LaunchDimensions};
use super::stream::{Stream, StreamPool};
use crate::{Error, Result};

const MIN_COMPUTE_CAPABILITY: i32 = 8;
/// The pool keeps up to the device's memory over this, where by default it gives all back at each synchronisation.
const POOL_RETENTION_DIVISOR: usize = 4;

/// Clones share one stream, whose work runs in order while the host goes on.
#[derive(Clone)]
pub struct Gpu {
    pub name: String,
    /// The most bytes of shared memory that a block can have.
    pub shared_limit: usize,
    pub multiprocessors: usize,
    stream: Arc<Stream>,
    module: Arc<CudaModule>,
    /// Each kernel is loaded at its first launch.
    functions: Arc<[OnceLock<Result<CudaFunction>>]>,
}

/// Bytes on the device, freed when dropped, after the work that was queued before on the stream that allocated them.
pub struct DeviceBuffer(CudaSlice<u8>);

#[repr(transparent)]
struct Argument<T>(T);

// SAFETY: a `Pod` is plain bytes, which is all that the launch copies.
unsafe impl<T: Pod> DeviceRepr for Argument<T> {}

impl Gpu {
    /// The process's device, with the embedded kernels. The error says why there is none.
    /// The ranks on one machine take its devices in turn. Opening is slow, so the first call decides.
    pub fn open(rank: usize) -> Result<Self> {
        static OPENED: OnceLock<Result<Gpu>> = OnceLock::new();
        if KERNELS.is_empty() {
            return Err(Error::failure("this lsolve was built without nvcc, so it has no kernels"));
        }
        check_driver()?;
        OPENED.get_or_init(|| Self::open_with(KERNELS, rank)).clone()
    }

    pub fn open_with(image: &[u8], rank: usize) -> Result<Self> {
        check_driver()?;
        let context = CudaContext::new(rank % CudaContext::device_count()?.max(1) as usize)?;
        let name = context.name()?;
        if context.compute_capability()?.0 < MIN_COMPUTE_CAPABILITY {
            return Err(Error::Failure(format!("{name} is older than compute capability 8.0")));
        }
        // SAFETY: streams share memory only as this module's description allows.
        unsafe { context.disable_event_tracking() };
        if let Some(pool) = get_memory_pool(&context)? {
            let mut threshold = (context.total_mem()? / POOL_RETENTION_DIVISOR) as u64;
            let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the pool is the device's, and this attribute is a 64-bit integer.
            unsafe { sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()) }.result()?;
        }
        let get_attribute = |attribute| context.attribute(attribute).map(|value| value as usize);
        Ok(Self {
            name,
            shared_limit: get_attribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            multiprocessors: get_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            module: context.load_module(Ptx::from_binary(image.to_vec()))?,
            functions: KERNEL_NAMES.iter().map(|_| OnceLock::new()).collect(),
            stream: Arc::new(StreamPool::new(context).acquire_stream()?),
        })
    }

    /// The same device with a stream of its own, which is synchronised when its last clone is dropped.
    pub fn acquire_stream(&self) -> Result<Self> {
        Ok(Self { stream: Arc::new(self.stream.pool.acquire_stream()?), ..self.clone() })
    }

    /// What can be allocated. The driver counts memory that the pool holds as used, even where no buffer has it.
    pub fn get_free_bytes(&self) -> Result<usize> {
        let context = &self.stream.pool.context;
        let unreserved_bytes = context.mem_get_info()?.0;
        let Some(pool) = get_memory_pool(context)? else { return Ok(unreserved_bytes) };
        let get_attribute = |attribute| {
            let mut bytes = 0_u64;
            // SAFETY: the pool is the device's, and both attributes are 64-bit integers.
            let status = unsafe { sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()) };
            status.result().map(|()| bytes as usize)
        };
        let reserved_bytes = get_attribute(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        let used_bytes = get_attribute(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        Ok(unreserved_bytes + reserved_bytes.saturating_sub(used_bytes))
    }

    /// The buffer holds any values.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        // SAFETY: any bits are valid bytes.
        Ok(DeviceBuffer(unsafe { self.stream.cuda.alloc(bytes.max(1)) }?))
    }

    pub fn allocate_zeros(&self, bytes: usize) -> Result<DeviceBuffer> {
        let mut buffer = self.allocate(bytes)?;
        self.clear(&mut buffer, bytes)?;
        Ok(buffer)
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<DeviceBuffer> {
        self.upload_with(values.len(), |staged| staged.copy_from_slice(values))
    }

    /// A new buffer of `count` values, which `fill` writes in pinned memory.
    pub fn upload_with<T: Pod>(&self, count: usize, fill: impl FnOnce(&mut [T])) -> Result<DeviceBuffer> {
        let mut buffer = self.allocate(count * size_of::<T>())?;
        self.write_with(&mut buffer, count, fill)?;
        Ok(buffer)
    }

    /// Overwrites the first `count` values of `buffer`, without waiting for the device.
    pub fn write_with<T: Pod>(
        &self,
        buffer: &mut DeviceBuffer,
        count: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let bytes = count * size_of::<T>();
        assert!(bytes <= buffer.bytes());
        let mut pinned = self.stream.pool.acquire_buffer(bytes)?;
        fill(pinned.as_values(count));
        self.stream.pool.context.bind_to_thread()?;
        // SAFETY: the target holds `bytes`, and the stream retains the source until the copy is done.
        unsafe {
            result::memcpy_htod_async(
                buffer.address(),
                pinned.as_values::<u8>(bytes),
                self.stream.cuda.cu_stream(),
            )
        }?;
        self.stream.retain_until_synchronized(pinned)
    }

    pub fn clear(&self, buffer: &mut DeviceBuffer, bytes: usize) -> Result<()> {
        Ok(self.stream.cuda.memset_zeros(&mut buffer.0.slice_mut(..bytes))?)
    }

    /// The first `count` values, once the work before it is done.
    pub fn download<T: Pod>(&self, buffer: &DeviceBuffer, count: usize) -> Result<Vec<T>> {
        self.download_with(buffer, count, <[T]>::to_vec)
    }

    /// The same values, as `read` converts them from pinned memory.
    pub fn download_with<T: Pod, R>(
        &self,
        buffer: &DeviceBuffer,
        count: usize,
        read: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        let bytes = count * size_of::<T>();
        assert!(bytes <= buffer.bytes());
        let mut pinned = self.stream.pool.acquire_buffer(bytes)?;
        self.stream.pool.context.bind_to_thread()?;
        // SAFETY: the source holds `bytes`, and the target is not read until the stream is synchronised.
        unsafe {
            result::memcpy_dtoh_async(
                pinned.as_values::<u8>(bytes),
                buffer.address(),
                self.stream.cuda.cu_stream(),
            )
        }?;
        self.synchronize()?;
        let converted = read(pinned.as_values(count));
        self.stream.pool.release_buffer(pinned);
        Ok(converted)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }

    /// Queues `kernel`, with `params` as its argument.
    ///
    /// # Safety
    /// `params` must have the kernel's layout. Its addresses and the shared bytes must cover all that the grid
    /// touches, and buffers of another stream must live until this one has been synchronised.
    pub unsafe fn launch<T: Pod>(
        &self,
        kernel: Kernel,
        dimensions: LaunchDimensions,
        params: T,
    ) -> Result<()> {
        let function = self.functions[kernel as usize]
            .get_or_init(|| self.load_function(kernel))
            .as_ref()
            .map_err(Error::clone)?;
        let config = LaunchConfig {
            grid_dim: (dimensions.blocks as u32, 1, 1),
            block_dim: (dimensions.block_threads as u32, 1, 1),
            shared_mem_bytes: dimensions.shared_bytes as u32,
        };
        // SAFETY: the caller vouches for `params`.
        unsafe { self.stream.cuda.launch_builder(function).arg(&Argument(params)).launch(config) }?;
        Ok(())
    }

    fn load_function(&self, kernel: Kernel) -> Result<CudaFunction> {
        self.stream.pool.context.bind_to_thread()?;
        let function = self.module.load_function(KERNEL_NAMES[kernel as usize])?;
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        function.set_attribute(attribute, self.shared_limit as i32)?;
        Ok(function)
    }
}

/// The pool from which cudarc allocates, if the device supports pools.
fn get_memory_pool(context: &CudaContext) -> Result<Option<sys::CUmemoryPool>> {
    if !context.has_async_alloc() {
        return Ok(None);
    }
    let mut pool = std::ptr::null_mut();
    // SAFETY: the device is the context's, and the pointer is to a live handle.
    unsafe { sys::cuDeviceGetMemPool(&raw mut pool, context.cu_device()) }.result()?;
    Ok(Some(pool))
}

impl DeviceBuffer {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn address(&self) -> u64 {
        self.0.device_ptr(self.0.stream()).0
    }
}
