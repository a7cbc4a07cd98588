/* A qemu plugin that prints how many instructions a program of one thread has executed. */
#include <stdint.h>
#include <stdio.h>

/* Debian ships no header for plugins, so these declare the part of the interface that is used. */
struct block;
size_t qemu_plugin_tb_n_insns(const struct block *);
void qemu_plugin_register_vcpu_tb_exec_inline(struct block *, int operation, void *counter, uint64_t amount);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct block *));
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *);

int qemu_plugin_version = 1; /* that of qemu 7 and 8 */
static uint64_t executed;

/* Called when qemu translates a block: makes each later run of the block add its length to the counter. */
static void count_block(uint64_t id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, 0 /* add */, &executed, qemu_plugin_tb_n_insns(block));
}

static void report(uint64_t id, void *unused) {
    fprintf(stderr, "\n%llu\n", (unsigned long long)executed);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, count_block);
    qemu_plugin_register_atexit_cb(id, report, NULL);
    return 0;
}
