/* The environment is not safe between threads. So the library reads it only on the thread that called, and
 * never changes it. The C library's functions are interposed to see that. */

#define _GNU_SOURCE
#include <string.h>
#include <unistd.h>

#include "launched.h"

static _Atomic int own_reads, other_reads, writes;

char* getenv(const char* name) {
  if (gettid() == getpid()) {
    own_reads++;
  } else {
    other_reads++;
    fprintf(stderr, "another thread read %s\n", name);
  }
  const size_t length = strlen(name);
  for (char** entry = environ; *entry; entry++) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return NULL;
}

int setenv(const char* name, const char* value, int overwrite) {
  (void)name, (void)value, (void)overwrite;
  writes++;
  return 0;
}

int main(void) {
  ncclComm_t comm = join();
  rcclHostStream_t stream;
  static float data[100000];
  CHECK(rcclHostStreamCreate(&stream));
  CHECK(ncclAllReduce(data, data, 100000, ncclFloat, ncclSum, comm, stream));
  CHECK(rank == 0 ? ncclSend(data, 100000, ncclFloat, 1, comm, stream)
                  : ncclRecv(data, 100000, ncclFloat, 0, comm, stream));
  CHECK(rcclHostStreamSynchronize(stream));

  /* A failure wakes the rest of the library's background work. */
  ncclResult_t result = ncclAllReduce(data, data, 1 + rank, ncclFloat, ncclSum, comm, stream);
  EXPECT((result == ncclSuccess ? rcclHostStreamSynchronize(stream) : result) == ncclInvalidUsage);
  CHECK(ncclCommAbort(comm));
  EXPECT(own_reads > 0 && other_reads == 0 && writes == 0);
  puts("passed");
  return 0;
}
