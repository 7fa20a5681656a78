/* A stand-in for libcuda, libnvrtc, libcublas, libcusparse and NVML in one, so that the CUDA back end's host code can be tested
 * with no GPU.
 *
 * It enforces the documented rules of each call: initialisation, a current context, bounds, stream capture and sticky
 * faults. Its "cubin" is a shared library built on the emulator. Its times mean nothing.
 * It has only what CUDA 12.0 has, unless CUDA_13 is defined. EMULATOR is the path of emulator.h. */

#include <dlfcn.h>
#include <elf.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#ifdef CUDA_13
enum { MAJOR = 13 };
#else
enum { MAJOR = 12 };
#endif
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400,
       ILLEGAL_STATE = 401, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900 };
const size_t MEMORY_BYTES = 64 << 20;
/* As on an A100, a kernel that asks for it may have more dynamic shared memory than the default. */
enum { MAX_DYNAMIC_SHARED_ATTRIBUTE = 8, DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 163 << 10 };

using Work = std::vector<std::function<void()>>;
using Clock = std::chrono::steady_clock;
/* `shape` is the grid, the block and the bytes of dynamic shared memory. */
struct Kernel { bool (*launch)(const unsigned *shape, void **arguments); size_t parameters; unsigned allowed_shared_bytes; };

static bool initialised, has_context, is_faulted;
static Work queued, *capturing;
static std::map<uintptr_t, size_t> allocations, variables;
static int the_context, the_stream;
static sigjmp_buf on_fault;

#define REQUIRE(holds, error) if (!(holds)) return error
#define IN_CONTEXT REQUIRE(has_context, INVALID_CONTEXT); REQUIRE(!is_faulted, ILLEGAL_ADDRESS)
#define ON_STREAM IN_CONTEXT; REQUIRE(stream == &the_stream, INVALID_HANDLE)

#include "nvml.h"

static bool on_device(uintptr_t at, size_t bytes) {
    auto after = allocations.upper_bound(at);
    return after-- != allocations.begin() && at + bytes <= after->first + after->second;
}

/* Nothing runs until someone waits, so that a missing wait shows. */
static int enqueue(std::function<void()> work) { return (capturing ? *capturing : queued).push_back(work), 0; }

static void drain() {
    static char stack[1 << 16];
    stack_t alternate = {stack, 0, sizeof stack};
    struct sigaction handler = {};
    handler.sa_handler = [](int) { siglongjmp(on_fault, 1); }, handler.sa_flags = SA_ONSTACK;
    sigaltstack(&alternate, nullptr), sigaction(SIGSEGV, &handler, nullptr);
    if (sigsetjmp(on_fault, 1)) is_faulted = true;
    else for (auto &work : queued) work();
    signal(SIGSEGV, SIG_DFL);
    queued.clear();
}

static std::string read_file(const std::string &path) {
    std::ostringstream text;
    return text << std::ifstream(path).rdbuf(), text.str();
}

/* A matrix is in Sliced-ELL if it has a `slice` height, in BSR if it has a `block` side, and otherwise in CSR. */
struct Csr { int64_t rows, cols; const int *ptr, *idx; const void *values; int type; const void *active_buffer; int64_t slice, block; };
struct Dense { int64_t rows, cols; void *values; };

template <class Real> static void multiply(Csr a, Real alpha, Dense b, Real beta, Dense c) {
    std::vector<long double> sums(c.rows * c.cols);
    auto add = [&](int64_t row, int64_t col, int64_t cell) {
        for (int64_t j = 0; j < c.cols; j++) sums[row * c.cols + j] += (long double)((Real *)a.values)[cell] * ((Real *)b.values)[col * b.cols + j];
    };
    for (int64_t row = 0; row < a.rows; row++)
        if (a.slice) {
            for (int64_t cell = a.ptr[row / a.slice] + row % a.slice; cell < a.ptr[row / a.slice + 1]; cell += a.slice)
                if (a.idx[cell] != -1) add(row, a.idx[cell], cell);
        } else {
            int64_t side = a.block ? a.block : 1;
            for (int64_t block = a.ptr[row / side]; block < a.ptr[row / side + 1]; block++)
                for (int64_t across = 0; across < side; across++) add(row, a.idx[block] * side + across, (block * side + row % side) * side + across);
        }
    for (size_t n = 0; n < sums.size(); n++) ((Real *)c.values)[n] = alpha * sums[n] + beta * ((Real *)c.values)[n];
}

