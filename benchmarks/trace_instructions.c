// A QEMU plugin. At each getppid() it prints the number of guest instructions so far. After a
// getpgid() it also prints windows of the instructions that run, spread evenly over as many as lay
// between the last two counts. Debian ships no header, so the version 1 API is declared here.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct block;
struct instruction;
typedef void on_translate(uint64_t plugin, struct block* block);
typedef void on_execute(unsigned cpu, void* data);
typedef void on_syscall(uint64_t plugin, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translate* callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_syscall* callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block* block, on_execute* callback, int flags,
                                          void* data);
size_t qemu_plugin_tb_n_insns(const struct block* block);
uint64_t qemu_plugin_tb_vaddr(const struct block* block);
struct instruction* qemu_plugin_tb_get_insn(const struct block* block, size_t index);
const void* qemu_plugin_insn_data(const struct instruction* instruction);

enum { kGetpgid = 155, kGetppid = 173, kWindows = 48, kWindow = 800 };

struct copy {
  uint64_t address, count;
  uint32_t words[];
};

int qemu_plugin_version = 1;
// Only the main thread is followed: the peers' idle threads wake now and then.
static uint64_t executed, counted, span, next_window = UINT64_MAX, window_address;
static uint32_t window[kWindow];
static size_t filled;

static void run(unsigned cpu, void* data) {
  const struct copy* block = data;
  if (cpu != 0) return;
  executed += block->count;
  for (size_t i = 0; executed > next_window && i < block->count; ++i) {
    if (filled == 0) window_address = block->address;
    window[filled++] = block->words[i];
    if (filled < kWindow) continue;
    char line[9 * kWindow + 1];
    for (size_t j = 0; j < kWindow; ++j) sprintf(line + 9 * j, " %08" PRIx32, window[j]);
    dprintf(1, "window %" PRIx64 "%s\n", window_address, line);
    filled = 0;
    next_window += span / kWindows;
  }
}

static void translated(uint64_t, struct block* block) {
  const size_t count = qemu_plugin_tb_n_insns(block);
  struct copy* copy = malloc(sizeof *copy + count * sizeof(uint32_t));
  *copy = (struct copy){qemu_plugin_tb_vaddr(block), count};
  for (size_t i = 0; i < count; ++i) {
    memcpy(&copy->words[i], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, i)), 4);
  }
  qemu_plugin_register_vcpu_tb_exec_cb(block, run, 0, copy);
}

static void called(uint64_t, unsigned, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                   uint64_t, uint64_t, uint64_t, uint64_t) {
  if (number == kGetpgid) next_window = executed + span / kWindows / 2;
  if (number != kGetppid) return;
  dprintf(1, "count %" PRIu64 "\n", executed);
  span = executed - counted;
  counted = executed;
  next_window = UINT64_MAX;
  filled = 0;
}

int qemu_plugin_install(uint64_t plugin, const void*, int, char**) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
  return 0;
}
