// The data movement of a kernel that works in bands. Both movers gather each band's input and scatter its result, each
// the part that is nearer on its NoC. All sizes are arguments, so one compiled program serves every layer.

// A circular buffer has one producer and one consumer, so the second mover signals through small ones of its own.
enum Buffers { GATHERED, RESULTS, SCRATCH, ALSO_GATHERED, ALSO_RESULTS, STRIPS, WEIGHTS };
enum Arguments {
    TABLE = 0, STREAM = 3,
    BANDS = 6, BUSY_CORES, PAGES, STREAMS, SHARING, FIRST_X, FIRST_Y, LAST_X, LAST_Y, RESULT, SOURCES
};
enum Sharing { ALONE, BY_COLUMN, BY_ALL };
enum Semaphores { PAGES_READ, PAGES_SHARED };

inline volatile tt_l1_ptr uint32_t& word(uint32_t address) { return *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address); }

// Of the cores that need the same weights, the last reads them on NoC 0, and multicasts them back up on NoC 1. The two
// flows then share no link.
struct Weights {
    const uint32_t x, y;
    const uint32_t pages = argument(PAGES), sharing = argument(SHARING);
    uint32_t done = 0;

    bool is_mine() const {
        if (sharing == ALONE) return MOVER == 0 && y * COLUMNS + x < argument(BUSY_CORES);
        return argument(FIRST_Y) + y == argument(LAST_Y) && (sharing == BY_COLUMN || argument(FIRST_X) + x == argument(LAST_X));
    }
    void bring(uint32_t end) { MOVER ? share(end) : read(end); }

    // Each page in flight has a transaction id of its own, so that it can be passed on while later ones are coming.
    void read(uint32_t end) {
        constexpr uint32_t IN_FLIGHT = 4;
        const Stored stream(STREAM);
        const uint32_t first = (sharing == ALONE ? y * COLUMNS + x : x % argument(STREAMS)) * pages;
        for (uint32_t asked = done; done < end; word(get_semaphore(PAGES_READ)) = ++done) {
            for (; asked < end && asked < done + IN_FLIGHT; ++asked) {
                noc_async_read_set_trid(1 + asked % IN_FLIGHT);
                stream.read(first + asked, get_write_ptr(WEIGHTS) + asked * stream.page_size);
            }
            // The counter of the last request must have risen before it is read.
            while (!noc_cmd_buf_ready(noc_index, read_cmd_buf)) {}
            noc_async_read_barrier_with_trid(1 + done % IN_FLIGHT);
        }
        noc_async_read_set_trid(0);
    }

    void share(uint32_t end) {
        const uint32_t right = argument(FIRST_X) + x, left = sharing == BY_ALL ? argument(FIRST_X) : right;
        const uint32_t others = (right - left + 1) * (y + 1) - 1, size = Stored(STREAM).page_size;
        const uint32_t count = get_semaphore(PAGES_SHARED);
        const uint64_t all = get_noc_multicast_addr(right, argument(LAST_Y), left, argument(FIRST_Y), 0);
        while (done < end) {
            const uint32_t read = word(get_semaphore(PAGES_READ)), start = get_write_ptr(WEIGHTS) + done * size;
            if (read == done) continue;
            noc_async_writes_flushed();  // The last count must have left before it changes.
            word(count) = read;
            noc_async_write_multicast(start, all | start, (read - done) * size, others, true);
            noc_semaphore_set_multicast(count, all | count, others);
            done = read;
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
    const uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
    // Idle cores belong to the program only so that the weights can go to a whole rectangle.
    const uint32_t bands = y * COLUMNS + x < argument(BUSY_CORES) ? argument(BANDS) : 0;
    Weights weights{x, y};
    const bool brings_weights = weights.pages && weights.is_mine();
    // The compute threads cannot find a semaphore by themselves, so they are told which one counts their weights.
    if (MOVER) word(get_write_ptr(ALSO_GATHERED)) = get_semaphore(weights.sharing == ALONE ? PAGES_READ : PAGES_SHARED);

    // The first blocks can begin on the first pages, so those come before the first band, and the rest after it.
    constexpr uint32_t FIRST_PAGES = 2;
    Table table{Stored(TABLE), get_write_ptr(SCRATCH) + MOVER * SCRATCH_BYTES};
    if (brings_weights) weights.bring(weights.pages < FIRST_PAGES ? weights.pages : FIRST_PAGES);
    if (bands) gather(table, 0);
    if (brings_weights) weights.bring(weights.pages);

    for (uint32_t band = 0; band < bands; ++band) {
        if (band + 1 < bands) gather(table, band + 1);
        scatter(table, band);
    }
    noc_async_write_barrier();
}
