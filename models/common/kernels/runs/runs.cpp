// Table-driven copies between a core's own L1 and other cores or DRAM. `tables.py` writes the tables.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t IN_DRAM = 0xFFFF, ZEROS = 0xFFFE;

// `count` copies of `bytes`, repeated for each of `planes` neighbouring cores. A count of 0 ends a list of runs.
struct Run {
    uint8_t tensor, planes;
    uint16_t plane_step;  // in the own L1, in units of 16 bytes
    uint32_t core, remote, local, bytes, count, remote_step, local_step;
};

inline uint32_t argument(uint32_t index) { return get_common_arg_val<uint32_t>(index); }

// A page of something that was stored once, in L1 if there was room. Its two arguments say where.
inline uint64_t stored(uint32_t first_argument, uint32_t page_size, uint32_t page) {
    const uint32_t base = argument(first_argument);
    if (argument(first_argument + 1)) return InterleavedAddrGen<false>{base, page_size}.get_noc_addr(page);
    return InterleavedAddrGen<true>{base, page_size}.get_noc_addr(page);
}

// This core's runs. The pages of all cores alternate.
struct Table {
    uint32_t first_argument, scratch;
    uint32_t page = get_absolute_logical_y() * COLUMNS + get_absolute_logical_x(), entry = 0;

    const Run& next() {
        if (entry == 0) {
            noc_async_read<TABLE_PAGE>(stored(first_argument, TABLE_PAGE, page), scratch, TABLE_PAGE);
            noc_async_read_barrier();
            page += CORES;
        }
        const Run& run = reinterpret_cast<const Run*>(scratch)[entry];
        entry = (entry + 1) % (TABLE_PAGE / sizeof(Run));
        return run;
    }
};

// DRAM is one run of bytes, in pages that alternate between the banks.
template <bool WRITE>
inline void copy_dram(uint32_t base, uint32_t remote, uint32_t local, uint32_t bytes, uint32_t bounce) {
    const InterleavedAddrGen<true> pages{base, DRAM_PAGE};
    while (bytes) {
        const uint32_t offset = remote % DRAM_PAGE, room = DRAM_PAGE - offset, size = bytes < room ? bytes : room;
        const uint64_t address = pages.get_noc_addr(remote / DRAM_PAGE, offset);
        const uint32_t skew = remote % DRAM_ALIGNMENT;
        if constexpr (WRITE) {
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

// Every `SHARES`th copy of a run, from number `turn`. `base` is the remote tensor's address and `own` the local one's.
template <bool WRITE, uint32_t SHARES = 1>
inline void copy(const Run& run, uint32_t base, uint32_t own, uint32_t bounce, uint32_t turn = 0) {
    const uint32_t count = (run.count + SHARES - 1 - turn) / SHARES, bytes = run.bytes, where = run.core;
    const uint32_t remote_step = SHARES * run.remote_step, local_step = SHARES * run.local_step;
    const uint32_t first = run.remote + turn * run.remote_step, plane_step = run.plane_step * 16;
    if (!count) return;
    own += run.local + turn * run.local_step;
    const auto each = [&](uint32_t remote, uint32_t local, auto move) __attribute__((always_inline)) {
        uint32_t left = count;
        do {
            move(remote, local);
            remote += remote_step, local += local_step;
        } while (--left);
    };
    if (where == IN_DRAM) {
        each(first, own, [&](uint32_t remote, uint32_t local) { copy_dram<WRITE>(base, remote, local, bytes, bounce); });
        return;
    }
    const bool zeros = where == ZEROS;
    const uint32_t start = zeros ? MEM_ZEROS_BASE : base + first;
    uint64_t core = zeros ? get_noc_addr(0) : get_noc_addr(where & 0xFF, where >> 8, 0);
    const uint64_t next_core = zeros ? 0 : NOC_XY_ADDR(1, 0, 0);
    for (uint32_t planes = run.planes; planes; --planes, core += next_core, own += plane_step) {
        if constexpr (WRITE) {
            each(start, own, [&](uint32_t remote, uint32_t local) { noc_async_write(local, core | remote, bytes); });
        } else if (bytes > NOC_MAX_BURST_SIZE) {
            each(start, own, [&](uint32_t remote, uint32_t local) { noc_async_read(core | remote, local, bytes); });
        } else {
            noc_async_read_one_packet_set_state(core, bytes);
            each(start, own, [](uint32_t remote, uint32_t local) { noc_async_read_one_packet_with_state(remote, local); });
        }
    }
}
