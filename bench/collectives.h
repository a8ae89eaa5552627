/* Each collective three ways: as NCCL spells it, as MPI spells it, and what it must leave in the output.
 *
 * A call's size is that of its largest buffer, as in nccl-tests. Rank 0 is the root. Calls are out of place
 * in both libraries, except broadcast, which MPI has only in place. */
#pragma once

#include <mpi.h>

#include "pattern.h"

enum { MAX_RANKS = 8, ROOT = 0 };

typedef enum {
    ALL_REDUCE,
    BROADCAST,
    REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALLTOALL,
    ALLTOALLV,
    GATHER,
    SCATTER,
    EXCHANGE,
    PING_PONG,
} Collective;

static const char* const COLLECTIVES[] = {
    "all_reduce", "broadcast", "reduce",  "all_gather", "reduce_scatter", "alltoall",
    "alltoallv",  "gather",    "scatter", "exchange",   "ping_pong",      NULL,
};

static int rank, ranks;
static void* communicator;

typedef struct {
    Collective collective;
    Type type;
    void *input, *output;
    /* Elements in the largest buffer, and in one rank's share of it. */
    size_t count, share;
    /* For alltoallv, which sends each peer as much as it receives from it. MPI wants the same as ints. */
    size_t counts[MAX_RANKS], offsets[MAX_RANKS];
    int mpi_counts[MAX_RANKS], mpi_offsets[MAX_RANKS];
} Call;

/* Where the block for `to` starts in the alltoallv input of `from`. Blocks are half a share or one and a half. */
static size_t uneven_offset(size_t share, int from, int to) {
    size_t first = from % 2 ? share + share / 2 : share - share / 2;
    return to / 2 * 2 * share + to % 2 * first;
}

static Call describe_call(Collective collective, Type type, size_t bytes, void* input, void* output) {
    Call call = {.collective = collective, .type = type, .input = input, .output = output};
    call.count = bytes / element_size(type);
    call.share = call.count / ranks;
    for (int peer = 0; peer < ranks; peer++) {
        size_t offset = uneven_offset(call.share, rank, peer);
        call.mpi_offsets[peer] = call.offsets[peer] = offset;
        call.mpi_counts[peer] = call.counts[peer] = uneven_offset(call.share, rank, peer + 1) - offset;
    }
    return call;
}

/* Every rank writes as much, whether or not its input is used, so that none waits for another's writing. */
static void write_input(const Call* call, uint32_t generation) {
    int gathers = call->collective == ALL_GATHER || call->collective == GATHER;
    write_pattern(call->input, gathers ? call->share : call->count, input_of(call->type, generation, rank, 0));
}

static void call_nccl(const Call* call) {
    void *in = call->input, *out = call->output, *comm = communicator;
    size_t count = call->count, share = call->share;
    Type type = call->type;
    switch (call->collective) {
    case ALL_REDUCE: NCCL(AllReduce, in, out, count, type, SUM, comm, NULL); break;
    case BROADCAST:
        if (rank == ROOT) out = in;
        NCCL(Broadcast, out, out, count, type, ROOT, comm, NULL);
        break;
    case REDUCE: NCCL(Reduce, in, out, count, type, SUM, ROOT, comm, NULL); break;
    case ALL_GATHER: NCCL(AllGather, in, out, share, type, comm, NULL); break;
    case REDUCE_SCATTER: NCCL(ReduceScatter, in, out, share, type, SUM, comm, NULL); break;
    case ALLTOALL: NCCL(AlltoAll, in, out, share, type, comm, NULL); break;
    case ALLTOALLV:
        NCCL(AlltoAllv, in, call->counts, call->offsets, out, call->counts, call->offsets, type, comm, NULL);
        break;
    case GATHER: NCCL(Gather, in, out, share, type, ROOT, comm, NULL); break;
    case SCATTER: NCCL(Scatter, in, out, share, type, ROOT, comm, NULL); break;
    case EXCHANGE:
        NCCL(GroupStart);
        NCCL(Send, in, count, type, rank ^ 1, comm, NULL);
        NCCL(Recv, out, count, type, rank ^ 1, comm, NULL);
        NCCL(GroupEnd);
        break;
    case PING_PONG:
        if (rank % 2 == 0) NCCL(Send, in, count, type, rank ^ 1, comm, NULL);
        NCCL(Recv, out, count, type, rank ^ 1, comm, NULL);
        if (rank % 2 == 1) NCCL(Send, in, count, type, rank ^ 1, comm, NULL);
        break;
    }
}

