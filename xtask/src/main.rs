//! Builds, tests and checks the workspace.

fn main() {}
