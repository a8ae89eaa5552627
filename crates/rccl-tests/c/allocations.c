/* Once warm, small calls allocate nothing. The allocator is interposed to count this thread's requests. */

#include "launched.h"

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static __thread volatile long requests;

void* malloc(size_t size) { return requests++, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return requests++, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return requests++, __libc_realloc(old, size); }
int posix_memalign(void** result, size_t alignment, size_t size) {
  requests++;
  *result = __libc_memalign(alignment, size);
  return *result == NULL;
}

static void make_calls(ncclComm_t comm) {
  static float input[2 * 4096], output[2 * 4096];
  const size_t counts[] = {1, 64, 4096};
  for (int i = 0; i < 3; i++) {
    const size_t count = counts[i], blocks[] = {count, count}, offsets[] = {0, count};
    CHECK(ncclAllReduce(input, output, count, ncclFloat, ncclSum, comm, NULL));
    CHECK(ncclReduce(input, output, count, ncclFloat, ncclMax, 1, comm, NULL));
    CHECK(ncclReduceScatter(input, output, count, ncclBfloat16, ncclAvg, comm, NULL));
    CHECK(ncclBroadcast(input, output, count, ncclFloat, 0, comm, NULL));
    CHECK(ncclAllGather(input, output, count, ncclFloat, comm, NULL));
    /* RCCL's older spellings get their only use here. */
    CHECK(ncclAllToAll(input, output, count, ncclFloat, comm, NULL));
    CHECK(ncclAllToAllv(input, blocks, offsets, output, blocks, offsets, ncclFloat, comm, NULL));
    CHECK(ncclGroupStart());
    CHECK(ncclSend(input, count, ncclFloat, 1 - rank, comm, NULL));
    CHECK(ncclRecv(output, count, ncclFloat, 1 - rank, comm, NULL));
    CHECK(ncclGroupEnd());
  }
}

int main(void) {
  ncclComm_t comm = join();
  EXPECT(requests > 10); /* the count does see the library */
  make_calls(comm);
  make_calls(comm);
  requests = 0;
  for (int i = 0; i < 200; i++) make_calls(comm);
  EXPECT(requests == 0);
  CHECK(ncclCommDestroy(comm));
  puts("passed");
  return 0;
}
