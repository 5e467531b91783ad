// The data movement of a kernel that works in bands. Both movers gather each band's input and scatter its result, each
// the part that is nearer on its NoC. All sizes are arguments, so one compiled program serves every layer.

// A circular buffer has one producer and one consumer, so the second mover signals through small ones of its own.
enum Buffers { GATHERED, RESULTS, SCRATCH, ALSO_GATHERED, ALSO_RESULTS, STRIPS, WEIGHTS };
// A layer has up to three streams of weights to bring: the rest of its own, and parts of the next two layers'.
// SENDING_ROWS has a bit for each row of cores.
enum StreamArguments {
    STORED = 0, FIRST_PAGE = 3, END_PAGE, PAGES, STREAMS, SHARING_ROWS, SENDING_ROWS, COLUMNS_OF_CORES, BUSY, ADDRESS, STREAM_ARGUMENTS
};
enum Arguments { TABLE = 0, BANDS = 3, FIRST_X, FIRST_Y, STREAM_COUNT, OWN_WEIGHTS, RESULT = OWN_WEIGHTS + 3 * STREAM_ARGUMENTS, SOURCES };

inline volatile tt_l1_ptr uint32_t& word(uint32_t address) { return *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address); }

inline uint32_t of_stream(uint32_t stream, StreamArguments which) { return argument(OWN_WEIGHTS + stream * STREAM_ARGUMENTS + which); }
inline uint32_t counter(uint32_t stream, bool passed_on) { return get_semaphore(2 * stream + passed_on); }

constexpr uint32_t IN_FLIGHT = 8, GATHERS = IN_FLIGHT + 1;  // pages of weights, and the transaction id of all other reads

// The last request must have been counted before its count is read.
inline bool has_come(uint32_t transaction) {
    return noc_cmd_buf_ready(noc_index, read_cmd_buf) && ncrisc_noc_read_with_transaction_id_flushed(noc_index, transaction);
}

// The cores that need the same weights are SHARING_ROWS of a column, or of all columns if there is only one stream. The
// last of them reads the weights on NoC 0, and multicasts them back up on NoC 1. The two flows then share no link. Two
// semaphores count the pages that have been read, and those that have been passed on.
// A mover keeps them going whenever it waits for something else.
class Weights {
    uint32_t stream = 0, pages = 0, asked = 0, done = 0;  // The pages are those that this mover has to bring.
    uint32_t first, local, size, others;
    uint64_t receivers;

    uint32_t own(StreamArguments which) const { return of_stream(stream, which); }
    Stored stored() const { return Stored(OWN_WEIGHTS + stream * STREAM_ARGUMENTS + STORED); }

    __attribute__((noinline)) void find_duty() {
        const uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
        const uint32_t rows = own(SHARING_ROWS), left = own(STREAMS) == 1 ? 0 : x, top = y + 1 - rows;
        others = (x - left + 1) * rows - 1;
        const bool is_last = own(STREAMS) > 1 || x + 1 == own(COLUMNS_OF_CORES);
        if (!is_last || x >= own(COLUMNS_OF_CORES) || top * COLUMNS + left >= own(BUSY) || (MOVER && !others)) return;
        pages = own(END_PAGE) - own(FIRST_PAGE), size = stored().page_size;
        first = (top / rows * COLUMNS + x) % own(STREAMS) * own(PAGES) + own(FIRST_PAGE);
        // Weights that come early lie in a tensor, which outlives the program. Others have a circular buffer.
        local = (own(ADDRESS) ? own(ADDRESS) : get_write_ptr(WEIGHTS)) + own(FIRST_PAGE) * size;
        const uint32_t first_x = argument(FIRST_X), first_y = argument(FIRST_Y);
        receivers = get_noc_multicast_addr(first_x + x, first_y + y, first_x + left, first_y + top, 0);
    }
    void begin() {
        pages = asked = done = 0;
        if (own(SENDING_ROWS) >> get_absolute_logical_y() & 1) find_duty();
    }

    // Each page in flight has a transaction id of its own, so that it can be passed on while later ones are coming.
    void read(uint32_t most) {
        if (const uint32_t end = done + most < pages ? done + most : pages; asked < end) {
            for (const Stored source = stored(); asked < end; ++asked) {
                noc_async_read_set_trid(1 + asked % IN_FLIGHT);
                source.read(first + asked, local + asked * size);
            }
            noc_async_read_set_trid(GATHERS);
        }
        while (done < asked && has_come(1 + done % IN_FLIGHT)) word(counter(stream, false)) = ++done;
    }