/* The real one takes the transpose flag, but is slower with it. So it is refused here, as an unfair comparison. */
static int product(int operation, const void *alpha, Csr *a, Dense *b, const void *beta, Dense *c, int type, void *buffer, bool preprocessed) {
    REQUIRE(type == a->type && b->cols == c->cols && on_device((uintptr_t)buffer, 64) && (!preprocessed || a->slice || a->block || a->active_buffer == buffer), 3);
    REQUIRE(!operation && b->rows == a->cols && c->rows == a->rows, 3);
    if (type == 1) return enqueue(std::bind(multiply<double>, *a, *(double *)alpha, *b, *(double *)beta, *c));
    return enqueue(std::bind(multiply<float>, *a, *(float *)alpha, *b, *(float *)beta, *c));
}

/* With CUSPARSE_FORMAT, only that format works, and so is the one that a comparison reports. */
static bool is_wanted(const Csr *matrix) {
    return !getenv("CUSPARSE_FORMAT") || !strcmp(getenv("CUSPARSE_FORMAT"), matrix->slice ? "SELL" : matrix->block ? "BSR" : "CSR");
}

extern "C" {

int cuInit(unsigned flags) { REQUIRE(!flags, INVALID_VALUE); return initialised = true, 0; }
int cuDriverGetVersion(int *version) { return *version = 1000 * (getenv("DRIVER_MAJOR") ? atoi(getenv("DRIVER_MAJOR")) : MAJOR), 0; }
int cuGetErrorString(int error, const char **text) {
    *text = error == ILLEGAL_ADDRESS ? "an illegal memory access" : nullptr;
    return *text ? 0 : INVALID_VALUE;
}
/* GPU_NAMES has a letter for each GPU, which ends its name. GPU_LOG is a file that gets the number of each one in use. */
static int gpus() { return getenv("GPU_NAMES") ? strlen(getenv("GPU_NAMES")) : 1; }
int cuDeviceGetCount(int *count) { REQUIRE(initialised, NOT_INITIALIZED); return *count = gpus(), 0; }
int cuDeviceGet(int *device, int ordinal) { REQUIRE(initialised && ordinal < gpus(), INVALID_DEVICE); return *device = 7 + ordinal, 0; }
int cuDeviceGetName(char *name, int length, int device) {
    REQUIRE(device >= 7, INVALID_DEVICE);
    return snprintf(name, length, "Emulated GPU%.1s", getenv("GPU_NAMES") ? getenv("GPU_NAMES") + device - 7 : ""), 0;
}
int cuDeviceGetPCIBusId(char *id, int length, int device) { return snprintf(id, length, "0000:%02X:00.0", device), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { return *bytes = MEMORY_BYTES, 0; }

/* GPU_MAJOR is the major number of the compute capability. */
int cuDeviceGetAttribute(int *value, int attribute, int) {
    int major = getenv("GPU_MAJOR") ? atoi(getenv("GPU_MAJOR")) : 8;
    const std::map<int, int> known = {{1, 1024}, {6, 65535}, {8, 49152}, {10, 32}, {13, 1000000}, {16, 4}, {38, 8192},
                                      {39, 2048}, {75, major}, {76, 0}, {81, 65536}, {82, 65536}, {97, MAX_SHARED_BYTES}, {106, 32}};
    REQUIRE(known.count(attribute), INVALID_VALUE);
    return *value = known.at(attribute), 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    REQUIRE(device >= 7, INVALID_DEVICE);
    if (FILE *log = getenv("GPU_LOG") ? fopen(getenv("GPU_LOG"), "a") : nullptr) fprintf(log, "%d", device - 7), fclose(log);
    return *context = &the_context, 0;
}
int cuCtxSetCurrent(void *context) { return has_context = context == &the_context, 0; }
int cuStreamCreate(void **stream, unsigned) { IN_CONTEXT; return *stream = &the_stream, 0; }
int cuStreamSynchronize(void *stream) { ON_STREAM; REQUIRE(!capturing, CAPTURE_UNSUPPORTED); return drain(), is_faulted ? ILLEGAL_ADDRESS : 0; }

int cuMemAlloc_v2(uintptr_t *at, size_t bytes) {
    IN_CONTEXT; REQUIRE(bytes, INVALID_VALUE); REQUIRE(!capturing, CAPTURE_UNSUPPORTED);
    size_t used = bytes;
    for (auto &allocation : allocations) used += allocation.second;
    for (const Process &process : other_processes()) used += process.bytes;
    REQUIRE(used <= MEMORY_BYTES && !posix_memalign((void **)at, 256, bytes), OUT_OF_MEMORY);
    return allocations[*at] = bytes, 0;
}

int cuMemFree_v2(uintptr_t at) { IN_CONTEXT; if (!queued.empty() || !allocations.erase(at)) abort(); return free((void *)at), 0; }
int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t bytes, void *stream) {
    ON_STREAM; REQUIRE(on_device(to, bytes) || bytes <= variables[to], INVALID_VALUE);
    return enqueue([=] { memcpy((void *)to, from, bytes); });
}
int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, void *stream) {
    ON_STREAM; REQUIRE(on_device(to, bytes) && on_device(from, bytes), INVALID_VALUE);
    return enqueue([=] { memcpy((void *)to, (void *)from, bytes); });
}
int cuMemcpyDtoHAsync_v2(void *to, uintptr_t from, size_t bytes, void *stream) {
    ON_STREAM; REQUIRE(on_device(from, bytes), INVALID_VALUE);
    return enqueue([=] { memcpy(to, (void *)from, bytes); });
}
int cuMemsetD8Async(uintptr_t to, unsigned char value, size_t bytes, void *stream) {
    ON_STREAM; REQUIRE(on_device(to, bytes), INVALID_VALUE);
    return enqueue([=] { memset((void *)to, value, bytes); });
}

