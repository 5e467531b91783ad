// Copies between a core's own shard and other shards or DRAM, as its table says. Both data movement processors run
// this, and share each run of copies. One program serves every reshard, concat, split, upsample and spill.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t HALF = get_compile_time_arg_val(0);
constexpr uint32_t TABLE_PAGE = get_compile_time_arg_val(1);
constexpr uint32_t DRAM_PAGE = get_compile_time_arg_val(2);
constexpr uint32_t FROM_DRAM = 0xFFFF, TO_DRAM = 0xFFFE;

// `count` copies of `bytes`. A count of 0 ends the table.
struct Run {
    uint32_t tensor, core, remote, local, bytes, count, remote_step, local_step;
};

// DRAM is one run of bytes, in pages that alternate between the banks.
inline void copy_dram(const Run& run, uint32_t base, uint32_t remote, uint32_t local, uint32_t bytes, uint32_t bounce) {
    const InterleavedAddrGen<true> pages{.bank_base_address = base, .page_size = DRAM_PAGE};
    while (bytes) {
        const uint32_t offset = remote % DRAM_PAGE, room = DRAM_PAGE - offset, size = bytes < room ? bytes : room;
        const uint64_t address = pages.get_noc_addr(remote / DRAM_PAGE, offset);
        const uint32_t skew = remote % DRAM_ALIGNMENT;
        if (run.core == TO_DRAM) {
            noc_async_write<DRAM_PAGE>(local, address, size);
        } else if (local % DRAM_ALIGNMENT == skew) {
            noc_async_read<DRAM_PAGE>(address, local, size);
        } else {  // A read from DRAM must keep its alignment.
            noc_async_read<DRAM_PAGE>(address, bounce + skew, size);
            noc_async_read_barrier();
            noc_async_read<DRAM_PAGE>(get_noc_addr(bounce + skew), local, size);
            noc_async_read_barrier();
        }
        remote += size, local += size, bytes -= size;
    }
}

void kernel_main() {
    const InterleavedAddrGen<true> table{.bank_base_address = get_common_arg_val<uint32_t>(0), .page_size = TABLE_PAGE};
    const uint32_t columns = get_common_arg_val<uint32_t>(1), cores = get_common_arg_val<uint32_t>(2);
    const uint32_t own = get_common_arg_val<uint32_t>(3);
    const uint32_t scratch = get_write_ptr(HALF), bounce = scratch + TABLE_PAGE;
    for (uint32_t page = get_absolute_logical_y() * columns + get_absolute_logical_x();; page += cores) {
        noc_async_read<TABLE_PAGE>(table.get_noc_addr(page), scratch, TABLE_PAGE);
        noc_async_read_barrier();
        for (uint32_t entry = 0; entry < TABLE_PAGE / sizeof(Run); ++entry) {
            const Run run = reinterpret_cast<const Run*>(scratch)[entry];
            if (!run.count) {
                noc_async_read_barrier();
                noc_async_write_barrier();
                return;
            }
            const uint32_t turn = (entry + HALF) & 1, base = get_common_arg_val<uint32_t>(4 + run.tensor);
            uint32_t count = (run.count + 1 - turn) / 2;
            if (!count) continue;
            uint32_t remote = run.remote + turn * run.remote_step, local = own + run.local + turn * run.local_step;
            const uint32_t remote_step = 2 * run.remote_step, local_step = 2 * run.local_step;
            if (run.core >= TO_DRAM) {
                for (; count; --count, remote += remote_step, local += local_step) {
                    copy_dram(run, base, remote, local, run.bytes, bounce);
                }
                continue;
            }
            remote += base;
            const uint64_t core = get_noc_addr(run.core & 0xFF, run.core >> 8, 0);
            if (run.bytes > NOC_MAX_BURST_SIZE) {
                for (; count; --count, remote += remote_step, local += local_step) {
                    noc_async_read(core | remote, local, run.bytes);
                }
                continue;
            }
            noc_async_read_one_packet_set_state(core, run.bytes);
            for (; count; --count, remote += remote_step, local += local_step) {
                noc_async_read_one_packet_with_state(remote, local);
            }
        }
    }
}
