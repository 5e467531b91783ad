// The data movement of a kernel that works in bands. Both movers gather each band's input and scatter its result, each
// the part that is nearer on its NoC. All sizes are arguments, so one compiled program serves every layer.

// A circular buffer has one producer and one consumer, so the second mover signals through small ones of its own.
enum Buffers { GATHERED, RESULTS, SCRATCH, ALSO_GATHERED, ALSO_RESULTS, STRIPS, WEIGHTS };
// A layer has two streams of weights to bring: the rest of its own, and the beginning of the next layer's.
enum StreamArguments { STORED = 0, FIRST_PAGE = 3, END_PAGE, PAGES, STREAMS, SHARING, ROWS_OF_CORES, COLUMNS_OF_CORES, BUSY, ADDRESS, STREAM_ARGUMENTS };
enum Arguments {
    TABLE = 0, OWN_WEIGHTS = 3, NEXT_WEIGHTS = OWN_WEIGHTS + STREAM_ARGUMENTS,
    BANDS = NEXT_WEIGHTS + STREAM_ARGUMENTS, FIRST_X, FIRST_Y, RESULT, SOURCES
};
enum Sharing { ALONE, BY_COLUMN, BY_ALL };

inline volatile tt_l1_ptr uint32_t& word(uint32_t address) { return *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address); }

// Of the cores that need the same weights, the last reads them on NoC 0, and multicasts them back up on NoC 1. The two
// flows then share no link. Two semaphores count the pages that have been read, and those that have been passed on.
struct Weights {
    const uint32_t arguments, x = get_absolute_logical_x(), y = get_absolute_logical_y();
    uint32_t done = 0;

    uint32_t own(StreamArguments which) const { return argument(arguments + which); }
    uint32_t counter(bool passed_on) const { return get_semaphore(2 * (arguments == NEXT_WEIGHTS) + passed_on); }
    bool is_busy() const { return x < own(COLUMNS_OF_CORES) && y * COLUMNS + x < own(BUSY); }
    uint32_t page_size() const { return Stored(arguments + STORED).page_size; }
    // Weights that come early lie in a tensor, which outlives the program. Others have a circular buffer.
    uint32_t start() const { return (own(ADDRESS) ? own(ADDRESS) : get_write_ptr(WEIGHTS)) + own(FIRST_PAGE) * page_size(); }

    // How many pages this mover has to bring.
    uint32_t duty() const {
        const uint32_t pages = own(END_PAGE) - own(FIRST_PAGE);
        if (!pages) return 0;
        if (own(SHARING) == ALONE) return MOVER == 0 && is_busy() ? pages : 0;
        const bool sends = own(SHARING) == BY_ALL ? x + 1 == own(COLUMNS_OF_CORES) : x < own(COLUMNS_OF_CORES);
        return sends && y + 1 == own(ROWS_OF_CORES) ? pages : 0;
    }
    __attribute__((noinline)) void bring(uint32_t end) { MOVER ? share(end) : read(end); }

    // Each page in flight has a transaction id of its own, so that it can be passed on while later ones are coming.
    void read(uint32_t end) {
        constexpr uint32_t IN_FLIGHT = 8;
        const Stored stream(arguments + STORED);
        const uint32_t column = own(SHARING) == ALONE ? y * COLUMNS + x : x % own(STREAMS);
        const uint32_t first = column * own(PAGES) + own(FIRST_PAGE), local = start(), read = counter(false);
        for (uint32_t asked = done; done < end; word(read) = ++done) {
            for (; asked < end && asked < done + IN_FLIGHT; ++asked) {
                noc_async_read_set_trid(1 + asked % IN_FLIGHT);
                stream.read(first + asked, local + asked * stream.page_size);
            }
            // The last request must have been counted before its count is read.
            while (!noc_cmd_buf_ready(noc_index, read_cmd_buf)) {}
            noc_async_read_barrier_with_trid(1 + done % IN_FLIGHT);
        }
        noc_async_read_set_trid(0);
    }

    void share(uint32_t end) {
        const uint32_t right = argument(FIRST_X) + x, left = own(SHARING) == BY_ALL ? argument(FIRST_X) : right;
        const uint32_t others = (right - left + 1) * (y + 1) - 1, size = page_size(), local = start();
        const uint32_t read = counter(false), passed_on = counter(true);
        const uint64_t all = get_noc_multicast_addr(right, argument(FIRST_Y) + y, left, argument(FIRST_Y), 0);
        while (done < end) {
            noc_async_writes_flushed();  // The last count must have left before it changes.
            const uint32_t there = word(read), first = local + done * size;
            if (there == done) continue;
            word(passed_on) = there;
            noc_async_write_multicast(first, all | first, (there - done) * size, others, true);
            noc_semaphore_set_multicast(passed_on, all | passed_on, others);
            done = there;
        }
    }
};

// The address of a band's slot, in a buffer of one or two.
inline uint32_t slot(uint32_t buffer, uint32_t band) {
    const auto& own = get_local_cb_interface(buffer);
    return own.fifo_limit - (band % 2 ? own.fifo_page_size : own.fifo_size);
}

__attribute__((noinline)) void gather(Table& table, uint32_t band) {
    const Run* run = &table.next();
    cb_reserve_back(MOVER ? ALSO_GATHERED : GATHERED, 1);
    const uint32_t own = slot(GATHERED, band), bounce = table.scratch + TABLE_PAGE;
    for (; run->count; run = &table.next()) copy<false>(*run, argument(SOURCES + run->tensor), own, bounce);
    noc_async_read_barrier();
    cb_push_back(MOVER ? ALSO_GATHERED : GATHERED, 1);
}

inline void scatter(Table& table, uint32_t band) {
    const Run* run = &table.next();
    cb_wait_front(MOVER ? ALSO_RESULTS : RESULTS, 1);
    for (; run->count; run = &table.next()) copy<true>(*run, argument(RESULT), slot(RESULTS, band), 0);
    noc_async_writes_flushed();
    cb_pop_front(MOVER ? ALSO_RESULTS : RESULTS, 1);
}

void kernel_main() {
    Weights weights{OWN_WEIGHTS}, next{NEXT_WEIGHTS};
    // Idle cores belong to the program only so that weights can go to a whole rectangle.
    const uint32_t bands = weights.is_busy() ? argument(BANDS) : 0, own_pages = weights.duty();
    // The compute threads cannot find a semaphore by themselves, so they are told which one counts their weights.
    if (MOVER) word(get_write_ptr(ALSO_GATHERED)) = weights.counter(weights.own(SHARING) != ALONE);

    // The first blocks need the first pages, so unless those came early they come before the first band.
    constexpr uint32_t FIRST_PAGES = 4;
    Table table{Stored(TABLE), get_write_ptr(SCRATCH) + MOVER * SCRATCH_BYTES};
    if (own_pages && !weights.own(FIRST_PAGE)) weights.bring(own_pages < FIRST_PAGES ? own_pages : FIRST_PAGES);
    if (bands) gather(table, 0);
    if (own_pages) weights.bring(own_pages);

    const uint32_t next_pages = next.duty();
    if (next_pages && !bands) next.bring(next_pages);
    for (uint32_t band = 0; band < bands; ++band) {
        if (band + 1 < bands) gather(table, band + 1);
        if (next_pages) next.bring(next_pages * (band + 1) / bands);
        scatter(table, band);
    }
    noc_async_write_barrier();
}
