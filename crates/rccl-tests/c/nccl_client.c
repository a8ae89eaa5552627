/* A program written for NCCL, which knows nothing of this library: every collective, between processes. */

#include <nccl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { RANKS = 3, COUNT = 70001, ROOT = 1 };

/* Element i of a rank's input, and its sum over the ranks. Floats hold both exactly. */
#define INPUT(rank, i) ((float)(((rank) + 1) * ((i) % 1021)))
#define TOTAL(i) (6 * INPUT(0, i))

/* Makes a call on a cleared output, and requires each of its first `count` elements to be `expected`. */
#define TRY(call, count, expected)                                    \
  do {                                                                \
    memset(output, 0xff, RANKS * COUNT * sizeof *output);             \
    CHECK(call);                                                      \
    for (int i = 0; i < (count); i++) EXPECT(output[i] == (expected)); \
  } while (0)

static ncclResult_t pass_round(const float* input, float* output, int rank, ncclComm_t comm) {
  CHECK(ncclGroupStart());
  CHECK(ncclSend(input, COUNT, ncclFloat, (rank + 1) % RANKS, comm, NULL));
  CHECK(ncclRecv(output, COUNT, ncclFloat, (rank + RANKS - 1) % RANKS, comm, NULL));
  return ncclGroupEnd();
}

static void run(int rank, ncclUniqueId id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm;
  config.blocking = 1;
  config.commName = "client";
  CHECK(ncclCommInitRankConfig(&comm, RANKS, id, rank, &config));

  static float input[RANKS * COUNT];
  float* output;
  CHECK(ncclMemAlloc((void**)&output, sizeof input));
  for (int i = 0; i < RANKS * COUNT; i++) input[i] = INPUT(rank, i);
  const int own = rank * COUNT, at_root = rank == ROOT;

  TRY(ncclAllReduce(input, output, COUNT, ncclFloat, ncclSum, comm, NULL), COUNT, TOTAL(i));
  TRY(pncclAllReduce(input, output, COUNT, ncclFloat, ncclAvg, comm, NULL), COUNT, TOTAL(i) / RANKS);
  TRY(ncclReduce(input, output, COUNT, ncclFloat, ncclMax, ROOT, comm, NULL), at_root * COUNT, INPUT(2, i));
  TRY(ncclReduceScatter(input, output, COUNT, ncclFloat, ncclSum, comm, NULL), COUNT, TOTAL(own + i));
  TRY(ncclBroadcast(input, output, COUNT, ncclFloat, ROOT, comm, NULL), COUNT, INPUT(ROOT, i));
  TRY(ncclBcast(at_root ? input : output, COUNT, ncclFloat, ROOT, comm, NULL), !at_root * COUNT, INPUT(ROOT, i));
  TRY(ncclAllGather(input, output, COUNT, ncclFloat, comm, NULL), RANKS * COUNT, INPUT(i / COUNT, i % COUNT));
  TRY(ncclGather(input, output, COUNT, ncclFloat, ROOT, comm, NULL), at_root * RANKS * COUNT,
      INPUT(i / COUNT, i % COUNT));
  TRY(ncclScatter(input, output, COUNT, ncclFloat, ROOT, comm, NULL), COUNT, INPUT(ROOT, own + i));
  TRY(ncclAlltoAll(input, output, COUNT, ncclFloat, comm, NULL), RANKS * COUNT, INPUT(i / COUNT, own + i % COUNT));
  TRY(pass_round(input, output, rank, comm), COUNT, INPUT((rank + RANKS - 1) % RANKS, i));

  float half = 0.5f;
  ncclRedOp_t halved;
  CHECK(ncclRedOpCreatePreMulSum(&halved, &half, ncclFloat, ncclScalarHostImmediate, comm));
  TRY(ncclAllReduce(input, output, COUNT, ncclFloat, halved, comm, NULL), COUNT, TOTAL(i) / 2);
  CHECK(ncclRedOpDestroy(halved, comm));

  CHECK(ncclMemFree(output));
  CHECK(ncclCommFinalize(comm));
  CHECK(ncclCommDestroy(comm));
}

int main(void) {
  /* The parent is no rank. It makes the id before it forks, as simple launchers do. */
  ncclUniqueId id;
  CHECK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < RANKS; rank++) {
    if (fork() == 0) {
      run(rank, id);
      return 0;
    }
  }
  int passed = 0, status;
  while (wait(&status) > 0) passed += status == 0;
  printf("%d ranks passed\n", passed);
  return passed != RANKS;
}