int cuEventCreate(Clock::time_point **event, unsigned flags) { IN_CONTEXT; REQUIRE(!flags, INVALID_VALUE); return *event = new Clock::time_point, 0; }
int cuEventRecord(Clock::time_point *event, void *stream) { ON_STREAM; return enqueue([=] { *event = Clock::now(); }); }
#ifdef CUDA_13
#define cuEventElapsedTime cuEventElapsedTime_v2
#endif
int cuEventElapsedTime(float *milliseconds, Clock::time_point *start, Clock::time_point *end) {
    IN_CONTEXT; REQUIRE(queued.empty(), 600);
    return *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count(), 0;
}

int cuStreamBeginCapture_v2(void *stream, int) { ON_STREAM; REQUIRE(!capturing, ILLEGAL_STATE); return capturing = new Work, 0; }
int cuStreamEndCapture(void *stream, Work **graph) { ON_STREAM; REQUIRE(capturing, ILLEGAL_STATE); return *graph = capturing, capturing = nullptr, 0; }
int cuGraphInstantiateWithFlags(Work **executable, Work *graph, unsigned long long) { IN_CONTEXT; return *executable = new Work(*graph), 0; }
int cuGraphLaunch(Work *executable, void *stream) { ON_STREAM; return queued.insert(queued.end(), executable->begin(), executable->end()), 0; }
int cuGraphDestroy(Work *graph) { return delete graph, 0; }
int cuGraphExecDestroy(Work *executable) { return delete executable, 0; }

/* The image is its length, and then a shared library. Each gets a name of its own, or the loader would reuse another. */
int cuModuleLoadData(void **module, const char *image) {
    IN_CONTEXT;
    int file = memfd_create("module", 0);
    REQUIRE(write(file, image + 8, *(const uint64_t *)image) > 0, INVALID_VALUE);
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return *module ? 0 : 200;
}
int cuModuleUnload(void *module) { IN_CONTEXT; if (!queued.empty()) abort(); return dlclose(module); }
int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    IN_CONTEXT;
    return (*kernel = dlsym(module, (std::string(name) + "_kernel").c_str())) ? 0 : NOT_FOUND;
}

int cuModuleGetGlobal_v2(uintptr_t *at, size_t *bytes, void *module, const char *name) {
    IN_CONTEXT;
    Dl_info found;
    Elf64_Sym *symbol;
    REQUIRE((*at = (uintptr_t)dlsym(module, name)) && dladdr1((void *)*at, &found, (void **)&symbol, RTLD_DL_SYMENT), NOT_FOUND);
    return *bytes = variables[*at] = symbol->st_size, 0;
}

int cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
    IN_CONTEXT; REQUIRE(attribute == MAX_DYNAMIC_SHARED_ATTRIBUTE && value >= 0 && value <= MAX_SHARED_BYTES, INVALID_VALUE);
    return kernel->allowed_shared_bytes = value, 0;
}

int cuLaunchKernel(Kernel *kernel, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth, unsigned shared,
                   void *stream, uint64_t **arguments, void **extra) {
    ON_STREAM; REQUIRE(x && y && z && y <= 65535 && z <= 65535 && !extra, INVALID_VALUE);
    REQUIRE(width && height && depth && depth <= 64 && 1ull * width * height * depth <= 1024, INVALID_VALUE);
    REQUIRE(shared <= kernel->allowed_shared_bytes, INVALID_VALUE);
    std::vector<uint64_t> values;
    for (size_t n = 0; n < kernel->parameters; n++) values.push_back(*arguments[n]);
    return enqueue([=]() mutable {
        std::vector<void *> addresses;
        for (auto &value : values) addresses.push_back(&value);
        const unsigned shape[] = {x, y, z, width, height, depth, shared};
        if (!kernel->launch(shape, addresses.data())) raise(SIGSEGV);
    });
}

struct Program { std::string source, log, cubin, entry, ptx; };
const char *nvrtcGetErrorString(int) { return "NVRTC_ERROR"; }
int nvrtcVersion(int *major, int *minor) { return *major = MAJOR, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int *list) { return list[0] = 80, list[1] = 90, 0; }
int nvrtcCreateProgram(Program **program, const char *source, const char *, int, void *, void *) { return *program = new Program{source, "", "", "", ""}, 0; }
int nvrtcAddNameExpression(Program *program, const char *entry) { REQUIRE(program->cubin.empty(), 8); return program->entry = entry, 0; }
int nvrtcGetLoweredName(Program *program, const char *entry, const char **name) {
    REQUIRE(!program->cubin.empty() && program->entry == entry, 10);
    return *name = "lowered", 0;
}
int nvrtcDestroyProgram(Program **program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program *program, size_t *bytes) { return *bytes = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program *program, char *log) { return strcpy(log, program->log.c_str()), 0; }
int nvrtcGetCUBINSize(Program *program, size_t *bytes) { return *bytes = program->cubin.size(), 0; }
int nvrtcGetCUBIN(Program *program, char *cubin) { return program->cubin.copy(cubin, program->cubin.size()), 0; }
int nvrtcGetPTXSize(Program *program, size_t *bytes) { return *bytes = program->ptx.size() + 1, 0; }
int nvrtcGetPTX(Program *program, char *ptx) { return strcpy(ptx, program->ptx.c_str()), 0; }
int nvrtcCompileProgram(Program *program, int count, const char *const *options);

