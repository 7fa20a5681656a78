/* The stand-in's NVML, and the other processes on its GPU. libraries.cpp includes it.
 *
 * GPU_PROCESSES names a file, which is read at every call, so a test may change it during a run. Each line is a process:
 * its PID, its percentage of the GPU's time, the bytes that it holds, and one of these kinds.
 *   compute, graphics   It is in that list.
 *   starting            It is in the compute list from when this process makes its context.
 *   ended               It is in no list, and left a sample before this process began.
 *   hidden              It is in no list, as in another container. Its samples are dated as if this process had run for a minute.
 *   mps                 It is an MPS server, and this process is its client.
 * With GPU_PID_OFFSET, NVML knows this process by another PID, as in a container. With GPU_TOTAL_ONLY, it has no
 * utilisation for each process. */

enum { NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE = 7 };

struct Process { unsigned pid, percent; size_t bytes; std::string kind; };
struct ProcessInfo { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; };
struct UtilizationSample { unsigned pid; unsigned long long timestamp; unsigned sm, memory, encoder, decoder; };

static std::vector<Process> other_processes() {
    std::ifstream file(getenv("GPU_PROCESSES") ? getenv("GPU_PROCESSES") : "");
    std::vector<Process> processes;
    for (Process process; file >> process.pid >> process.percent >> process.bytes >> process.kind;) processes.push_back(process);
    return processes;
}

static unsigned long long microseconds() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1); }
static const unsigned long long loaded_at = microseconds();

static unsigned pid_in_nvml() { return getpid() + (getenv("GPU_PID_OFFSET") ? atoi(getenv("GPU_PID_OFFSET")) : 0); }

static std::vector<ProcessInfo> processes_of_kind(const std::string &kind) {
    std::vector<ProcessInfo> listed;
    for (const Process &process : other_processes())
        if (process.kind == kind) listed.push_back({process.pid, process.bytes});
    return listed;
}

template <class Item> static int hand_out(const std::vector<Item> &items, unsigned *count, Item *into) {
    bool fits = into && *count >= items.size();
    *count = items.size();
    if (!fits) return items.empty() ? 0 : NVML_INSUFFICIENT_SIZE;
    std::copy(items.begin(), items.end(), into);
    return 0;
}

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
    REQUIRE(!strncmp(id, "0000:", 5), NVML_NOT_FOUND);
    return *device = &the_context, 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *count, ProcessInfo *into) {
    std::vector<ProcessInfo> listed = processes_of_kind("compute");
    for (ProcessInfo server : processes_of_kind("mps")) listed.push_back(server);
    if (has_context) {
        for (ProcessInfo starting : processes_of_kind("starting")) listed.push_back(starting);
        listed.push_back({pid_in_nvml()});
    }
    return hand_out(listed, count, into);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *, unsigned *count, ProcessInfo *into) {
    return hand_out(processes_of_kind("graphics"), count, into);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *, unsigned *count, ProcessInfo *into) {
    return hand_out(std::vector<ProcessInfo>(has_context && !processes_of_kind("mps").empty(), {pid_in_nvml()}), count, into);
}

int nvmlDeviceGetProcessUtilization(void *, UtilizationSample *into, unsigned *count, unsigned long long since) {
    REQUIRE(!getenv("GPU_TOTAL_ONLY"), NVML_NOT_SUPPORTED);
    std::vector<UtilizationSample> samples;
    if (has_context && processes_of_kind("mps").empty()) samples.push_back({pid_in_nvml(), microseconds(), 90});
    for (const Process &process : other_processes()) {
        unsigned long long timestamp = process.kind == "ended" ? loaded_at : microseconds() + (process.kind == "hidden" ? 60000000 : 0);
        if (process.percent && timestamp > since) samples.push_back({process.pid, timestamp, process.percent});
    }
    return samples.empty() ? NVML_NOT_FOUND : hand_out(samples, count, into);
}

int nvmlDeviceGetUtilizationRates(void *, unsigned rates[2]) {
    rates[0] = rates[1] = 0;
    for (const Process &process : other_processes()) rates[0] += process.percent;
    return 0;
}
}