    void share(uint32_t most) {
        const uint32_t there = word(counter(stream, false)), from = local + done * size;
        // The last count must have left before it changes.
        if (there == done || !ncrisc_noc_nonposted_writes_sent(noc_index)) return;
        const uint32_t count = there - done < most ? there - done : most, passed_on = counter(stream, true);
        word(passed_on) = done += count;
        noc_async_write_multicast(from, receivers | from, count * size, others, true);
        noc_semaphore_set_multicast(passed_on, receivers | passed_on, others);
    }

  public:
    Weights() { begin(); }
    bool has_own() const { return stream == 0 && done < pages; }

    // Takes up to `most` pages further, and waits for none.
    __attribute__((noinline)) void move_on(uint32_t most) { MOVER ? share(most) : read(most); }

    template <typename Test>
    void until(Test happened) {
        while (!happened()) {
            if (done < pages) move_on(IN_FLIGHT);
            else if (stream + 1 < argument(STREAM_COUNT)) ++stream, begin();
            else return;
        }
    }
};

// A transaction's count has 8 bits, so it is believed only once few reads are left.
inline bool has_gathered() {
    const uint32_t left = noc_reads_num_issued[noc_index] - NOC_STATUS_READ_REG(noc_index, NIU_MST_RD_RESP_RECEIVED);
    return left <= IN_FLIGHT && has_come(GATHERS);
}

// The address of a band's slot, in a buffer of one or two.
inline uint32_t slot(uint32_t buffer, uint32_t band) {
    const auto& own = get_local_cb_interface(buffer);
    return own.fifo_limit - (band % 2 ? own.fifo_page_size : own.fifo_size);
}

__attribute__((noinline)) void ask_for_band(Table& table, uint32_t band) {
    const uint32_t own = slot(GATHERED, band), bounce = table.scratch + TABLE_PAGE;
    for (const Run* run = &table.next(); run->count; run = &table.next()) {
        copy<false>(*run, argument(SOURCES + run->tensor), own, bounce);
    }
}

void kernel_main() {
    constexpr uint32_t TO_FILL = MOVER ? ALSO_GATHERED : GATHERED, TO_EMPTY = MOVER ? ALSO_RESULTS : RESULTS;
    constexpr uint32_t BESIDE_A_GATHER = 3;  // pages at a time. More would hold the first gather up.
    Weights weights;
    Table table{Stored(TABLE), get_write_ptr(SCRATCH) + MOVER * SCRATCH_BYTES};
    // Idle cores belong to the program only so that weights can go to a whole rectangle.
    const uint32_t x = get_absolute_logical_x(), core = get_absolute_logical_y() * COLUMNS + x;
    const uint32_t bands = x < of_stream(0, COLUMNS_OF_CORES) && core < of_stream(0, BUSY) ? argument(BANDS) : 0;

    noc_async_read_set_trid(GATHERS);
    if (!MOVER && weights.has_own()) weights.move_on(BESIDE_A_GATHER);
    if (bands) {
        ask_for_band(table, 0);
        // The compute threads cannot find a semaphore by themselves, so they are told which one counts their weights.
        const bool is_shared = of_stream(0, SHARING_ROWS) > 1 || (of_stream(0, STREAMS) == 1 && of_stream(0, BUSY) > 1);
        if (MOVER) word(get_write_ptr(ALSO_GATHERED)) = counter(0, is_shared);
        while (!has_gathered()) {
            if (weights.has_own()) weights.move_on(BESIDE_A_GATHER);
        }
        cb_push_back(TO_FILL, 1);
    }
    for (uint32_t band = 0; band < bands; ++band) {
        if (band + 1 < bands) {
            weights.until([&] { return !weights.has_own() && cb_pages_reservable_at_back(TO_FILL, 1); });
            cb_reserve_back(TO_FILL, 1);
            ask_for_band(table, band + 1);
            weights.until(has_gathered);
            while (!has_gathered()) {}
            cb_push_back(TO_FILL, 1);
        }
        const Run* run = &table.next();
        weights.until([] { return cb_pages_available_at_front(TO_EMPTY, 1); });
        cb_wait_front(TO_EMPTY, 1);
        for (; run->count; run = &table.next()) copy<true>(*run, argument(RESULT), slot(RESULTS, band), 0);
        noc_async_writes_flushed();
        cb_pop_front(TO_EMPTY, 1);
    }
    weights.until([] { return false; });
    noc_async_read_set_trid(0);
    noc_async_write_barrier();
}
