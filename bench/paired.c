/* Times an NCCL library and a rival in alternating batches inside one MPI job.
 *
 *     paired LIBRARY PAIRS BATCH_MICROSECONDS POINT...
 *     POINT = COLLECTIVE,BYTES,unchanged|rewritten,SIDE,SIDE      SIDE = nccl|mpi|mpi_isend,TYPE,MEMORY
 *
 * For each point, rank 0 prints a line of JSON: a list of pairs, each the two sides' nanoseconds a call.
 * A machine's speed drifts for seconds at a time, so only the ratio within a pair means much.
 *
 * Both sides run the same loop, for the same number of calls, and take turns to go first. A batch takes as
 * long as its slowest rank. Every batch has new input, and its last result is checked in full on every rank. */
#define _GNU_SOURCE
#include <sched.h>

#include "collectives.h"

typedef enum { MALLOC, NCCL_MEM_ALLOC, MPI_ALLOC_MEM, MEMORY_KINDS } Memory;

enum {
    PAGE = 4096,
    WARM_UP_CALLS = 2,
    MIN_PAIRS = 5,
    /* No cache holds this much, so a call before the batch would change nothing. */
    UNCACHED_BYTES = 128 << 20,
};

typedef struct {
    void (*run)(const Call*);
    Memory memory;
    Call call;
} Side;

typedef struct {
    const char* text;
    size_t bytes;
    int rewritten;
    Side sides[2];
} Point;

static uint32_t generation;

/* The index in `names` of the next word of the point that strtok is splitting. */
static int parse_word(char* start, const char* const* names) {
    const char* word = strtok(start, ",");
    for (int index = 0; word && names[index]; index++)
        if (strcmp(word, names[index]) == 0) return index;
    FAIL("expected a word such as %s, found %s", names[0], word ? word : "none");
}

static Point parse_point(const char* text) {
    void (*const runners[])(const Call*) = {call_nccl, call_mpi, call_mpi_isend};
    Point point = {.text = text};
    char* words = strdup(text);
    Collective collective = parse_word(words, COLLECTIVES);
    point.bytes = strtoull(strtok(NULL, ",") ?: "0", NULL, 10);
    point.rewritten = parse_word(NULL, (const char*[]){"unchanged", "rewritten", NULL});
    for (Side* side = point.sides; side < point.sides + 2; side++) {
        side->run = runners[parse_word(NULL, (const char*[]){"nccl", "mpi", "mpi_isend", NULL})];
        Type type = (Type[]){F32, F16, BF16}[parse_word(NULL, (const char*[]){"f32", "f16", "bf16", NULL})];
        side->memory = parse_word(NULL, (const char*[]){"malloc", "ncclMemAlloc", "MPI_Alloc_mem", NULL});
        side->call = describe_call(collective, type, point.bytes, NULL, NULL);
    }
    free(words);
    return point;
}

static void* allocate(Memory memory, size_t bytes) {
    void* buffer = NULL;
    if (memory == NCCL_MEM_ALLOC)
        NCCL(MemAlloc, &buffer, bytes);
    else if (memory == MPI_ALLOC_MEM)
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &buffer);
    else if (posix_memalign(&buffer, PAGE, bytes) != 0)
        FAIL("cannot allocate %zu bytes", bytes);
    return memset(buffer, 0, bytes);
}

/* Sides that name the same kind of memory get the very same buffers. */
static void attach_buffers(Side* side, size_t capacity) {
    static void* buffers[MEMORY_KINDS][2];
    void** pair = buffers[side->memory];
    for (int index = 0; index < 2; index++) pair[index] = pair[index] ?: allocate(side->memory, capacity);
    side->call.input = pair[0];
    side->call.output = pair[1];
}

