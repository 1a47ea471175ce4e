// A mock of libcuda that runs the kernels' own source on the host, so that the tests drive them through
// lsolve's real launch code. It shows their logic, never their speed.
//
// Blocks, warps and lanes run in a new random order between barriers, and fresh memory holds NaNs. Faults to order:
//   HOST_CUDA_REMOVE_BARRIERS  a function whose barriers do nothing
//   HOST_CUDA_WITHHOLD         bytes by which shared memory falls short
//   HOST_CUDA_MEMORY           bytes of device memory
//   HOST_CUDA_VERSION          the driver's version
//   HOST_CUDA_INIT_ERROR       what cuInit returns
//   HOST_CUDA_DROP_TERMS       a kernel whose sums lack some terms
// With HOST_CUDA_COUNTS, the process ends by printing what it asked of the device.
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "all.cu"

// Callers must not count on what these leave in registers, and AddressSanitizer must not see the jumps.
#define SWITCHES __attribute__((noipa, no_sanitize_address))

namespace {

constexpr int SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, LAUNCH_FAILED = 719;
constexpr int SHARED_LIMIT = 99 << 10, RETURNED = 1 << 30, MAX_THREADS = 12 * WARP;

size_t setting(const char* name, size_t usual) { return std::getenv(name) ? std::atoll(std::getenv(name)) : usual; }

using Jump = void* [5];

struct Fiber {
    std::vector<char> stack = std::vector<char>(1 << 17);
    Jump resume;
    // 0 until it has started. Between blocks it waits at RETURNED.
    int barrier_id = 0;
    unsigned exchanges;
};

struct Function {
    Kernel kernel;
    int shared_allowed = 48 << 10;
};

std::deque<Function>& functions() {
    static std::deque<Function> all;
    return all;
}

std::mutex one_call;
Fiber fibers[MAX_THREADS];
ShuffleBuffer shuffle_buffers[MAX_THREADS / WARP][2];
Jump scheduler;
int current_thread, current_block, thread_count;
char* shared;
Kernel kernel;
const void* params;
const char* const removed = std::getenv("HOST_CUDA_REMOVE_BARRIERS");
const char* const faulty_kernel = std::getenv("HOST_CUDA_DROP_TERMS");
const size_t total_bytes = setting("HOST_CUDA_MEMORY", size_t(1) << 30);
// The pool never gives memory back, so only its attributes tell what is free.
size_t used_bytes, reserved_bytes;
std::map<char*, size_t> allocations;
std::minstd_rand shuffler;

char* allocate(size_t bytes) {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes)) std::abort();
    return static_cast<char*>(std::memset(memory, 0xff, bytes));
}

void run_fiber() {
    for (;;) kernel.run(params), wait_at_barrier(RETURNED);
}

SWITCHES void jump_to(Jump& target) { __builtin_longjmp(target, 1); }

// Only a fiber's first switch goes through ucontext, which makes a system call each time.
SWITCHES void start(Fiber& fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

SWITCHES void resume(Fiber& fiber) {
    if (!__builtin_setjmp(scheduler)) fiber.barrier_id ? jump_to(fiber.resume) : start(fiber);
}

bool agree(const Fiber* first, int count) {
    return std::all_of(first, first + count, [&](const Fiber& fiber) { return fiber.barrier_id == first->barrier_id; });
}

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), shuffler);
    return order;
}

// Up to the block's next barrier. Fails if the lanes ever wait at different barriers.
bool run_warp(int first) {
    static std::vector<int> lanes = shuffled(WARP);
    do {
        std::shuffle(lanes.begin(), lanes.end(), shuffler);
        for (int lane : lanes) resume(fibers[current_thread = first + lane]);
        if (!agree(fibers + first, WARP)) return false;
    } while (fibers[first].barrier_id < 0);
    return true;
}

bool run_block() {
    for (Fiber& fiber : fibers) fiber.exchanges = 0;
    do {
        for (int warp : shuffled(thread_count / WARP)) {
            if (!run_warp(warp * WARP)) return false;
        }
        if (!agree(fibers, thread_count)) return false;
    } while (fibers[0].barrier_id != RETURNED);
    return true;
}

template <class T> int give(T* out, T value) { return *out = value, SUCCESS; }

}  // namespace

bool drops_terms;
bool register_kernel(Kernel kernel) { return functions().push_back({kernel}), true; }
int thread_index() { return current_thread; }
int block_threads() { return thread_count; }
int block_index() { return current_block; }
char* shared_memory() { return shared; }
Counts counts;
bool is_removed(const char* function) { return removed && !std::strncmp(function, removed, std::strlen(removed)); }
ShuffleBuffer& next_shuffle_buffer() { return shuffle_buffers[current_thread / WARP][fibers[current_thread].exchanges++ % 2]; }

SWITCHES void wait_at_barrier(int barrier_id) {
    fibers[current_thread].barrier_id = barrier_id;
    if (!__builtin_setjmp(fibers[current_thread].resume)) jump_to(scheduler);
}

