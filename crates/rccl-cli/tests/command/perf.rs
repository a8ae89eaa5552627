//! `rccl perf`.

use std::io::{BufRead, BufReader};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::{Outcome, RCCL, rccl, scratch, signal};

fn report(arguments: &str) -> Value {
    Outcome::of(&mut rccl(&format!("perf {arguments} --json"))).json()
}

fn column(report: &Value, name: &str) -> Vec<Value> {
    report["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_table_has_the_columns_of_nccl_tests() {
    let table = Outcome::of(&mut rccl("perf all_reduce --ranks 2 -b 1K -e 4K -n 3")).success();
    let words = |line: &str| line.split_whitespace().map(String::from).collect::<Vec<_>>();
    let heading = words("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong");
    assert!(table.lines().any(|line| words(line) == heading), "{table}");
    let rows: Vec<_> = table.lines().filter(|line| !line.starts_with('#')).map(words).collect();
    assert_eq!(rows.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["1024", "2048", "4096"]);
    assert_eq!(rows[0][1..5], ["256", "float", "sum", "-1"]);
    assert!(rows.iter().all(|row| row.len() == 13 && row[8] == "0" && row[12] == "0"), "{table}");
    assert!(table.contains("# Out of bounds values : 0 OK"), "{table}");
}

#[test]
fn every_collective_is_right_and_has_the_size_and_bus_factor_of_nccl_tests() {
    // Of 300,000 bytes and a bit, the first get 75,001 floats, and the others three shares of 25,000.
    let (whole, divided) = ((300_004, 75_001), (300_000, 25_000));
    for (collectives, (size, count), factor) in [
        ("all_reduce all_reduce_bias", whole, 4.0 / 3.0),
        ("broadcast reduce sendrecv", whole, 1.0),
        ("all_gather reduce_scatter alltoall alltoallv gather scatter", divided, 2.0 / 3.0),
    ] {
        for collective in collectives.split(' ') {
            let report = report(&format!("{collective} --ranks 3 -b 300005 -e 300005 -r all -n 2 -w 1"));
            let row = &report["rows"][0];
            assert_eq!([&report["wrong"], &row["size"], &row["count"]], [0, size, count], "{report}");
            let figure = |name: &str| row["out_of_place"][name].as_f64().unwrap();
            assert!((figure("busbw_gbs") / figure("algbw_gbs") - factor).abs() < 1e-9, "{report}");
            assert!((figure("algbw_gbs") * figure("time_us") * 1e3 / f64::from(size) - 1.0).abs() < 1e-9);
            assert_eq!(row["in_place"].is_null(), matches!(collective, "alltoallv" | "sendrecv"), "{report}");
        }
    }
}

#[test]
fn every_type_and_operator_is_right() {
    for job in ["all_reduce --ranks 1", "all_reduce_bias --ranks 3", "reduce_scatter --ranks 11 --threads"] {
        let report = report(&format!("{job} -d all -o all -b 2K -e 2K -n 1 -w 0"));
        assert_eq!((column(&report, "type").len(), &report["wrong"]), (12 * 5, &0.into()), "{report}");
    }
}

#[test]
fn the_flags_shape_the_sweep() {
    assert_eq!(column(&report("all_reduce -b 0 -e 1K -f 32 -d int8"), "size"), [0, 1, 32, 1024]);
    assert_eq!(column(&report("all_reduce -b 0.5k -e 1200 -i 300 --mem-alloc"), "size"), [512, 812, 1112]);
    assert_eq!(column(&report("reduce -g 3 -e 8 -r all"), "root"), [0, 1, 2]);
    assert_eq!(report("all_reduce -e 8 -c 0")["wrong"], Value::Null);
}

#[test]
fn ranks_are_processes_or_threads_or_those_of_rccl_run() {
    let distinct_pids = |report: Value| {
        let mut pids: Vec<_> =
            report["ranks"].as_array().unwrap().iter().map(|rank| rank["pid"].clone()).collect();
        assert_eq!(pids.len(), 3);
        pids.dedup();
        pids.len()
    };
    assert_eq!(distinct_pids(report("all_reduce -e 8 --ranks 3")), 3);
    assert_eq!(distinct_pids(report("all_reduce -e 8 --ranks 3 --threads")), 1);
    let under_run = |flags: &str| {
        Outcome::of(
            rccl("run --ranks 3 --").arg(RCCL).args(["perf", "all_reduce", "-e8"]).args(flags.split(' ')),
        )
    };
    assert_eq!(distinct_pids(under_run("--json").json()), 3);
    under_run("--ranks 2").assert_fails(1, "`rccl run` started 3");
    under_run("--threads").assert_fails(1, "cannot join");
}

#[test]
fn a_log_stays_out_of_the_json() {
    let outcome = Outcome::of(rccl("perf all_reduce -e 8 --json").env("NCCL_DEBUG", "INFO"));
    assert!(outcome.stderr.contains("INFO"), "{}", outcome.stderr);
    assert_eq!(outcome.json()["wrong"], 0);
}

#[test]
fn a_wrong_library_is_caught() {
    let library = scratch("wrong-library").join("libwrong.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/wrong_library.c");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success()
    );
    let with_library = |job: &str| Outcome::of(rccl(&format!("{job} -b 1M -e 1M -c 3 --lib")).arg(&library));

    let outcome = with_library("perf all_reduce --ranks 1");
    outcome.assert_fails(1, "rank 0: 3 elements were wrong");
    assert!(
        outcome.stdout.contains("(NCCL 2.32.7)") && outcome.stdout.contains(": 3 FAILED"),
        "{}",
        outcome.stdout
    );
    with_library("perf all_reduce --ranks 2").assert_fails(1, "ncclAllGather gave wrong data");
    with_library("perf alltoallv --ranks 1").assert_fails(1, "has no ncclAlltoAllv");
    Outcome::of(rccl("run -n 1").args([RCCL, "perf", "reduce", "--lib"]).arg(&library))
        .assert_fails(1, "cannot use the id of `rccl run`");
}

