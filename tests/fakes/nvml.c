/* A simulated libnvidia-ml.so.1, with a known true power and the quirks of real drivers.
 *
 * FAKE_NVML_LOAD names a file of "time watts" lines (CLOCK_MONOTONIC): the true power from then
 * on. GPU i draws (i + 1) times that, and is on PCI bus i + 1. `option` reads other variables.
 * The same name with ".clients" added names a file of "C|G|M board pid percent" lines: the compute,
 * graphics and MPS processes. Without it, each board has PROCESSES, the first being the caller.
 * With ".settings" added, it names the log of "L|C board value" lines: each power limit (mW) and
 * clock (0 is free) that was set. Without SETTABLE, an attempt to set one aborts the process.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, LOST = 15, UNKNOWN = 999 };
enum { MIG_HANDLE = 100, MOST_CLIENTS = 64, LOWEST_MHZ = 210, HIGHEST_MHZ = 1980, STEP_MHZ = 15 };
typedef struct {
  unsigned id, scope;
  long long timestamp, latency;
  int type, status;
  union { unsigned ui; unsigned long long ull; } value;
} Field;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu, compute; } Process;
typedef struct { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; } Use;

static double option(const char *name, double otherwise) {
  char key[64];
  snprintf(key, sizeof key, "FAKE_NVML_%s", name);
  return getenv(key) ? atof(getenv(key)) : otherwise;
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

/* True joules from time 0 until t; negative once the GPU is lost (a load below zero). */
static double joules(long gpu, double t) {
  double total = 0, since = 0, watts = option("WATTS", 60), at, next;
  FILE *file = getenv("FAKE_NVML_LOAD") ? fopen(getenv("FAKE_NVML_LOAD"), "r") : NULL;
  while (file && fscanf(file, "%lf %lf", &at, &next) == 2 && at < t)
    total += watts * (at - since), since = at, watts = next;
  if (file) fclose(file);
  return watts < 0 ? -1 : gpu * (total + watts * (t - since));
}

/* The mean over `span` seconds, as of the sensor's last update, with a trace of noise. */
static unsigned milliwatts(long gpu, double span) {
  static unsigned calls;
  double slow = option("CLOCK", 1); /* a real sensor's clock does not keep step with ours */
  span *= slow;
  double period = slow * option("UPDATE_S", 0.1), tick = floor(now() / period), t = tick * period;
  int every = option("SPURIOUS_EVERY", 0);
  if (option("FROZEN_W", -1) >= 0) return 1000 * option("FROZEN_W", 0);
  if (every && ++calls % every == 0) return 11000000;
  return 1000 * (joules(gpu, t) - joules(gpu, t - span)) / span + 20 * (fmod(tick, 3) - 1);
}

int nvmlInitWithFlags(unsigned flags) { return option("INIT_ERROR", OK); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Simulated error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return strcpy(text, "0.simulated"), OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = option("GPUS", 1), OK; }
int nvmlDeviceGetArchitecture(long gpu, unsigned *value) { return *value = option("ARCH", 9), OK; }
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *value) { return *value = 50, OK; }
int nvmlDeviceGetPowerSource(long gpu, unsigned *value) { return *value = option("BATTERY", 0), OK; }

static FILE *settings(const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s.settings", getenv("FAKE_NVML_LOAD"));
  return option("SETTABLE", 0) ? fopen(path, mode) : NULL;
}

static unsigned setting(long gpu, char wanted, unsigned last) {
  char kind;
  unsigned board, value;
  FILE *file = settings("r");
  while (file && fscanf(file, " %c %u %u", &kind, &board, &value) == 3)
    if (kind == wanted && board == gpu - 1) last = value;
  if (file) fclose(file);
  return last;
}

/* LIMITS and CLOCKS: 1 works, 0 is refused, 2 is accepted and does nothing. */
static int set(long gpu, char kind, unsigned value, int is_valid) {
  if (!option("SETTABLE", 0)) abort();
  int mode = option(kind == 'L' ? "LIMITS" : "CLOCKS", 1);
  if (option("NEEDS_ROOT", 0) && !option("AS_ROOT", 0)) return NO_PERMISSION;
  if (!mode || !is_valid) return mode ? INVALID : NOT_SUPPORTED;
  usleep(1e6 * option("SET_S", 0));
  FILE *file = settings("a");
  if (mode == 1) fprintf(file, "%c %ld %u\n", kind, gpu - 1, value);
  return fclose(file), OK;
}

