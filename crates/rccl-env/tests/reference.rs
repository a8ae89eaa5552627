//! `docs/settings.md` is generated from the table, and must not drift from it.

use std::fmt::Write;

use rccl_env::settings;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");

const INTRODUCTION: &str = "\
<!-- Generated from crates/rccl-env/src/settings.rs: UPDATE_DOCS=1 cargo test -p rccl-env --test reference -->
# Settings

Settings are environment variables. The logging ones are read once a process, the others by each call that needs them.

- Keywords take any letter case. Spaces around a value are ignored, and an empty value means the default.
- Integers are written as in C: `16`, `0x10` or `020`.
- A bad value fails the call with `EI0001`, which gives the name, the value and what is accepted.
- An alias counts only when the first name is unset.
- Any other `NCCL_` or `RCCL_` variable has no effect. `NCCL_DEBUG=WARN` lists those that are set.

| Name and aliases | Default | Values | Meaning |
|---|---|---|---|
";

#[test]
fn the_page_matches_the_table() {
    let mut page = String::from(INTRODUCTION);
    for row in settings::ALL {
        let names: Vec<_> = row.names().map(|name| format!("`{name}`")).collect();
        let default = if row.default.is_empty() { "unset".into() } else { format!("`{}`", row.default) };
        writeln!(page, "| {} | {default} | {} | {} |", names.join(", "), row.accepted(), row.meaning)
            .unwrap();
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page,
        "docs/settings.md is out of date: run UPDATE_DOCS=1 cargo test -p rccl-env --test reference"
    );
}
