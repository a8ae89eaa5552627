/* What a communicator costs a process that has never had one: time to start, and resident memory.
 *
 *     footprint LIBRARY RANKS ALLTOALL_BYTES
 *
 * Forks the ranks, which each load the library, meet at a barrier, initialise, and run checked all-to-alls
 * of the given size. Prints one line of JSON: the nanoseconds from the first rank's leaving the barrier to the
 * last rank's return from ncclCommInitRank, and the most that any rank's memory grew beyond its own buffers.
 * RSS counts a shared page in full for every rank that touched it; PSS divides it among them. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pattern.h"

enum { MAX_RANKS = 1024, CALLS = 4 };

typedef struct {
    int64_t entered, returned, rss, pss;
} Reading;

static struct {
    /* It sleeps, so ranks that have finished take no time from those that have not. */
    pthread_barrier_t barrier;
    UniqueId id;
    Reading readings[MAX_RANKS];
}* shared;

/* A field of the kernel's memory summary for this process, in bytes. */
static int64_t resident(const char* field) {
    char text[4096] = "";
    FILE* file = fopen("/proc/self/smaps_rollup", "r");
    const char* line = file && fread(text, 1, sizeof text - 1, file) ? strstr(text, field) : NULL;
    if (!line) FAIL("no %s in /proc/self/smaps_rollup", field);
    fclose(file);
    return 1024 * atoll(line + strlen(field));
}

static void run_rank(const char* library, int rank, int ranks, size_t bytes) {
    Reading* reading = &shared->readings[rank];
    size_t share = bytes / sizeof(float) / ranks;
    void *input = malloc(bytes), *output = malloc(bytes), *communicator;
    if (!input || !output) FAIL("cannot allocate twice %zu bytes", bytes);
    write_pattern(input, share * ranks, input_of(F32, 0, rank, 0));
    write_pattern(output, share * ranks, input_of(F32, 0, rank, 0));
    int64_t rss = resident("Rss:"), pss = resident("Pss:");

    load_library(library);
    if (rank == 0) NCCL(GetUniqueId, &shared->id);
    pthread_barrier_wait(&shared->barrier);
    reading->entered = now();
    NCCL(CommInitRank, &communicator, ranks, shared->id, rank);
    reading->returned = now();
    pthread_barrier_wait(&shared->barrier);

    for (uint32_t generation = 1; generation <= CALLS; generation++) {
        write_pattern(input, share * ranks, input_of(F32, generation, rank, 0));
        NCCL(AlltoAll, input, output, share, F32, communicator, NULL);
        for (int peer = 0; peer < ranks; peer++)
            if (count_wrong(output, peer * share, share, input_of(F32, generation, peer, rank * share)))
                FAIL("rank %d received wrong data from rank %d", rank, peer);
    }
    pthread_barrier_wait(&shared->barrier);
    reading->rss = resident("Rss:") - rss;
    reading->pss = resident("Pss:") - pss;
    pthread_barrier_wait(&shared->barrier);
    NCCL(CommDestroy, communicator);
}

int main(int argc, char** argv) {
    if (argc != 4) FAIL("usage: footprint LIBRARY RANKS ALLTOALL_BYTES");
    int ranks = atoi(argv[2]);
    if (ranks < 1 || ranks > MAX_RANKS) FAIL("the number of ranks must be from 1 to %d", MAX_RANKS);

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) FAIL("mmap: %m");
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, ranks);

    for (int rank = 0; rank < ranks; rank++) {
        pid_t child = fork();
        if (child < 0) FAIL("fork: %m");
        if (child > 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_rank(argv[1], rank, ranks, strtoull(argv[3], NULL, 10));
        exit(0);
    }
    for (int status; wait(&status) > 0;)
        if (status != 0) FAIL("a rank failed, with wait status %d", status);

    Reading all = shared->readings[0];
    for (const Reading* one = shared->readings; one < shared->readings + ranks; one++) {
        if (one->entered < all.entered) all.entered = one->entered;
        if (one->returned > all.returned) all.returned = one->returned;
        if (one->rss > all.rss) all.rss = one->rss;
        if (one->pss > all.pss) all.pss = one->pss;
    }
    printf("{\"init_nanoseconds\":%ld,\"rss_bytes\":%ld,\"pss_bytes\":%ld}\n", all.returned - all.entered, all.rss,
           all.pss);
}
