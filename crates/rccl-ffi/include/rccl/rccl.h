/* RCCL in Rust: collectives between ranks on AMD GPUs, NVIDIA GPUs and host memory.
 *
 * Names, numbers and layouts are those of NCCL and RCCL 2.31.2. Names that begin with "rccl" are our own.
 * Every function that begins with "nccl" is also exported with a leading "p", for profilers that
 * interpose on the plain name.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

/* The guard is NCCL's, so that a program cannot get both sets of declarations. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* ROCm's own header brings in the HIP runtime, and programs rely on that. Without ROCm a stream is an
 * opaque pointer. */
#if defined(__HIPCC__) || defined(__HIP__) || defined(__HIP_PLATFORM_AMD__) || defined(__HIP_PLATFORM_NVIDIA__)
#include <hip/hip_runtime.h>
typedef hipStream_t rcclStream_t;
#else
typedef void* rcclStream_t; /* a hipStream_t, cudaStream_t or rcclHostStream_t, or null */
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 31
#define NCCL_PATCH 2
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23102
/* The code of a version. Up to 2.8 the major number counted in thousands. */
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

/* RCCL's feature tests. */
#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1

/* Declares a function and its profiling twin. */
#define RCCL_API(result, name, parameters) \
  result name parameters;                  \
  result p##name parameters

/* ---- Types ---- */

/* One rank's handle on a communicator. */
typedef struct ncclComm* ncclComm_t;
#define NCCL_COMM_NULL NULL

/* Tells ranks where to meet, and holds the secret that admits them. */
#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

/* After any failure, ncclGetLastError gives the cause. */
typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1, /* the GPU's driver failed */
  ncclSystemError = 2,        /* the operating system refused something */
  ncclInternalError = 3,      /* a fault in this library */
  ncclInvalidArgument = 4,    /* nothing was done, and the communicator is still usable */
  ncclInvalidUsage = 5,       /* for example, the ranks' calls do not match */
  ncclRemoteError = 6,        /* a peer that was needed has gone */
  ncclInProgress = 7,
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

/* The 8-bit floats are OCP's, except on gfx942, where they are FNUZ. */
typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

/* Elements combine in rank order. Floats narrower than 32 bits accumulate in float and are rounded once.
 * Integers wrap, 8-bit floats saturate, and a NaN input gives NaN. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,    /* the sum, divided by the number of ranks; integers truncate */
  ncclNumOps = 5, /* created operators are numbered from here */
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

/* Where the scalar of ncclRedOpCreatePreMulSum is, and so when it is read. */
typedef enum {
  ncclScalarDevice = 0,       /* in the communicator's memory; read whenever a reduction runs */
  ncclScalarHostImmediate = 1 /* in host memory; read at once */
} ncclScalarResidence_t;

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

/* Options for a new communicator. Start from NCCL_CONFIG_INITIALIZER, which leaves each one unset.
 * The first three fields let programs built against older and newer headers work. */
typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking; /* 0 or 1; calls block either way */
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
  int launchOrderImplicit;
  int numRmaSig;
  int rmaEagerInit;
  int hostCftMode;
} ncclConfig_t;

#define RCCL_UNSET_2 NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT
#define RCCL_UNSET_4 RCCL_UNSET_2, RCCL_UNSET_2
#define NCCL_CONFIG_INITIALIZER                                                                  \
  {                                                                                              \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                                     \
    RCCL_UNSET_4, NCCL_CONFIG_UNDEF_PTR,                   /* blocking to netName */             \
    RCCL_UNSET_2, NCCL_CONFIG_UNDEF_PTR,                   /* splitShare to commName */          \
    RCCL_UNSET_4, RCCL_UNSET_4, RCCL_UNSET_4, RCCL_UNSET_2 /* collnetEnable to hostCftMode */    \
  }

/* ---- Version and errors ---- */

/* Gives the library's NCCL_VERSION_CODE. */
RCCL_API(ncclResult_t, ncclGetVersion, (int* version));

/* Names a result. */
RCCL_API(const char*, ncclGetErrorString, (ncclResult_t result));

/* Describes the communicator's last error, or with null the process's: stage, fault code, cause, and the
 * rank to blame. The library owns the text. */
RCCL_API(const char*, ncclGetLastError, (ncclComm_t comm));

/* Gives the error that has failed the communicator, or ncclSuccess. Any thread may ask at any time. */
RCCL_API(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* asyncError));

/* ---- Communicators ---- */

