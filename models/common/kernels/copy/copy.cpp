// Copies between a core's own shard and other shards or DRAM. Both data movement processors run this, and share each
// run of copies. One program serves every reshard, concat, split, upsample and spill.
constexpr uint32_t HALF = get_compile_time_arg_val(0);
enum Arguments { TABLE = 0, WRITES = 2, OWN, REMOTES };

void kernel_main() {
    Table table{TABLE, get_write_ptr(HALF)};
    const uint32_t own = argument(OWN), bounce = table.scratch + TABLE_PAGE;
    for (uint32_t turn = HALF;; turn ^= 1) {
        const Run& run = table.next();
        if (!run.count) break;
        const uint32_t base = argument(REMOTES + run.tensor);
        argument(WRITES) ? copy<true, 2>(run, base, own, bounce, turn) : copy<false, 2>(run, base, own, bounce, turn);
    }
    noc_async_read_barrier();
    noc_async_write_barrier();
}