/* f32 only. MPI ends the job on an error. */
static void call_mpi(const Call* call) {
    void *in = call->input, *out = call->output;
    int count = call->count, share = call->share;
    MPI_Datatype type = MPI_FLOAT;
    MPI_Comm comm = MPI_COMM_WORLD;
    switch (call->collective) {
    case ALL_REDUCE: MPI_Allreduce(in, out, count, type, MPI_SUM, comm); break;
    case BROADCAST: MPI_Bcast(rank == ROOT ? in : out, count, type, ROOT, comm); break;
    case REDUCE: MPI_Reduce(in, out, count, type, MPI_SUM, ROOT, comm); break;
    case ALL_GATHER: MPI_Allgather(in, share, type, out, share, type, comm); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, share, type, MPI_SUM, comm); break;
    case ALLTOALL: MPI_Alltoall(in, share, type, out, share, type, comm); break;
    case ALLTOALLV:
        MPI_Alltoallv(in, call->mpi_counts, call->mpi_offsets, type, out, call->mpi_counts, call->mpi_offsets,
                      type, comm);
        break;
    case GATHER: MPI_Gather(in, share, type, out, share, type, ROOT, comm); break;
    case SCATTER: MPI_Scatter(in, share, type, out, share, type, ROOT, comm); break;
    case EXCHANGE:
        MPI_Sendrecv(in, count, type, rank ^ 1, 0, out, count, type, rank ^ 1, 0, comm, MPI_STATUS_IGNORE);
        break;
    case PING_PONG:
        if (rank % 2 == 0) MPI_Send(in, count, type, rank ^ 1, 0, comm);
        MPI_Recv(out, count, type, rank ^ 1, 0, comm, MPI_STATUS_IGNORE);
        if (rank % 2 == 1) MPI_Send(in, count, type, rank ^ 1, 0, comm);
        break;
    }
}

/* MPI's other way to write an exchange, which at some sizes is much the faster. */
static void call_mpi_isend(const Call* call) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Isend(call->input, call->count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(call->output, call->count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
}

/* How many elements of this rank's output are wrong, after a call on the inputs of `generation`. */
static size_t check_output(const Call* call, uint32_t generation) {
    const void* out = call->output;
    size_t count = call->count, share = call->share, wrong = 0;
    Type type = call->type;
    if (rank != ROOT && (call->collective == REDUCE || call->collective == GATHER)) return 0;
    switch (call->collective) {
    case ALL_REDUCE:
    case REDUCE: return count_wrong(out, 0, count, sum_of(type, generation, ranks, 0));
    case REDUCE_SCATTER: return count_wrong(out, 0, share, sum_of(type, generation, ranks, rank * share));
    case BROADCAST: return count_wrong(rank == ROOT ? call->input : out, 0, count, input_of(type, generation, ROOT, 0));
    case SCATTER: return count_wrong(out, 0, share, input_of(type, generation, ROOT, rank * share));
    case EXCHANGE:
    case PING_PONG: return count_wrong(out, 0, count, input_of(type, generation, rank ^ 1, 0));
    case ALL_GATHER:
    case GATHER:
    case ALLTOALL:
        for (int peer = 0; peer < ranks; peer++) {
            size_t first = call->collective == ALLTOALL ? rank * share : 0;
            wrong += count_wrong(out, peer * share, share, input_of(type, generation, peer, first));
        }
        break;
    case ALLTOALLV:
        for (int peer = 0; peer < ranks; peer++) {
            Pattern sent = input_of(type, generation, peer, uneven_offset(share, peer, rank));
            wrong += count_wrong(out, call->offsets[peer], call->counts[peer], sent);
        }
        break;
    }
    return wrong;
}
