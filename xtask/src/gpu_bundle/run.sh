#!/bin/bash
# Runs the GPU benchmarks and tests of this bundle, in under 5 minutes. It needs a GPU driver, and no network.
#
#     ./run.sh [--simulated]
#
# Logs go to $OUT, or else to a new temporary folder. The status is 0 if every step of ours passed; a rival
# library that is absent or fails is only reported. --simulated is a short run for the simulated driver.
set -u

bundle=$(cd "$(dirname "$0")" && pwd)
rccl=$bundle/bin/rccl
ours=$bundle/lib/librccl.so
failed=()

# Seconds since the start. The tests get whatever the benchmarks leave.
BENCHMARKS_END=115
TESTS_START_NO_MORE=265
END=290

case ${1-} in
"")
    rank_counts=(2 4 8) sizes=(-b 16 -e 64M -f 4) eager=(-n 200) graph=(-n 50 -G 20) tests=()
    ;;
--simulated)
    rank_counts=(2) sizes=(-b 16 -e 1K -f 8) eager=(-n 2 -w 1) graph=(-n 2 -w 1 -G 2)
    tests=(--simulated -- --exact collectives::one_rank)
    ;;
*)
    echo "usage: $0 [--simulated]" >&2
    exit 2
    ;;
esac

logs=${OUT:-$(mktemp -d)} && mkdir -p "$logs" && scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
: >"$logs/summary.txt"

say() { printf '%s\n' "$*" | tee -a "$logs/summary.txt"; }

# step NAME SECONDS DEADLINE COMMAND...: runs the command into NAME.log, within both limits.
step() {
    local name=$1 log=$logs/$1.log seconds=$(($3 - SECONDS < $2 ? $3 - SECONDS : $2)) status
    shift 3
    if ((seconds <= 0)); then
        say "$name: not run, for lack of time"
        return 1
    fi
    timeout --kill-after=3 "$seconds" "$@" </dev/null >"$log" 2>&1 && return
    status=$?
    ((status == 124 || status == 137)) && status="$status, stopped after $seconds s"
    say "$name: failed (status $status); its log ends:"
    say "$(tail -n 12 "$log" | cut -c -300 | sed 's/^/    /')"
    return 1
}

# The libraries to compare with: the bundled one, or else those installed in the usual places.
rival_candidates() {
    if [[ -f $bundle/rival.so.gz ]]; then
        gzip -dc "$bundle/rival.so.gz" >"$scratch/rival.so" && echo "$scratch/rival.so"
    elif [[ $backend == hip ]]; then
        ls "${ROCM_PATH:-/opt/rocm}"/lib/librccl.so.1
    else
        PATH=$PATH:/sbin ldconfig -p | awk '$1 == "libnccl.so.2" { print $NF }'
        ls {/usr,/usr/local,/opt/*,"${VIRTUAL_ENV:-/usr}",~/.local}/lib/python3*/*-packages/nvidia/nccl/lib/libnccl.so.2
    fi 2>/dev/null
}

# Sets `rival` to the first candidate that can run several ranks on one GPU, which came with NCCL 2.30.
find_rival() {
    local candidate version index=0
    rival=
    while read -r candidate; do
        step "rival-$((++index))" 20 $BENCHMARKS_END \
            "$rccl" perf all_reduce --threads --ranks 1 -e 8 --lib "$candidate" || continue
        version=$(sed -n 's/^# all_reduce: .*(NCCL \([0-9.]*\)).*/\1/p' "$logs/rival-$index.log")
        if printf '%s\n' 2.30 "$version" | sort --version-sort --check=quiet; then
            rival=$candidate
            say "rival: NCCL $version, $candidate"
            return
        fi
        say "NCCL $version, $candidate, is too old to run several ranks on one GPU"
    done < <(rival_candidates | awk '!seen[$0]++')
    say "rival: none usable on this machine; \`cargo xtask gpu-bundle --nccl PATH\` bundles one"
}

# compare NAME OUR_LOG RIVAL_LOG: prints the out-of-place times, and records the mean ratio up to 1 MiB.
compare() {
    say "$(awk -v name="$1" -v means="$scratch/means" '
        BEGIN { printf "\n%s\n%10s %10s %10s %7s\n", name, "bytes", "ours, us", "rival, us", "ratio" }
        NF != 13 || $1 !~ /^[0-9]+$/ { next }
        FILENAME == ARGV[1] { rival[$1] = $6; next }
        !($1 in rival) { printf "%10d %10.2f\n", $1, $6; next }
        {
            printf "%10d %10.2f %10.2f %7.2f\n", $1, $6, rival[$1], rival[$1] / $6
            if ($1 <= 1048576) { sum += log(rival[$1] / $6); count++ }
        }
        END { if (count) print name, exp(sum / count) >> means }' "$3" "$2")"
}

# All-reduce with the ranks as threads on one GPU. That compares protocols, launch cost and memory traffic,
# and says nothing about the links between GPUs.
benchmark() {
    local visible=${CUDA_VISIBLE_DEVICES:-0} ranks mode name flags limit rival_log
    [[ $backend == hip ]] && visible=${HIP_VISIBLE_DEVICES:-$visible}
    local -x CUDA_VISIBLE_DEVICES=${visible%%,*} HIP_VISIBLE_DEVICES=${visible%%,*}
    find_rival
    for ranks in "${rank_counts[@]}"; do
        # Beyond two ranks, NCCL's usual number of blocks does not fit on one GPU, and it hangs.
        limit=()
        ((ranks > 2)) && limit=("NCCL_MAX_CTAS=$((128 / ranks))")
        for mode in eager graph; do
            name=$ranks-ranks-$mode rival_log=/dev/null
            flags=(perf all_reduce --threads --ranks "$ranks" "${sizes[@]}")
            [[ $mode == eager ]] && flags+=("${eager[@]}") || flags+=("${graph[@]}")
            if ! step "ours-$name" 20 $BENCHMARKS_END "$rccl" "${flags[@]}" --lib "$ours"; then
                failed+=("ours-$name")
                continue
            fi
            [[ $rival ]] && step "rival-$name" 20 $BENCHMARKS_END \
                env NCCL_MULTI_RANK_GPU_ENABLE=1 "${limit[@]}" "$rccl" "${flags[@]}" --lib "$rival" &&
                rival_log=$logs/rival-$name.log
            compare "$name" "$logs/ours-$name.log" "$rival_log"
        done
    done
    [[ -s $scratch/means ]] && say "$(awk '
        BEGIN { print "\nspeed against the rival up to 1 MiB, geometric mean" }
        { printf "%-16s %6.2fx\n", $1, $2; sum += log($2) }
        END { printf "%-16s %6.2fx\n", "all of these", exp(sum / NR) }' "$scratch/means")"
}

# Every rank is on this machine.
export NCCL_SOCKET_IFNAME=lo

step info 20 $END "$rccl" info || exit 1
say "$(cat "$logs/info.log")"$'\n'
backend=$(sed -n 's/^new communicators use the \(hip\|cuda\) back end$/\1/p' "$logs/info.log")
if [[ ! $backend ]]; then
    say "FAILED: there is no usable GPU"
    exit 1
fi

benchmark
say ""
step tests $END $END "$bundle/bin/rccl-tests" --dist "$bundle" --backend "$backend" \
    --time-limit $((TESTS_START_NO_MORE - SECONDS)) "${tests[@]}" || failed+=(tests)
say "$(grep '^test result' "$logs/tests.log")"

say "took $SECONDS s; the logs are in $logs"
if ((${#failed[@]} > 0)); then
    say "FAILED: ${failed[*]}"
    exit 1
fi
say PASSED