int nvmlDeviceSetPowerManagementLimit(long gpu, unsigned mw) {
  return set(gpu, 'L', mw, 1000 * option("LEAST_W", 200) <= mw && mw <= 800000);
}

int nvmlDeviceSetGpuLockedClocks(long gpu, unsigned least, unsigned most) {
  return set(gpu, 'C', most, LOWEST_MHZ <= least && least <= most && most <= HIGHEST_MHZ);
}

int nvmlDeviceResetGpuLockedClocks(long gpu) { return set(gpu, 'C', 0, 1); }

int nvmlDeviceGetPowerManagementLimit(long gpu, unsigned *mw) {
  return *mw = setting(gpu, 'L', 1000 * option("LIMIT_W", 700)), *mw ? OK : NOT_SUPPORTED;
}

/* The driver would allow more than the limit that the board has. */
int nvmlDeviceGetPowerManagementLimitConstraints(long gpu, unsigned *least, unsigned *most) {
  return *least = 1000 * option("LEAST_W", 200), *most = 800000, option("SETTABLE", 0) ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetSupportedMemoryClocks(long gpu, unsigned *count, unsigned *mhz) {
  if (!mhz) return *count = 2, TOO_SMALL;
  return *count = 2, mhz[0] = 2000, mhz[1] = 405, OK;
}

int nvmlDeviceGetSupportedGraphicsClocks(long gpu, unsigned memory, unsigned *count, unsigned *mhz) {
  if (memory != 2000) return NOT_FOUND;
  *count = (HIGHEST_MHZ - LOWEST_MHZ) / STEP_MHZ + 1;
  for (unsigned i = 0; mhz && i < *count; i++) mhz[i] = HIGHEST_MHZ - STEP_MHZ * i;
  return mhz ? OK : TOO_SMALL;
}

int nvmlDeviceGetClockInfo(long gpu, int kind, unsigned *mhz) {
  if (kind != 1 || !option("SETTABLE", 0)) return *mhz = 1000 * kind, OK;
  return *mhz = setting(gpu, 'C', 0) ?: HIGHEST_MHZ, OK;
}

/* Kernels run while it draws more than at rest. */
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *pct) {
  double t = now(), watts = (joules(1, t) - joules(1, t - 0.1)) / 0.1;
  return *pct = watts > 1.01 * option("WATTS", 60) ? option("BUSY", 98) : option("BUSY_AT_REST", 0), OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
  return *gpu = index + 1, index == option("SILENT_GPU", -1) ? UNKNOWN : OK;
}

int nvmlDeviceGetMigMode(long gpu, unsigned *now, unsigned *next) {
  return *now = *next = option("MIG", 0), OK;
}

int nvmlDeviceGetName(long gpu, char *text, unsigned size) {
  if (option("NOISY_NAME", 0)) return strcpy(text, "\xf8\x95\xa0\x81\x8e"), OK;
  const char *name = getenv("FAKE_NVML_NAME") ? getenv("FAKE_NVML_NAME") : "Simulated GPU";
  return snprintf(text, size, "%s%s", name, option("MIXED", 0) && gpu > 1 ? " II" : ""), OK;
}

