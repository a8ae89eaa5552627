//! The logger, in processes of its own: it starts once a process.

use std::process::{Command, Output, Stdio};

use rccl_env::{notice, settings, subsystem};

#[test]
#[ignore = "the other tests run this as their program"]
fn program() {
    extern "C" fn late() {
        tracing::error!(target: subsystem::DESTROY, "at exit");
    }
    if let Err(error) = rccl_env::start_logging().and_then(|()| settings::SOCKET_FAMILY.get()) {
        tracing::error!(target: subsystem::ENV, "{error}");
    }
    rccl_env::log_version("banner");
    (0..2).for_each(|round| notice!("fallback {round}"));
    tracing::info!(target: subsystem::INIT, device = 3, "init\nforged \x1b[2J");
    tracing::info!(target: subsystem::COLL, "collective");
    // SAFETY: `late` does not unwind, and SIGPIPE's default is what a C program has.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::atexit(late);
    }
}

/// The log goes to the error stream, apart from the test harness's own output.
fn run(settings: &[(&str, &str)], errors: Stdio) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "program", "--ignored"]).env_clear().env("NCCL_DEBUG_FILE", "/dev/stderr");
    let output = command.envs(settings.iter().copied()).stderr(errors).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

fn log(settings: &[(&str, &str)]) -> String {
    String::from_utf8(run(settings, Stdio::piped()).stderr).unwrap()
}

#[test]
fn levels_and_subsystems_select_lines() {
    let marks =
        ["ERROR at exit", "ATTN fallback 0", "banner", "WARN NCCL_ODD", "INFO init", "INFO collective"];
    for (level, subsystems, shown) in [
        ("none", "", 0),
        ("", "", 2),
        (" Version ", "", 3),
        ("warn", "all", 4),
        ("INFO", "", 5),
        ("info", "^net", 6),
    ] {
        let log = log(&[("NCCL_DEBUG", level), ("NCCL_DEBUG_SUBSYS", subsystems), ("NCCL_ODD", "1")]);
        assert!(marks[..shown].iter().all(|mark| log.contains(mark)), "{log}");
        assert_eq!(log.lines().filter(|line| !line.is_empty()).count(), shown, "{log}");
    }
}

#[test]
fn control_characters_stay_text() {
    assert!(log(&[("NCCL_DEBUG", "INFO")]).contains(" [3] NCCL INFO init\\nforged \\u{1b}[2J\n"));
}

#[test]
fn bad_values_are_reported_by_the_name_that_was_used() {
    let expected = r#"NCCL_DEBUG="loud" (from the environment) is not valid: expected one of NONE, ERROR"#;
    assert!(log(&[("NCCL_DEBUG", "loud")]).contains(expected));
    assert!(log(&[("HCCL_SOCKET_FAMILY", "7")]).contains(r#"HCCL_SOCKET_FAMILY="7""#));
    assert!(!log(&[("HCCL_SOCKET_FAMILY", "7"), ("NCCL_SOCKET_FAMILY", "af_inet")]).contains("FAMILY"));
}

#[test]
fn a_closed_pipe_does_not_kill_the_program() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run(&[], writer.into());
}

#[test]
fn the_file_name_is_expanded() {
    let folder = env!("CARGO_TARGET_TMPDIR");
    let path = format!("{folder}/log.{}.%p", rccl_env::host_name());
    assert_eq!(log(&[("NCCL_DEBUG_FILE", &format!("{folder}/log.%h.%%p"))]), "");
    assert!(std::fs::read_to_string(&path).unwrap().contains("at exit"));
    std::fs::remove_file(path).unwrap();
}
