/* The NCCL entry points that the benchmarks call, loaded by path so that any build can be timed. */
#pragma once

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FAIL(format, ...) (fprintf(stderr, format "\n", ##__VA_ARGS__), exit(1))

typedef struct {
    char internal[128];
} UniqueId;

/* The values of ncclDataType_t and ncclRedOp_t. */
typedef enum { F16 = 6, F32 = 7, BF16 = 9 } Type;
enum { SUM = 0 };

#define ENTRY_POINTS(X)                                                                              \
    X(GetUniqueId, UniqueId*)                                                                        \
    X(CommInitRank, void**, int, UniqueId, int)                                                      \
    X(CommDestroy, void*)                                                                            \
    X(MemAlloc, void**, size_t)                                                                      \
    X(GroupStart, void)                                                                              \
    X(GroupEnd, void)                                                                                \
    X(AllReduce, const void*, void*, size_t, int, int, void*, void*)                                 \
    X(Reduce, const void*, void*, size_t, int, int, int, void*, void*)                               \
    X(Broadcast, const void*, void*, size_t, int, int, void*, void*)                                 \
    X(AllGather, const void*, void*, size_t, int, void*, void*)                                      \
    X(ReduceScatter, const void*, void*, size_t, int, int, void*, void*)                             \
    X(AlltoAll, const void*, void*, size_t, int, void*, void*)                                       \
    X(AlltoAllv, const void*, const size_t*, const size_t*, void*, const size_t*, const size_t*, int, \
      void*, void*)                                                                                  \
    X(Gather, const void*, void*, size_t, int, int, void*, void*)                                    \
    X(Scatter, const void*, void*, size_t, int, int, void*, void*)                                   \
    X(Send, const void*, size_t, int, int, void*, void*)                                             \
    X(Recv, void*, size_t, int, int, void*, void*)

static struct {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
    ENTRY_POINTS(DECLARE)
    const char* (*GetLastError)(void*);
} nccl;

/* Calls an entry point, and ends the program with the library's own explanation if it fails. */
#define NCCL(name, ...) \
    (nccl.name(__VA_ARGS__) == 0 ? (void)0 : FAIL("nccl" #name ": %s", nccl.GetLastError(NULL)))

static void load_library(const char* path) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) FAIL("%s", dlerror());
#define LOAD(name, ...) \
    if (!(nccl.name = dlsym(library, "nccl" #name))) FAIL("%s", dlerror());
    ENTRY_POINTS(LOAD)
    LOAD(GetLastError)
}

/* Nanoseconds, on a clock that all processes of the machine share. */
static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}
