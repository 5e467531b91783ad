// The data movement of the direct conv: one processor gathers each band's input, and the other fetches the weights
// and then scatters each band's result. All sizes are arguments, so one compiled program serves every layer.
constexpr uint32_t GATHERS = get_compile_time_arg_val(0);
enum Buffers { GATHERED, WEIGHTS, STRIPS, RESULTS, SCRATCH };
enum Arguments {
    GATHER_TABLE = 0, SCATTER_TABLE = 2, STREAM = 4,
    BANDS = 6, BUSY_CORES, PAGES, PAGE_SIZE, SHARING, FIRST_X, FIRST_Y, LAST_X, LAST_Y, RESULT, SOURCES
};
enum Sharing { ALONE, BY_COLUMN, BY_ALL };

constexpr uint32_t BATCH = 4;  // pages in flight

// The first core of those that need the same weights reads them and passes them on. The semaphore counts pages.
inline void fetch_weights(uint32_t x, uint32_t y) {
    const uint32_t pages = argument(PAGES), size = argument(PAGE_SIZE), sharing = argument(SHARING);
    const auto arrived = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_semaphore(0));
    if (sharing != ALONE && (y || (sharing == BY_ALL && x))) {
        for (uint32_t have = 0; have < pages;) {
            if (const uint32_t now = *arrived; now > have) cb_push_back(WEIGHTS, now - have), have = now;
        }
        return;
    }
    const uint32_t left = argument(FIRST_X) + x, right = sharing == BY_ALL ? argument(LAST_X) : left;
    const uint32_t others = (right - left + 1) * (argument(LAST_Y) - argument(FIRST_Y) + 1) - 1;
    const uint64_t all = get_noc_multicast_addr(left, argument(FIRST_Y), right, argument(LAST_Y), 0);
    uint32_t page = (y * COLUMNS + x) * pages, local = get_write_ptr(WEIGHTS);
    for (uint32_t have = 0; have < pages;) {
        const uint32_t count = pages - have < BATCH ? pages - have : BATCH, start = local;
        for (uint32_t n = 0; n < count; ++n, local += size) {
            noc_async_read<NOC_MAX_BURST_SIZE>(stored(STREAM, size, page++), local, size);
        }
        noc_async_read_barrier();
        cb_push_back(WEIGHTS, count);
        have += count;
        if (sharing != ALONE && others) {
            noc_async_writes_flushed();  // The last count must have left before it changes.
            noc_async_write_multicast(start, all | start, count * size, others, true);
            *arrived = have;
            noc_semaphore_set_multicast(get_semaphore(0), all | get_semaphore(0), others);
        }
    }
}

void kernel_main() {
    const uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
    // Idle cores belong to the program only so that the weights can go to a whole rectangle.
    const bool busy = y * COLUMNS + x < argument(BUSY_CORES);
    if (!GATHERS && (busy || argument(SHARING) != ALONE)) fetch_weights(x, y);
    if (!busy) return;
    Table table{GATHERS ? GATHER_TABLE : SCATTER_TABLE, get_write_ptr(SCRATCH) + GATHERS * TABLE_PAGE};
    const uint32_t bounce = get_write_ptr(SCRATCH) + 2 * TABLE_PAGE;
    for (uint32_t band = argument(BANDS); band; --band) {
        const Run* run = &table.next();
        if constexpr (GATHERS) {
            cb_reserve_back(GATHERED, 1);
            const uint32_t own = get_write_ptr(GATHERED);
            for (; run->count; run = &table.next()) copy<false>(*run, argument(SOURCES + run->tensor), own, bounce);
            noc_async_read_barrier();
            cb_push_back(GATHERED, 1);
        } else {
            cb_wait_front(RESULTS, 1);
            const uint32_t own = get_read_ptr(RESULTS);
            for (; run->count; run = &table.next()) copy<true>(*run, argument(RESULT), own, bounce);
            noc_async_writes_flushed();
            cb_pop_front(RESULTS, 1);
        }
    }
    noc_async_write_barrier();
}
