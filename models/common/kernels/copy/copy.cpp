// Copies between a core's own shard and other shards or DRAM. One program serves every reshard, concat, split, upsample
// and spill.
enum Arguments { TABLE = 0, WRITES = 3, OWN, REMOTES };

void kernel_main() {
    Table table{Stored(TABLE), get_write_ptr(MOVER)};
    const uint32_t own = argument(OWN), bounce = table.scratch + TABLE_PAGE;
    for (const Run* run = &table.next(); run->count; run = &table.next()) {
        const uint32_t base = argument(REMOTES + run->tensor);
        argument(WRITES) ? copy<true>(*run, base, own, bounce) : copy<false>(*run, base, own, bounce);
    }
    noc_async_read_barrier();
    noc_async_write_barrier();
}
