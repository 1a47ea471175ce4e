//! CUDA streams, and the pinned host buffers through which they copy. Both are slow to create, and so are reused.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::Pod;
use cudarc::driver::{CudaContext, CudaStream, result};

use crate::Result;

/// Buffers have a power of two of bytes, and at least this many.
const MIN_PINNED_BYTES: usize = 1 << 16;
/// A stream with this many uploads in flight is synchronised, which bounds the pinned memory.
const MAX_PENDING_UPLOADS: usize = 32;

/// Page-locked host memory, which the device can copy while the host goes on.
pub struct PinnedBuffer {
    address: NonNull<u8>,
    bytes: usize,
}

// SAFETY: the buffer owns its memory, which belongs to no thread.
unsafe impl Send for PinnedBuffer {}

/// The streams and pinned buffers that are not in use.
pub struct StreamPool {
    streams: Mutex<Vec<Arc<CudaStream>>>,
    buffers: Mutex<Vec<PinnedBuffer>>,
    pub context: Arc<CudaContext>,
}

/// When dropped, it is synchronised and returned to its pool.
pub struct Stream {
    pub cuda: Arc<CudaStream>,
    pub pool: Arc<StreamPool>,
    /// The sources of the uploads since the last synchronisation.
    pending_uploads: Mutex<Vec<PinnedBuffer>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it holds this lock")
}

impl PinnedBuffer {
    pub fn as_values<T: Pod>(&mut self, count: usize) -> &mut [T] {
        // SAFETY: the buffer owns `bytes` initialised bytes. No copy is in flight while a caller holds the buffer.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.address.as_ptr(), self.bytes) };
        bytemuck::cast_slice_mut(&mut bytes[..count * size_of::<T>()])
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the address is from `malloc_host`, and the driver waits for any copy that uses it.
        _ = unsafe { result::free_host(self.address.as_ptr().cast()) };
    }
}

impl StreamPool {
    pub fn new(context: Arc<CudaContext>) -> Arc<Self> {
        Arc::new(Self { streams: Mutex::default(), buffers: Mutex::default(), context })
    }

    pub fn acquire_stream(self: &Arc<Self>) -> Result<Stream> {
        let idle = lock(&self.streams).pop();
        let cuda = idle.map_or_else(|| self.context.new_stream(), Ok)?;
        Ok(Stream { cuda, pool: self.clone(), pending_uploads: Mutex::default() })
    }

    pub fn acquire_buffer(&self, min_bytes: usize) -> Result<PinnedBuffer> {
        let bytes = min_bytes.next_power_of_two().max(MIN_PINNED_BYTES);
        if let Some(buffer) = lock(&self.buffers).extract_if(.., |buffer| buffer.bytes == bytes).next() {
            return Ok(buffer);
        }
        self.context.bind_to_thread()?;
        // SAFETY: the context is current, and the memory is initialised before anything reads it.
        let address = unsafe {
            let address = result::malloc_host(bytes, 0)?.cast::<u8>();
            address.write_bytes(0, bytes);
            address
        };
        Ok(PinnedBuffer { address: NonNull::new(address).expect("the allocation succeeded"), bytes })
    }

    pub fn release_buffer(&self, buffer: PinnedBuffer) {
        lock(&self.buffers).push(buffer);
    }
}

impl Stream {
    /// Keeps the source of an upload that was just queued until the stream is next synchronised.
    pub fn retain_until_synchronized(&self, source: PinnedBuffer) -> Result<()> {
        let pending_count = {
            let mut pending = lock(&self.pending_uploads);
            pending.push(source);
            pending.len()
        };
        if pending_count < MAX_PENDING_UPLOADS { Ok(()) } else { self.synchronize() }
    }

    pub fn synchronize(&self) -> Result<()> {
        // Taken first, because another thread may queue an upload during the wait.
        let mut finished = std::mem::take(&mut *lock(&self.pending_uploads));
        self.cuda.synchronize()?;
        lock(&self.pool.buffers).append(&mut finished);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.synchronize().is_ok() {
            lock(&self.pool.streams).push(self.cuda.clone());
        }
    }
}