int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) {
  return snprintf(text, size, "GPU-abcd%04ld-0000-0000-0000-000000000000", gpu - 1), OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, long *gpu) {
  if (sscanf(uuid, "GPU-abcd%4ld", gpu) == 1) return ++*gpu, OK;
  if (sscanf(uuid, "MIG-feed%4ld", gpu) == 1) return *gpu += MIG_HANDLE + 1, OK;
  return NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, long *gpu) {
  return sscanf(address, "%*x:%lx:", gpu) == 1 && *gpu && *gpu <= option("GPUS", 1) ? OK : NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(long part, long *gpu) {
  return *gpu = part - MIG_HANDLE, OK;
}

int nvmlDeviceGetEnforcedPowerLimit(long gpu, unsigned *mw) {
  return *mw = setting(gpu, 'L', 1000 * option("LIMIT_W", 700)), *mw ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetCurrentClocksEventReasons(long gpu, unsigned long long *mask) {
  return *mask = option("REASONS", 0x4), OK;
}

static unsigned clients(long gpu, char wanted, Use *found) {
  char path[4096], kind, space[64] = "";
  unsigned count = 0, board, pid, percent;
  snprintf(path, sizeof path, "%s.clients", getenv("FAKE_NVML_LOAD"));
  FILE *file = fopen(path, "r");
  if (file) {
    while (fscanf(file, " %c %u %u %u", &kind, &board, &pid, &percent) == 4)
      if (kind == wanted && board == gpu - 1) found[count++] = (Use){.pid = pid, .sm = percent};
    return fclose(file), count;
  }
  /* In a container, the caller shows under its id on the host. */
  int host = readlink("/proc/self/ns/pid", space, 63) > 0 && !strcmp(space, "pid:[4026531836]");
  for (; wanted == 'C' && count < option("PROCESSES", 1); count++)
    found[count] = (Use){.pid = host && !count ? getpid() : 5000000 + count};
  return count;
}

static int processes(long gpu, char kind, unsigned *count, Process *list) {
  Use found[MOST_CLIENTS];
  *count = clients(gpu, kind, found);
  for (unsigned i = 0; list && i < *count; i++) list[i].pid = found[i].pid;
  return list || !*count ? OK : TOO_SMALL;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, Process *list) {
  return option("LISTS", 1) ? processes(gpu, 'C', count, list) : NOT_SUPPORTED;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long gpu, unsigned *count, Process *list) {
  return processes(gpu, 'G', count, list);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(long gpu, unsigned *count, Process *list) {
  return processes(gpu, 'M', count, list);
}

int nvmlDeviceGetProcessUtilization(long gpu, Use *list, unsigned *count, unsigned long long since) {
  Use found[MOST_CLIENTS], *all = list ? list : found;
  if (!option("UTILISATION", 1)) return NOT_SUPPORTED;
  *count = clients(gpu, 'G', all);
  *count += clients(gpu, 'C', all + *count);
  return !*count ? NOT_FOUND : list ? OK : TOO_SMALL;
}

int nvmlDeviceGetPowerUsage(long gpu, unsigned *mw) {
  if (option("NO_POWER", 0)) return NOT_SUPPORTED;
  return *mw = milliwatts(gpu, option("AVERAGE", 1) ? 1 : 0.1), OK;
}

int nvmlDeviceGetFieldValues(long gpu, int count, Field *fields) {
  if (joules(gpu, now()) < 0) return LOST;
  for (Field *f = fields; f < fields + count; f++) {
    int known = f->id == 186 || (f->id == 185 && option("AVERAGE", 1));
    f->status = known && !f->scope && option("FIELDS", 1) ? OK : NOT_SUPPORTED;
    f->type = 1;
    f->value.ui = f->status ? 123456 : milliwatts(gpu, f->id == 185 ? 1 : 0.1);
  }
  return OK;
}

/* COUNTER: 1 works, 0 is absent, 2 is dead, 3 loses LOSS_S seconds of energy at each read. */
int nvmlDeviceGetTotalEnergyConsumption(long gpu, unsigned long long *mj) {
  static double lost;
  int mode = option("COUNTER", 1);
  double t = floor(now() / 0.1) * 0.1;
  if (!mode) return NOT_SUPPORTED;
  if (mode == 3) lost += joules(gpu, t) - joules(gpu, t - option("LOSS_S", 0.5));
  return *mj = mode == 2 ? 0 : 1000 * (joules(gpu, t) - lost), OK;
}

/* Only the peers in benchmarks/bursts.py ask for these; their answers stay zero. */
int nvmlDeviceGetComputeMode(long gpu, void *mode) { return OK; }
int nvmlDeviceGetMemoryInfo(long gpu, void *memory) { return OK; }
