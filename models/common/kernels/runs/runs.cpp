// Table-driven copies between a core's own L1 and other cores or DRAM. `tables.py` writes the tables.
#include "api/dataflow/dataflow_api.h"

// A core has two processors that move data, one on each NoC. Both run the same source, on tables of their own.
constexpr uint32_t MOVER = get_compile_time_arg_val(0);
constexpr uint32_t IN_DRAM = 0xFFFF, ZEROS = 0xFFFE;

// `count` copies of `bytes`, repeated for each of `planes` neighbouring cores. A count of 0 ends a list of runs.
struct Run {
    uint8_t tensor, planes;
    uint16_t plane_step;  // in the own L1, in units of 16 bytes
    uint32_t core, remote, local, bytes, count, remote_step, local_step;
};

inline uint32_t argument(uint32_t index) { return get_common_arg_val<uint32_t>(index); }

// Pages that were stored once, in L1 if there was room. Three arguments describe them.
struct Stored {
    uint32_t base, in_l1, page_size;

    explicit Stored(uint32_t first) : base(argument(first)), in_l1(argument(first + 1)), page_size(argument(first + 2)) {}
    void read(uint32_t page, uint32_t local) const {
        const uint64_t address = in_l1 ? InterleavedAddrGen<false>{base, page_size}.get_noc_addr(page)
                                       : InterleavedAddrGen<true>{base, page_size}.get_noc_addr(page);
        noc_async_read<NOC_MAX_BURST_SIZE>(address, local, page_size);
    }
};

// This processor's runs. In L1 they lie on its own core, as one page for both processors. In DRAM the pages of all
// processors alternate, and each is read into `scratch` in its turn.
struct Table {
    const Stored pages;
    const uint32_t scratch;
    uint32_t page = 2 * (get_absolute_logical_y() * COLUMNS + get_absolute_logical_x()) + MOVER;
    const Run *run = at(pages.base + MOVER * pages.page_size / 2), *end = pages.in_l1 ? nullptr : run;

    static const Run* at(uint32_t address) { return reinterpret_cast<const Run*>(address); }
    __attribute__((noinline)) void turn_page() {
        pages.read(page, scratch);
        noc_async_read_barrier();
        page += 2 * CORES, run = at(scratch), end = at(scratch + pages.page_size);
    }
    const Run& next() {
        if (run == end) turn_page();
        return *run++;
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

// Any run but the usual one. `remote` and `local` are its first addresses.
template <bool WRITE>
__attribute__((noinline)) void copy_each(const Run& run, uint32_t base, uint64_t core, uint32_t remote, uint32_t local, uint32_t bounce) {
    const uint32_t count = run.count, bytes = run.bytes, remote_step = run.remote_step, local_step = run.local_step;
    const auto each = [&](auto move) __attribute__((always_inline)) {
        for (uint32_t left = count; left; --left, remote += remote_step, local += local_step) move();
    };
    if (run.core == IN_DRAM) {
        each([&] { copy_dram<WRITE>(base, remote - base, local, bytes, bounce); });
    } else if (bytes > NOC_MAX_BURST_SIZE) {
        each([&] { WRITE ? noc_async_write(local, core | remote, bytes) : noc_async_read(core | remote, local, bytes); });
    } else if constexpr (WRITE) {
        each([&] { noc_async_write<NOC_MAX_BURST_SIZE>(local, core | remote, bytes); });
    } else {
        noc_async_read_one_packet_set_state(core, bytes);
        each([&] { noc_async_read_one_packet_with_state(remote, local); });
    }
}

// `base` is the remote tensor's address, and `own` the local one's. Every layer waits for its first runs to be issued,
// so the usual one, a single packet for each plane, takes the short way.
template <bool WRITE>
inline void copy(const Run& run, uint32_t base, uint32_t own, uint32_t bounce) {
    const uint32_t where = run.core, bytes = run.bytes, count = run.count, plane_step = run.plane_step * 16;
    uint32_t remote = base + run.remote, local = own + run.local, planes = run.planes;
    uint64_t core = get_noc_addr(where & 0xFF, where >> 8 & 0xFF, 0), next_core = NOC_XY_ADDR(1, 0, 0);
    if (where == ZEROS) core = get_noc_addr(0), next_core = 0, remote = MEM_ZEROS_BASE;
    const bool usual = count == 1 && bytes <= NOC_MAX_BURST_SIZE && where != IN_DRAM;
    do {
        if (!usual) {
            copy_each<WRITE>(run, base, core, remote, local, bounce);
        } else if constexpr (WRITE) {
            noc_async_write<NOC_MAX_BURST_SIZE>(local, core | remote, bytes);
        } else {
            noc_async_read<NOC_MAX_BURST_SIZE>(core | remote, local, bytes);
        }
        core += next_core, local += plane_step;
    } while (--planes);
}