/* With REAL_NVRTC, the PTX and the log come from that library, so that a kernel can be analysed as well as emulated. */
static void add_real_ptx(Program *program, int count, const char *const *options) {
    void *library = getenv("REAL_NVRTC") ? dlopen(getenv("REAL_NVRTC"), RTLD_NOW | RTLD_DEEPBIND) : nullptr;
    if (!library) return;
#define REAL(name) ((decltype(&name))dlsym(library, #name))
    Program *real;
    size_t bytes;
    REAL(nvrtcCreateProgram)(&real, program->source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    if (REAL(nvrtcCompileProgram)(real, count, options)) return;
    REAL(nvrtcGetPTXSize)(real, &bytes), program->ptx.resize(bytes), REAL(nvrtcGetPTX)(real, program->ptx.data());
    REAL(nvrtcGetProgramLogSize)(real, &bytes), program->log.resize(bytes), REAL(nvrtcGetProgramLog)(real, program->log.data());
}

int nvrtcCompileProgram(Program *program, int count, const char *const *options) {
    REQUIRE(count >= 2 && !strcmp(options[1], "--ptxas-options=-v") && !strcmp(options[0], "--gpu-architecture=sm_80"), 5);
    std::string text = "#include \"" EMULATOR "\"\n" + program->source + "\ntemplate <class... P> constexpr size_t arity(void (*)(P...)) { return sizeof...(P); }\n";
    auto expose = [&](std::string symbol, std::string name) {
        text += "extern \"C\" { struct { bool (*launch)(const unsigned *, void **); size_t parameters; unsigned allowed; } " + symbol +
                "_kernel = {[](const unsigned *n, void **arguments) { return emulator::launch(" + name +
                ", dim3(n[0], n[1], n[2]), dim3(n[3], n[4], n[5]), arguments, n[6]); }, arity(" + name + "), " +
                std::to_string(DEFAULT_SHARED_BYTES) + "}; }\n";
    };
    if (!program->entry.empty()) expose("lowered", program->entry);
    for (size_t at = 0; program->entry.empty() && (at = program->source.find("__global__ void ", at)) != std::string::npos;) {
        at += 16;
        if (!program->source.compare(at, 17, "__launch_bounds__")) at = program->source.find(' ', at) + 1;
        std::string name = program->source.substr(at, program->source.find('(', at) - at);
        expose(name, name);
    }
    char folder[] = "/tmp/nvrtc-XXXXXX";
    std::string in = std::string(mkdtemp(folder)) + "/";
    std::ofstream(in + "kernel.cpp") << text;
    std::string dynamic_shared = R"(sed -Ei 's/extern __shared__ ([^;]*) (\w+)\[\];/\1 *\2 = emulator::DynamicShared();/' kernel.cpp)";
    int failed = system(("cd " + in + " && " + dynamic_shared + " && c++ -std=c++17 -w -shared -fPIC kernel.cpp -o kernel.so 2>log").c_str());
    std::string library = read_file(in + "kernel.so");
    uint64_t length = library.size();
    program->log = read_file(in + "log"), program->cubin = std::string((char *)&length, 8) + library;
    if (!failed) add_real_ptx(program, count, options);
    return system(("rm -r " + in).c_str()) || failed ? 6 : 0;
}

const char *cusparseGetErrorString(int) { return "invalid value"; }
int cusparseGetProperty(int property, int *value) { return *value = property == 0 ? 12 : MAJOR == 13 ? 6 : 0, 0; }
int cusparseCreate(void ***handle) { IN_CONTEXT; return *handle = new void *(), 0; }
int cusparseSetStream(void **handle, void *stream) { return *handle = stream, 0; }
int cusparseDestroy(void **handle) { return delete handle, 0; }
int cusparseDestroySpMat(Csr *matrix) { return delete matrix, 0; }
int cusparseDestroyDnVec(Dense *dense) { return delete dense, 0; }
int cusparseDestroyDnMat(Dense *dense) { return delete dense, 0; }

int cusparseCreateCsr(Csr **matrix, int64_t rows, int64_t cols, int64_t entries, int *ptr, int *idx, void *values, int ptr_type, int idx_type, int base, int type) {
    REQUIRE(ptr_type == 2 && idx_type == 2 && !base && on_device((uintptr_t)ptr, 4 * rows + 4) && ptr[rows] == entries, 3);
    return *matrix = new Csr{rows, cols, ptr, idx, values, type, nullptr}, 0;
}
#ifdef CUDA_13
int cusparseCreateSlicedEll(Csr **matrix, int64_t rows, int64_t cols, int64_t entries, int64_t cells, int64_t slice, int *ptr, int *idx, void *values, int ptr_type, int idx_type, int base, int type) {
    REQUIRE(ptr_type == 2 && idx_type == 2 && !base && entries <= cells && ptr[(rows + slice - 1) / slice] == cells && on_device((uintptr_t)idx, 4 * cells), 3);
    return *matrix = new Csr{rows, cols, ptr, idx, values, type, nullptr, slice, 0}, 0;
}
int cusparseCreateBsr(Csr **matrix, int64_t rows, int64_t cols, int64_t blocks, int64_t height, int64_t width, int *ptr, int *idx, void *values, int ptr_type, int idx_type, int base, int type, int order) {
    REQUIRE(ptr_type == 2 && idx_type == 2 && !base && order == 2 && height == width && ptr[rows] == blocks, 3);
    return *matrix = new Csr{rows * height, cols * width, ptr, idx, values, type, nullptr, 0, height}, 0;
}
#endif
int cusparseCreateDnMat(Dense **dense, int64_t rows, int64_t cols, int64_t leading, void *values, int type, int order) {
    REQUIRE(order == 2 && leading == cols && on_device((uintptr_t)values, rows * cols * (type ? 8 : 4)), 3);
    return *dense = new Dense{rows, cols, values}, 0;
}
int cusparseCreateDnVec(Dense **dense, int64_t length, void *values, int type) { return cusparseCreateDnMat(dense, length, 1, 1, values, type, 2); }

#define SPMV(name, last) int name(void **handle, int operation, const void *alpha, Csr *a, Dense *b, const void *beta, Dense *c, int type, int algorithm, last)
#define SPMM(name, last) int name(void **handle, int operation, int, const void *alpha, Csr *a, Dense *b, const void *beta, Dense *c, int type, int algorithm, last)
SPMV(cusparseSpMV_bufferSize, size_t *bytes) { REQUIRE(is_wanted(a) && (a->slice ? algorithm == 5 : a->block ? algorithm == 6 : algorithm == 2 || algorithm == 3), 3); return *bytes = 64, 0; }
SPMM(cusparseSpMM_bufferSize, size_t *bytes) { REQUIRE(is_wanted(a) && (a->block ? algorithm == 14 : algorithm == 4 || algorithm == 6 || algorithm == 12), 3); return *bytes = 64, 0; }
#ifdef CUDA_13
SPMV(cusparseSpMV_preprocess, void *buffer) { return a->active_buffer = buffer, 0; }
#endif
SPMM(cusparseSpMM_preprocess, void *buffer) { return a->active_buffer = buffer, 0; }
SPMV(cusparseSpMV, void *buffer) { REQUIRE(*handle == &the_stream, 3); return product(operation, alpha, a, b, beta, c, type, buffer, MAJOR == 13); }
SPMM(cusparseSpMM, void *buffer) { REQUIRE(*handle == &the_stream, 3); return product(operation, alpha, a, b, beta, c, type, buffer, true); }

/* Column-major, as documented. A math mode that allows TF32 is refused. */
struct Blas { void *stream, *workspace; int pointer_mode; };
const char *cublasGetStatusString(int) { return "invalid value"; }
int cublasGetProperty(int property, int *value) { return *value = property == 0 ? MAJOR : 0, 0; }
int cublasCreate_v2(Blas **handle) { IN_CONTEXT; return *handle = new Blas(), 0; }
int cublasDestroy_v2(Blas *handle) { return delete handle, 0; }
int cublasSetStream_v2(Blas *handle, void *stream) { return handle->stream = stream, handle->workspace = nullptr, 0; }
int cublasSetWorkspace_v2(Blas *handle, void *at, size_t bytes) { REQUIRE(on_device((uintptr_t)at, bytes), 7); return handle->workspace = at, 0; }
int cublasSetMathMode(Blas *, int mode) { return mode == 0 || mode == 2 ? 0 : 7; }
int cublasSetPointerMode_v2(Blas *handle, int mode) { return handle->pointer_mode = mode, 0; }

int cublasSgemm_v2(Blas *handle, int a_op, int b_op, int m, int n, int k, const float *alpha, const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
    REQUIRE(handle->stream == &the_stream && handle->workspace && !handle->pointer_mode && *beta == 0, 7);
    REQUIRE(lda >= (a_op ? k : m) && ldb >= (b_op ? n : k) && ldc >= m && on_device((uintptr_t)c, 4 * ldc * n), 7);
    return enqueue([=, scale = *alpha] {
        for (int at = 0; at < m * n; at++) {
            double sum = 0;
            for (int i = at % m, j = at / m, l = 0; l < k; l++) sum += a[a_op ? i * lda + l : l * lda + i] * b[b_op ? l * ldb + j : j * ldb + l];
            c[at / m * ldc + at % m] = scale * sum;
        }
    });
}
int cublasSgemv_v2(Blas *handle, int op, int m, int n, const float *alpha, const float *a, int lda, const float *x, int incx, const float *beta, float *y, int incy) {
    REQUIRE(incx == 1 && incy == 1, 7);
    return cublasSgemm_v2(handle, op, 0, op ? n : m, 1, op ? m : n, alpha, a, lda, x, op ? m : n, beta, y, op ? n : m);
}
int cublasSdot_v2(Blas *handle, int n, const float *x, int incx, const float *y, int incy, float *result) {
    Blas on_host = {handle->stream, handle->workspace, !handle->pointer_mode};
    const float one = 1, zero = 0;
    return cublasSgemv_v2(&on_host, 1, n, 1, &one, x, n, y, incx, &zero, result, incy);
}
}
