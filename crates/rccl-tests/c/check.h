/* Assertions for the C tests. Include it after the NCCL header under test. */

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                              \
  do {                                                                                                 \
    if (!(condition)) {                                                                                \
      fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, #condition, ncclGetLastError(NULL)); \
      exit(1);                                                                                         \
    }                                                                                                  \
  } while (0)

#define CHECK(call) EXPECT((call) == ncclSuccess)