extern "C" {

int cuInit(unsigned) { return setting("HOST_CUDA_INIT_ERROR", SUCCESS); }
int cuDriverGetVersion(int* version) { return give<int>(version, setting("HOST_CUDA_VERSION", 12090)); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int) { return give(device, 0); }
int cuDeviceGetName(char* name, int length, int) { return std::strncpy(name, "mock driver", length), SUCCESS; }
int cuGetErrorName(int, const char** name) { return give(name, "HOST_ERROR"); }
int cuGetErrorString(int, const char** text) { return give(text, "the mock driver refused"); }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int PROCESSORS = 16, COMPUTE_MAJOR = 75, SHARED_OPT_IN = 97, MEMORY_POOLS = 115;
    return give(value, attribute == PROCESSORS || attribute == MEMORY_POOLS ? 1 : attribute == COMPUTE_MAJOR ? 8 : attribute == SHARED_OPT_IN ? SHARED_LIMIT : 0);
}

int cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, fibers); }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxGetCurrent(void** context) { return give<void*>(context, fibers); }
int cuCtxSetCurrent(void*) { return SUCCESS; }
int cuStreamCreate(void** stream, unsigned) { return counts.streams++, give<void*>(stream, fibers); }
int cuStreamDestroy_v2(void*) { return SUCCESS; }
int cuStreamSynchronize(void*) { return SUCCESS; }
int cuModuleLoadData(void** module, const void*) { return give<void*>(module, fibers); }
int cuModuleUnload(void*) { return SUCCESS; }
int cuFuncSetAttribute(Function* function, int, int bytes) { return bytes > SHARED_LIMIT ? INVALID_VALUE : give(&function->shared_allowed, bytes); }

int cuModuleGetFunction(Function** found, void*, const char* name) {
    for (Function& function : functions()) {
        if (!std::strcmp(name, function.kernel.name)) return give(found, &function);
    }
    return NOT_FOUND;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, total_bytes); }
int cuDeviceGetMemPool(void** pool, int) { return give<void*>(pool, fibers); }
int cuMemPoolSetAttribute(void*, int, void*) { return SUCCESS; }

int cuMemPoolGetAttribute(void*, int attribute, size_t* bytes) {
    constexpr int RESERVED_MEM_CURRENT = 5, USED_MEM_CURRENT = 7;
    const std::lock_guard<std::mutex> lock(one_call);
    return attribute == RESERVED_MEM_CURRENT ? give(bytes, reserved_bytes) : attribute == USED_MEM_CURRENT ? give(bytes, used_bytes) : INVALID_VALUE;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    const std::lock_guard<std::mutex> lock(one_call);
    return give(free, (*total = total_bytes) - reserved_bytes);
}

int cuMemAllocAsync(char** memory, size_t bytes, void*) {
    const std::lock_guard<std::mutex> lock(one_call);
    if (bytes == 0 || used_bytes + bytes > total_bytes) return bytes ? OUT_OF_MEMORY : INVALID_VALUE;
    *memory = allocate(bytes);
    used_bytes += allocations[*memory] = bytes;
    reserved_bytes = std::max(reserved_bytes, used_bytes);
    return SUCCESS;
}

int cuMemFreeAsync(char* memory, void*) {
    const std::lock_guard<std::mutex> lock(one_call);
    used_bytes -= allocations.extract(memory).mapped();
    return std::free(memory), SUCCESS;
}

int cuMemHostAlloc(char** memory, size_t bytes, unsigned) { return give(memory, allocate(bytes)); }
int cuMemFreeHost(char* memory) { return std::free(memory), SUCCESS; }
int cuMemsetD8Async(char* to, unsigned char value, size_t bytes, void*) { return std::memset(to, value, bytes), SUCCESS; }
int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, void*) { return counts.uploaded_bytes += bytes, std::memcpy(to, from, bytes), SUCCESS; }
int cuMemcpyDtoHAsync_v2(void* to, const char* from, size_t bytes, void*) { return counts.downloaded_bytes += bytes, std::memcpy(to, from, bytes), SUCCESS; }

int cuLaunchKernel(const Function* function, unsigned blocks, unsigned, unsigned, int threads, unsigned, unsigned, int shared_bytes, void*,
                   void** arguments, void**) {
    const std::lock_guard<std::mutex> lock(one_call);
    if (blocks == 0 || threads % WARP || threads > function->kernel.max_threads || shared_bytes > function->shared_allowed) return INVALID_VALUE;
    kernel = function->kernel, params = arguments[0], thread_count = threads;
    drops_terms = faulty_kernel && !std::strcmp(faulty_kernel, kernel.name);
    shared_bytes -= std::min<int>(shared_bytes, setting("HOST_CUDA_WITHHOLD", 0));
    counts.launches++;
    bool agreed = true;
    for (int block : shuffled(blocks)) {
        current_block = block, shared = allocate(shared_bytes);
        agreed = agreed && run_block();
        std::free(shared);
    }
    if (agreed) return SUCCESS;
    for (Fiber& fiber : fibers) fiber.barrier_id = 0;
    return LAUNCH_FAILED;
}
}