static int64_t slowest(int64_t nanoseconds) {
    MPI_Allreduce(MPI_IN_PLACE, &nanoseconds, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return nanoseconds;
}

/* Nanoseconds in `calls` calls. Rewriting is not timed: the clock is read around each call instead, and its
 * own cost, the same for both sides, pulls the ratio of the smallest calls towards 1. */
static int64_t time_calls(const Side* side, int rewritten, long calls) {
    if (!rewritten) {
        int64_t start = now();
        for (long index = 0; index < calls; index++) side->run(&side->call);
        return now() - start;
    }
    int64_t total = 0;
    for (long index = 0; index < calls; index++) {
        write_input(&side->call, ++generation);
        int64_t start = now();
        side->run(&side->call);
        total += now() - start;
    }
    return total;
}

/* Nanoseconds a call over one checked batch. */
static double run_batch(const Point* point, const Side* side, long calls) {
    int cached = point->bytes < UNCACHED_BYTES;
    if (!point->rewritten) write_input(&side->call, ++generation);
    /* One untimed call takes the caches back from the other side. Its result is then spoiled, sparsely enough
     * to leave them as they are, so that the check can pass only on the work of the timed calls. */
    if (cached) time_calls(side, point->rewritten, 1);
    for (size_t at = 0; at < point->bytes; at += PAGE) ((uint16_t*)side->call.output)[at / 2] = 0xffff;

    MPI_Barrier(MPI_COMM_WORLD);
    int64_t nanoseconds = slowest(time_calls(side, point->rewritten, calls));

    size_t wrong = check_output(&side->call, generation);
    if (wrong)
        FAIL("%s: %s left %zu wrong elements on rank %d", point->text,
             side->run == call_nccl ? "the NCCL library" : "MPI", wrong, rank);
    return (double)nanoseconds / calls;
}

/* Warms both sides up, and finds how many calls keep the slower one busy for a batch. */
static long calibrate(const Point* point, int64_t batch) {
    for (long calls = point->bytes < UNCACHED_BYTES ? WARM_UP_CALLS : 1, round = 0;; round++) {
        double first = run_batch(point, &point->sides[0], calls), second = run_batch(point, &point->sides[1], calls);
        long fitting = 1 + batch / (first > second ? first : second);
        /* The first round pays for connections and page faults, so it decides only for the longest calls. */
        if (fitting <= 2 * calls && (round > 0 || point->bytes >= UNCACHED_BYTES)) return fitting;
        calls = fitting;
    }
}

static void measure(const Point* point, int pairs, int64_t batch) {
    long calls = calibrate(point, batch);
    double times[pairs][2];
    /* Calls that outlast a batch get fewer pairs. */
    int64_t deadline = now() + 10 * pairs * batch;
    int done = 0;
    for (; done < pairs && (done < MIN_PAIRS || slowest(now()) < slowest(deadline)); done++)
        for (int turn = 0; turn < 2; turn++) {
            int side = (done + turn) % 2;
            times[done][side] = run_batch(point, &point->sides[side], calls);
        }
    if (rank != 0) return;
    for (int pair = 0; pair < done; pair++) printf("%c[%.1f,%.1f]", pair ? ',' : '[', times[pair][0], times[pair][1]);
    puts("]");
    fflush(stdout);
}

/* A job of more than two ranks is the crowded case: all of them share two cores, however many there are. */
static void crowd(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) FAIL("sched_getaffinity: %m");
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; core--) CPU_CLR(core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores) != 0) FAIL("sched_setaffinity: %m");
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 5) FAIL("usage: paired LIBRARY PAIRS BATCH_MICROSECONDS POINT...");
    if (ranks > MAX_RANKS || ranks % 2) FAIL("the number of ranks must be even, and at most %d", MAX_RANKS);
    if (ranks > 2) crowd();

    load_library(argv[1]);
    UniqueId id;
    if (rank == 0) NCCL(GetUniqueId, &id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    NCCL(CommInitRank, &communicator, ranks, id, rank);

    size_t capacity = 0;
    for (int index = 4; index < argc; index++) {
        size_t bytes = parse_point(argv[index]).bytes;
        if (bytes > capacity) capacity = bytes;
    }
    for (int index = 4; index < argc; index++) {
        Point point = parse_point(argv[index]);
        attach_buffers(&point.sides[0], capacity);
        attach_buffers(&point.sides[1], capacity);
        measure(&point, atoi(argv[2]), 1000 * atoll(argv[3]));
    }

    NCCL(CommDestroy, communicator);
    MPI_Finalize();
}
