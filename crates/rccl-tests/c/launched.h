/* The start of a C test that runs under `rccl run`. */

#include <rccl/rccl.h>

#include "check.h"

static int rank, ranks;

static ncclComm_t join(void) {
  ncclUniqueId id;
  ncclComm_t comm;
  CHECK(rcclGetLaunchInfo(&id, &rank, &ranks));
  CHECK(ncclCommInitRank(&comm, ranks, id, rank));
  return comm;
}
