/* Prints the numbers and layouts that a program takes from its NCCL header: ours, or with -DNVIDIA theirs. */

#ifdef NVIDIA
#include <nccl.h>
#else
#include <rccl/rccl.h>
#endif

#include <stddef.h>
#include <stdio.h>

#ifdef __HIP_PLATFORM_AMD__
/* Under ROCm the prototypes must be RCCL's exactly. */
ncclResult_t (*all_gather)(const void*, void*, size_t, ncclDataType_t, ncclComm_t, hipStream_t) = ncclAllGather;
#endif

#define SHOW(value) printf("line %d: %lld\n", __LINE__, (long long)(value));
#define SHOW4(a, b, c, d) SHOW(a) SHOW(b) SHOW(c) SHOW(d)
#define FIELD(name) printf(#name " at %zu = %lld\n", offsetof(ncclConfig_t, name), (long long)config.name);
#define FIELD4(a, b, c, d) FIELD(a) FIELD(b) FIELD(c) FIELD(d)

int main(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  SHOW4(ncclSuccess, ncclUnhandledCudaError, ncclSystemError, ncclInternalError)
  SHOW4(ncclInvalidArgument, ncclInvalidUsage, ncclRemoteError, ncclInProgress)
  SHOW4(ncclTimeout, ncclNumResults, ncclScalarDevice, ncclScalarHostImmediate)
  SHOW4(ncclInt8, ncclChar, ncclUint8, ncclInt32)
  SHOW4(ncclInt, ncclUint32, ncclInt64, ncclUint64)
  SHOW4(ncclFloat16, ncclHalf, ncclFloat32, ncclFloat)
  SHOW4(ncclFloat64, ncclDouble, ncclBfloat16, ncclFloat8e4m3)
  SHOW4(ncclFloat8e5m2, ncclNumTypes, ncclSum, ncclProd)
  SHOW4(ncclMax, ncclMin, ncclAvg, ncclNumOps)
  SHOW4(ncclMaxRedOp, NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO)
  SHOW4(sizeof(ncclUniqueId), sizeof(ncclResult_t), sizeof(ncclDataType_t), sizeof(ncclRedOp_t))
  SHOW4(NCCL_VERSION(2, 8, 4), NCCL_VERSION(2, 31, 2), config.size == sizeof config, config.magic)
  SHOW(config.version == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH))
  FIELD4(blocking, cgaClusterSize, minCTAs, maxCTAs)
  FIELD4(netName, splitShare, trafficClass, commName)
  FIELD4(collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs)
  FIELD4(nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode, numRmaCtx)
  FIELD4(maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig)
  FIELD(rmaEagerInit)
  FIELD(hostCftMode)
  return 0;
}
