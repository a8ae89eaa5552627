/* Sums a number over the ranks, in host memory. After `cargo xtask dist`:
 *
 *   D=$PWD/target/dist
 *   cc examples/all_reduce.c -I$D/include -L$D/lib -Wl,-rpath,$D/lib -lrccl -o all_reduce
 *   $D/bin/rccl run --ranks 4 -- ./all_reduce
 */

#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ncclResult_t result) {
  if (result != ncclSuccess) {
    fprintf(stderr, "%s\n", ncclGetLastError(NULL));
    exit(1);
  }
}

int main(void) {
  ncclUniqueId id;
  ncclComm_t comm;
  int rank, ranks;
  check(rcclSetBackend(rcclBackendHost)); /* even on a machine with GPUs */
  check(rcclGetLaunchInfo(&id, &rank, &ranks));
  check(ncclCommInitRank(&comm, ranks, id, rank));

  float mine = rank + 1, sum;
  check(ncclAllReduce(&mine, &sum, 1, ncclFloat, ncclSum, comm, NULL));
  printf("rank %d of %d: the sum is %g\n", rank, ranks, sum);

  check(ncclCommDestroy(comm));
  return 0;
}