/* Makes the id of one new communicator. Hand a copy to each rank; this process must live until they join. */
RCCL_API(ncclResult_t, ncclGetUniqueId, (ncclUniqueId* uniqueId));

/* Joins as `rank` of `nranks`, on the current device, and waits for the others. One thread may join as
 * several ranks inside a group. Ranks may share a GPU. */
RCCL_API(ncclResult_t, ncclCommInitRank, (ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank));

/* The same, with options. `config` may be null. */
RCCL_API(ncclResult_t, ncclCommInitRankConfig,
         (ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config));

/* Makes all `ndev` ranks in this process. Rank i is on devlist[i], or with null on device i. */
RCCL_API(ncclResult_t, ncclCommInitAll, (ncclComm_t* comms, int ndev, const int* devlist));

/* Waits for the rank's queued work. Only queries, Destroy and Abort may follow. */
RCCL_API(ncclResult_t, ncclCommFinalize, (ncclComm_t comm));

/* Frees the handle. Queued work gets RCCL_DESTROY_TIMEOUT seconds; after that it is aborted, and the
 * result is ncclTimeout. What the rank has sent can still be received. */
RCCL_API(ncclResult_t, ncclCommDestroy, (ncclComm_t comm));

/* Ends the rank's work at once and frees the handle. Any thread may call it, whatever has become of the
 * peers; a call that waits in another thread returns an error. */
RCCL_API(ncclResult_t, ncclCommAbort, (ncclComm_t comm));

/* Give the number of ranks, the caller's rank, and its device. */
RCCL_API(ncclResult_t, ncclCommCount, (const ncclComm_t comm, int* count));
RCCL_API(ncclResult_t, ncclCommUserRank, (const ncclComm_t comm, int* rank));
RCCL_API(ncclResult_t, ncclCommCuDevice, (const ncclComm_t comm, int* device));

/* ---- Memory and operators ---- */

/* Allocates a buffer on the current device or, on the host back end, one that peers can reach without
 * an extra copy. Any other buffer works too. */
RCCL_API(ncclResult_t, ncclMemAlloc, (void** ptr, size_t size));

/* Frees a buffer from ncclMemAlloc. Null is accepted. */
RCCL_API(ncclResult_t, ncclMemFree, (void* ptr));

/* Makes an operator that multiplies this rank's input by a scalar of `datatype`, then sums. It serves
 * that type and communicator alone. Each rank may give its own scalar. */
RCCL_API(ncclResult_t, ncclRedOpCreatePreMulSum,
         (ncclRedOp_t* op, void* scalar, ncclDataType_t datatype, ncclScalarResidence_t residence,
          ncclComm_t comm));

/* Frees a created operator. Calls already made with it are not affected. */
RCCL_API(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm));

/* ---- Collectives ----
 *
 * Every rank makes the same calls in the same order, also when the count is zero. Calls that differ give
 * ncclInvalidUsage and fail the communicator. Counts and offsets are in elements, and buffers need only
 * an element's alignment.
 *
 * A call is queued on `stream` and returns without waiting. On the host back end a null stream makes the
 * call, or the enclosing ncclGroupEnd, return once the work is complete.
 */

/* Gives every rank the reduction of all inputs. In place if sendbuff == recvbuff. */
RCCL_API(ncclResult_t, ncclAllReduce,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
          ncclComm_t comm, rcclStream_t stream));

/* The same, and this rank's `bias` joins its result last, before rounding: by `op`, except that it is
 * added after the division of ncclAvg, and added unscaled for a created operator. */
RCCL_API(ncclResult_t, ncclAllReduceWithBias,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
          ncclComm_t comm, rcclStream_t stream, const void* bias));

/* Gives `root` the reduction; elsewhere recvbuff may be null. In place if sendbuff == recvbuff. */
RCCL_API(ncclResult_t, ncclReduce,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
          int root, ncclComm_t comm, rcclStream_t stream));

/* Gives rank i block i of the reduction of nranks * recvcount elements.
 * In place if recvbuff == sendbuff + rank * recvcount. */
RCCL_API(ncclResult_t, ncclReduceScatter,
         (const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype, ncclRedOp_t op,
          ncclComm_t comm, rcclStream_t stream));

/* Gives every rank the input of `root`; elsewhere sendbuff may be null. In place if sendbuff == recvbuff. */
RCCL_API(ncclResult_t, ncclBroadcast,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
          ncclComm_t comm, rcclStream_t stream));

/* ncclBroadcast in place. */
RCCL_API(ncclResult_t, ncclBcast,
         (void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm, rcclStream_t stream));

