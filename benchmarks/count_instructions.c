// A QEMU plugin that prints the number of guest instructions so far at each getppid().
// Debian ships no header for it, so the few parts of the version 1 API are declared here.
#include <inttypes.h>
#include <stdio.h>

struct block;
typedef void on_translate(uint64_t plugin, struct block* block);
typedef void on_syscall(uint64_t plugin, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translate* callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_syscall* callback);
void qemu_plugin_register_vcpu_tb_exec_inline(struct block* block, int op, void* to,
                                              uint64_t value);
size_t qemu_plugin_tb_n_insns(const struct block* block);

enum { kInlineAdd = 0, kGetppid = 173 };

int qemu_plugin_version = 1;
static uint64_t executed;

static void translated(uint64_t, struct block* block) {
  qemu_plugin_register_vcpu_tb_exec_inline(block, kInlineAdd, &executed,
                                           qemu_plugin_tb_n_insns(block));
}

static void called(uint64_t, unsigned, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                   uint64_t, uint64_t, uint64_t, uint64_t) {
  if (number == kGetppid) dprintf(1, "count %" PRIu64 "\n", executed);
}

int qemu_plugin_install(uint64_t plugin, const void*, int, char**) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
  qemu_plugin_register_vcpu_syscall_cb(plugin, called);
  return 0;
}
