// The driver's functions, and the `standin_` ones through which tests steer and watch it. All work is done at once.
#include <cstdio>
#include <deque>
#include <mutex>
#include <utility>

#include "machine.h"

namespace {

constexpr int DEVICES = 2;
constexpr int CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MEMORY_POOLS_SUPPORTED = 115;
constexpr int JIT_ERROR_LOG_BUFFER = 5, JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6;

struct Context { int device; };
struct Stream { Context* context; };
struct Function { Context* context; Kernel kernel; };
using Module = std::vector<Function>;

std::mutex mutex;
bool is_initialised;
Context contexts[DEVICES] = {{0}, {1}};
thread_local Context* current;
std::deque<Stream> streams;
std::deque<Module> modules;
std::string calls, faults;  // a line for each

template <class Body> Status guarded(Body body) {
    std::lock_guard lock(mutex);
    try {
        body();
        return SUCCESS;
    } catch (const Fault& fault) {
        fprintf(stderr, "stand-in driver: %s\n", fault.what.c_str());
        faults += fault.what + "\n";
        return fault.status;
    }
}

Context* context_of(int device) {
    require(is_initialised, NOT_INITIALIZED, "no call of cuInit");
    require(device >= 0 && device < DEVICES, INVALID_DEVICE, "no such device");
    return &contexts[device];
}

// Runs `body` for a call that needs a context, and notes the call as "name device stream".
template <class Body> Status in_context(const char* name, Stream* stream, Body body) {
    return guarded([&] {
        require(current, INVALID_CONTEXT, "no current context");
        // 0, 1 and 2 are the current context's default streams.
        bool is_ours = u64(stream) <= 2;
        for (Stream& known : streams) is_ours |= &known == stream && known.context == current;
        require(is_ours, INVALID_HANDLE, "stream of another context");
        calls += std::string("\n") + name + " " + std::to_string(current->device) + " " + std::to_string(u64(stream));
        body();
    });
}

Status noted(const char* name, Stream* stream = nullptr) { return in_context(name, stream, [] {}); }

const char* drain(std::string& lines) {
    static std::string drained;
    guarded([&] { drained = std::exchange(lines, ""); });
    return drained.c_str();
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

int standin_version = 12000, standin_capability = 75, standin_fails_compiling = 0, standin_fails_launches = 0, standin_is_reversed = 0;

const char* standin_take_calls() { return drain(calls); }
const char* standin_take_faults() { return drain(faults); }
// The caller's own use of the device, which needs no context and is not noted.
Status standin_stream(Stream** stream, int device) { return guarded([&] { *stream = &streams.emplace_back(&contexts[device]); }); }
Status standin_allocate(u64* address, int device, u64 size) { return guarded([&] { *address = allocate(device, size); }); }
Status standin_free(u64 address) { return guarded([&] { release(address); }); }
Status standin_write(u64 to, const void* from, u64 size) { return guarded([&] { memcpy(host_writes(to, size, ANY_DEVICE), from, size); }); }
Status standin_read(void* to, u64 from, u64 size) { return guarded([&] { memcpy(to, host_reads(from, size, ANY_DEVICE), size); }); }

Status cuGetErrorName(int status, const char** name) {
#define NAME(text, value) status == value ? "CUDA_ERROR_" #text:
    *name = STATUSES(NAME) status == SUCCESS ? "CUDA_SUCCESS" : nullptr;
    return *name ? SUCCESS : INVALID_VALUE;
}
Status cuGetErrorString(int status, const char** text) { return cuGetErrorName(status, text); }

Status cuInit(u32) { return guarded([] { is_initialised = true; }); }
Status cuDriverGetVersion(int* version) { return *version = standin_version, SUCCESS; }
Status cuDeviceGet(int* device, int ordinal) { return guarded([&] { *device = context_of(ordinal)->device; }); }
Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    return guarded([&] {
        context_of(device);
        if (attribute == CAPABILITY_MAJOR) *value = standin_capability / 10;
        else if (attribute == CAPABILITY_MINOR) *value = standin_capability % 10;
        else require(attribute == MEMORY_POOLS_SUPPORTED, INVALID_VALUE, "unknown attribute"), *value = 0;
    });
}

Status cuDevicePrimaryCtxRetain(Context** context, int device) { return guarded([&] { *context = context_of(device); }); }
Status cuDevicePrimaryCtxRelease_v2(int device) { return guarded([&] { context_of(device); }); }
Status cuCtxGetCurrent(Context** context) { return *context = current, SUCCESS; }
Status cuCtxSetCurrent(Context* context) { return current = context, SUCCESS; }
Status cuCtxSynchronize() { return noted(__func__); }

Status cuStreamCreate(Stream** stream, u32) { return in_context(__func__, nullptr, [&] { *stream = &streams.emplace_back(current); }); }
Status cuStreamDestroy_v2(Stream* stream) { return in_context(__func__, stream, [&] { if (u64(stream) > 2) stream->context = nullptr; }); }
Status cuStreamSynchronize(Stream* stream) { return noted(__func__, stream); }
Status cuStreamWaitEvent(Stream* stream, void*, u32) { return noted(__func__, stream); }
Status cuEventCreate(void** event, u32) { return *event = current, noted(__func__); }
Status cuEventRecord(void*, Stream* stream) { return noted(__func__, stream); }
Status cuEventSynchronize(void*) { return noted(__func__); }
Status cuEventDestroy_v2(void*) { return SUCCESS; }

Status cuMemAlloc_v2(u64* address, u64 size) { return in_context(__func__, nullptr, [&] { *address = allocate(current->device, size); }); }
Status cuMemFree_v2(u64 address) { return guarded([&] { release(address); }); }
Status cuMemsetD8Async(u64 to, u8 value, u64 size, Stream* stream) {
    return in_context(__func__, stream, [&] {
        memset(host_writes(to, size, current->device), value, size);
        calls += " - 0 0 0 " + std::to_string((size + 31) / 32);
    });
}
Status cuMemcpyHtoDAsync_v2(u64 to, const void* from, u64 size, Stream* stream) {
    return in_context(__func__, stream, [&] { memcpy(host_writes(to, size, current->device), from, size); });
}
Status cuMemcpyDtoHAsync_v2(void* to, u64 from, u64 size, Stream* stream) {
    return in_context(__func__, stream, [&] { if (size) memcpy(to, host_reads(from, size, current->device), size); });
}
Status cuMemcpyDtoDAsync_v2(u64 to, u64 from, u64 size, Stream* stream) {
    return in_context(__func__, stream, [&] {
        if (!size) return;
        const char* source = host_reads(from, size, current->device);
        memmove(host_writes(to, size, current->device), source, size);
    });
}

Status cuModuleLoadData(Module** module, const char* ptx) {
    return in_context(__func__, nullptr, [&] {
        *module = &modules.emplace_back();
        for (Kernel& kernel : parse(ptx)) (*module)->push_back({current, std::move(kernel)});
    });
}

Status cuModuleLoadDataEx(Module** module, const char* ptx, u32 count, const int* options, void** values) {
    if (!standin_fails_compiling) return cuModuleLoadData(module, ptx);
    char* log = nullptr;
    u64 size = 0;
    for (u32 nth = 0; nth < count; nth++) {
        if (options[nth] == JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[nth]);
        if (options[nth] == JIT_ERROR_LOG_BUFFER_SIZE_BYTES) size = u64(values[nth]);
    }
    if (log) snprintf(log, size, "ptxas fatal: the stand-in was told to fail\n");
    return INVALID_PTX;
}

Status cuModuleGetFunction(Function** found, Module* module, const char* name) {
    return guarded([&] {
        for (Function& function : *module) if (function.kernel.name == name) return void(*found = &function);
        throw Fault{NOT_FOUND, std::string("no kernel named ") + name};
    });
}

Status cuLaunchKernel(Function* function, u32 blocks, u32 grid_y, u32 grid_z, u32 threads, u32 block_y, u32 block_z,
                      u32 dynamic_shared_bytes, Stream* stream, const char** parameters, void** extra) {
    if (standin_fails_launches) return LAUNCH_FAILED;
    return in_context(__func__, stream, [&] {
        const Kernel& kernel = function->kernel;
        require(function->context == current, INVALID_HANDLE, "module of another context");
        require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !dynamic_shared_bytes && parameters && !extra,
                INVALID_VALUE, "unknown form of launch");
        require(blocks >= 1 && blocks < 1u << 31, INVALID_VALUE, "grid size out of range");
        require(threads >= 1 && threads <= std::min(kernel.most_threads, 1024u), INVALID_VALUE, "block size out of range");
        Launch launch = {kernel, parameters[0], current->device, bool(standin_is_reversed)};
        execute(launch, blocks, threads);
        auto [loads, stores, atomics, sectors, distinct_bytes] = launch.traffic;
        calls += " " + kernel.name;
        for (u64 count : {loads, stores, atomics, sectors, distinct_bytes, launch.instructions, launch.longest_block}) calls += " " + std::to_string(count);
    });
}

#pragma GCC visibility pop
}
