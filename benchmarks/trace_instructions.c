// A QEMU plugin, which sleeps until a getsid(). At each getppid() it prints the number of guest
// instructions so far, and the bytes that have passed the last cache. If a getpgid() came before,
// it first prints windows of the instructions that ran in between, evenly spread. Its arguments are
// windows=COUNT and cache=BYTES. Debian ships no header, so the version 1 API is declared here.
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct block;
struct instruction;
typedef void on_translate(uint64_t plugin, struct block* block);
typedef void on_execute(unsigned cpu, void* data);
typedef void on_access(unsigned cpu, uint32_t access, uint64_t address, void* data);
typedef void on_syscall(uint64_t plugin, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_reset(uint64_t plugin, void (*then)(uint64_t plugin));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translate* callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_syscall* callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block* block, on_execute* callback, int flags,
                                          void* data);
void qemu_plugin_register_vcpu_mem_cb(struct instruction* instruction, on_access* callback,
                                      int flags, int directions, void* data);
size_t qemu_plugin_tb_n_insns(const struct block* block);
uint64_t qemu_plugin_tb_vaddr(const struct block* block);
struct instruction* qemu_plugin_tb_get_insn(const struct block* block, size_t index);
const void* qemu_plugin_insn_data(const struct instruction* instruction);
bool qemu_plugin_mem_is_store(uint32_t access);

enum { kGetpgid = 155, kGetsid = 156, kGetppid = 173, kLoadsAndStores = 3 };
enum { kWindow = 800, kMostWindows = 4096, kWays = 16, kLine = 64, kDirty = 1 };

struct copy {
  uint64_t address, count;
  uint32_t words[];
};

struct window {
  uint64_t addresses[kWindow];
  uint32_t words[kWindow];
};

int qemu_plugin_version = 1;
// Only the main thread is followed: the peers' idle threads wake now and then.
static uint64_t executed, next_sample = UINT64_MAX, spacing, moved_bytes;
static struct window windows[kMostWindows];
static size_t wanted_windows, taken, filled;
// A set holds its lines' addresses, each with its dirty bit, and the latest used comes first.
static uint64_t (*sets)[kWays];
static uint32_t set_count;

// A call's length is not known until it ends, so full storage drops every other window.
static void finish_window(void) {
  filled = 0;
  next_sample += spacing - kWindow;
  if (++taken < kMostWindows) return;
  taken /= 2;
  spacing *= 2;
  for (size_t i = 1; i < taken; ++i) windows[i] = windows[2 * i];
}

static void run(unsigned cpu, void* data) {
  const struct copy* block = data;
  if (cpu != 0) return;
  executed += block->count;
  while (next_sample < executed) {
    const size_t i = block->count - (executed - next_sample++);
    windows[taken].addresses[filled] = block->address + 4 * i;
    windows[taken].words[filled] = block->words[i];
    if (++filled == kWindow) finish_window();
  }
}

static void print_windows(void) {
  const size_t count = taken < wanted_windows ? taken : wanted_windows;
  for (size_t i = 0; i < count; ++i) {
    const struct window* window = &windows[(2 * i + 1) * taken / (2 * count)];
    printf("window");
    for (size_t j = 0; j < kWindow; ++j) printf(" %" PRIx32, window->words[j]);
    printf("\naddresses");
    for (size_t j = 0; j < kWindow; ++j) printf(" %" PRIx64, window->addresses[j]);
    printf("\n");
  }
}

// A store that misses reads its line in, as a load does.
static void accessed(unsigned cpu, uint32_t access, uint64_t address, void*) {
  if (cpu != 0) return;
  const uint64_t line = address / kLine * kLine;
  uint64_t* set = sets[(uint32_t)(address / kLine) % set_count];
  uint64_t displaced = set[0];
  for (size_t way = 1; way < kWays && (displaced & ~kDirty) != line; ++way) {
    const uint64_t older = set[way];
    set[way] = displaced;
    displaced = older;
  }
  const bool hit = (displaced & ~kDirty) == line;
  if (!hit) moved_bytes += displaced & kDirty ? 2 * kLine : kLine;
  set[0] = hit ? displaced : line;
  if (qemu_plugin_mem_is_store(access)) set[0] |= kDirty;
}

static bool is_load_or_store(uint32_t word) { return (word & 0x0a000000) == 0x08000000; }

static void translated(uint64_t, struct block* block) {
  const size_t count = qemu_plugin_tb_n_insns(block);
  struct copy* copy = malloc(sizeof *copy + count * sizeof(uint32_t));
  *copy = (struct copy){qemu_plugin_tb_vaddr(block), count};
  for (size_t i = 0; i < count; ++i) {
    struct instruction* instruction = qemu_plugin_tb_get_insn(block, i);
    memcpy(&copy->words[i], qemu_plugin_insn_data(instruction), 4);
    if (set_count > 0 && is_load_or_store(copy->words[i])) {
      qemu_plugin_register_vcpu_mem_cb(instruction, accessed, 0, kLoadsAndStores, NULL);
    }
  }
  qemu_plugin_register_vcpu_tb_exec_cb(block, run, 0, copy);
}

static void called(uint64_t, unsigned, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                   uint64_t, uint64_t, uint64_t, uint64_t) {
  if (number == kGetpgid) {
    next_sample = executed;
    spacing = kWindow;
    taken = filled = 0;
  }
  if (number != kGetppid) return;
  print_windows();
  printf("count %" PRIu64 " %" PRIu64 "\n", executed, moved_bytes);
  fflush(stdout);
  next_sample = UINT64_MAX;
  taken = 0;
}

static void wake(uint64_t plugin) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
}

// Tracing would triple the time of imports and loading. The reset drops what was translated so far.
static void called_while_asleep(uint64_t plugin, unsigned, int64_t number, uint64_t, uint64_t,
                                uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) {
  if (number == kGetsid) qemu_plugin_reset(plugin, wake);
}

int qemu_plugin_install(uint64_t plugin, const void*, int count, char** arguments) {
  size_t cache_bytes = 0;
  for (int i = 0; i < count; ++i) {
    sscanf(arguments[i], "windows=%zu", &wanted_windows);
    sscanf(arguments[i], "cache=%zu", &cache_bytes);
  }
  set_count = cache_bytes / (kWays * kLine);
  sets = calloc(set_count, sizeof *sets);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called_while_asleep);
  return 0;
}
