/* A library for one rank and f32, whose all-reduce forgets its last element. It has no other collective but
 * the in-place all-gather through which `rccl perf` collects results, which for one rank does nothing. */
#include <string.h>

int ncclGetVersion(int* version) { return *version = 23207, 0; }
const char* ncclGetErrorString(void) { return "no error"; }
int ncclGetUniqueId(void) { return 0; }
int ncclCommInitRank(void) { return 0; }
int ncclCommDestroy(void) { return 0; }
int ncclAllGather(void) { return 0; }

int ncclAllReduce(const float* input, float* output, size_t count) {
    memmove(output, input, (count - 1) * sizeof(float));
    return 0;
}