#[test]
fn a_dead_rank_ends_the_run_with_its_cause() {
    let mut child = rccl("perf all_reduce --ranks 3 -e 8 -n 4000000000").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("#  Rank  1")).unwrap();
    signal(line.split_whitespace().nth(4).unwrap().parse().unwrap(), Signal::KILL);
    let outcome = Outcome::await_end(child);
    assert_ne!(outcome.code, Some(0));
    assert!(outcome.stderr.contains("culprit: rank 1"), "{}", outcome.stderr);
}

#[test]
fn bad_arguments_are_refused() {
    for (arguments, code, message) in [
        ("all_reduse", 2, "all_reduce"),
        ("all_reduce --ranks 0", 2, "1..=1024"),
        ("all_reduce -b 4X", 2, "number of bytes"),
        ("all_reduce -e inf", 2, "number of bytes"),
        ("all_reduce -f 1", 2, "--stepfactor"),
        ("all_reduce -f 2 -i 8", 2, "cannot be used with"),
        ("all_reduce -n 0", 2, "--iters"),
        ("all_reduce -d complex", 2, "bfloat16"),
        ("all_reduce -i 0", 1, "at least 1 byte"),
        ("all_reduce -b 2M -e 1M", 1, "above the greatest"),
        ("all_reduce -e 1024G", 1, "this machine has"),
        ("reduce --ranks 2 -r 2", 1, "below the number of ranks"),
        ("all_reduce -G 1", 1, "-G needs a GPU"),
        ("all_reduce --lib /no/such.so", 1, "cannot load /no/such.so"),
        ("all_reduce --lib libm.so.6", 1, "not an NCCL library"),
    ] {
        Outcome::of(&mut rccl(&format!("perf {arguments}"))).assert_fails(code, message);
    }
}