/* Gives every rank all inputs, in rank order. In place if sendbuff == recvbuff + rank * sendcount. */
RCCL_API(ncclResult_t, ncclAllGather,
         (const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype, ncclComm_t comm,
          rcclStream_t stream));

/* Gives `root` all inputs, in rank order; elsewhere recvbuff may be null.
 * In place if sendbuff == recvbuff + root * count. */
RCCL_API(ncclResult_t, ncclGather,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
          ncclComm_t comm, rcclStream_t stream));

/* Gives rank i block i of the input of `root`; elsewhere sendbuff may be null.
 * In place if recvbuff == sendbuff + root * count. */
RCCL_API(ncclResult_t, ncclScatter,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
          ncclComm_t comm, rcclStream_t stream));

/* Block j of rank i's input becomes block i of rank j's output. A block has `count` elements.
 * In place if sendbuff == recvbuff. */
RCCL_API(ncclResult_t, ncclAlltoAll,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
          rcclStream_t stream));

/* The same, with a count and an offset for each peer's block. The four arrays are in host memory and are
 * read at once. Rank i's sendcounts[j] must equal rank j's recvcounts[i]. */
RCCL_API(ncclResult_t, ncclAlltoAllv,
         (const void* sendbuff, const size_t sendcounts[], const size_t sdispls[], void* recvbuff,
          const size_t recvcounts[], const size_t rdispls[], ncclDataType_t datatype, ncclComm_t comm,
          rcclStream_t stream));

/* RCCL's older spellings of the two calls above. */
RCCL_API(ncclResult_t, ncclAllToAll,
         (const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclComm_t comm,
          rcclStream_t stream));
RCCL_API(ncclResult_t, ncclAllToAllv,
         (const void* sendbuff, const size_t sendcounts[], const size_t sdispls[], void* recvbuff,
          const size_t recvcounts[], const size_t rdispls[], ncclDataType_t datatype, ncclComm_t comm,
          rcclStream_t stream));

/* ---- Point to point, and groups ---- */

/* Sends to a peer are matched, in order, with its receives, which must have the same count and type.
 * A send may wait for its receive, so put calls that must advance together in one group.
 * Inside a group a rank may send to itself. */
RCCL_API(ncclResult_t, ncclSend,
         (const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
          rcclStream_t stream));
RCCL_API(ncclResult_t, ncclRecv,
         (void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
          rcclStream_t stream));

/* The calls that a thread makes between these two start together, at the outermost ncclGroupEnd. That
 * lets one thread drive several ranks. */
RCCL_API(ncclResult_t, ncclGroupStart, (void));
RCCL_API(ncclResult_t, ncclGroupEnd, (void));

/* ---- Extensions ---- */

/* Where a communicator's buffers are. */
typedef enum {
  rcclBackendAuto = 0,
  rcclBackendHost = 1,
  rcclBackendHip = 2,
  rcclBackendCuda = 3
} rcclBackend_t;

/* Chooses the back end of this thread's later communicators and ncclMemAlloc buffers.
 * rcclBackendAuto gives the choice back to RCCL_BACKEND. */
ncclResult_t rcclSetBackend(rcclBackend_t backend);

/* Gives a communicator's back end; never rcclBackendAuto. */
ncclResult_t rcclCommGetBackend(ncclComm_t comm, rcclBackend_t* backend);

/* Gives a program started by `rccl run --ranks N -- PROGRAM` the arguments of its ncclCommInitRank. */
ncclResult_t rcclGetLaunchInfo(ncclUniqueId* id, int* rank, int* ranks);

/* A queue whose work runs in order, in the background. Pass it, cast to rcclStream_t, as the stream of a
 * host communicator. */
typedef struct rcclHostStream* rcclHostStream_t;

ncclResult_t rcclHostStreamCreate(rcclHostStream_t* stream);

/* Returns at once; queued work still runs. */
ncclResult_t rcclHostStreamDestroy(rcclHostStream_t stream);

/* Waits for queued work, and gives the first error since the last synchronize. */
ncclResult_t rcclHostStreamSynchronize(rcclHostStream_t stream);

/* Gives ncclInProgress while work is queued. */
ncclResult_t rcclHostStreamQuery(rcclHostStream_t stream);

/* Queues a callback. It runs on a thread of the library once earlier work has ended, and is told how. */
ncclResult_t rcclHostStreamAddCallback(rcclHostStream_t stream,
                                       void (*callback)(void* data, ncclResult_t status), void* data);

#undef RCCL_API

#ifdef __cplusplus
}
#endif

#endif
