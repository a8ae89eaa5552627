//! Checks that each crate depends only on crates in lower layers.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::shell;

/// The layers, from the top. Crates of one layer do not know each other.
const LAYERS: &[&[&str]] = &[
    &["rccl-cli"],
    &["rccl-ffi"],
    &["rccl-core"],
    &["rccl-bootstrap"],
    &["rccl-diag"],
    &["rccl-algo"],
    &["rccl-device"],
    &["rccl-env", "rccl-sim"],
    &["rccl-kernels"],
];

/// Crates that stand outside the product, as a user's program does, and share no code with it.
const OUTSIDERS: &[&str] = &["rccl-tests", "xtask"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// Present for the workspace's own crates.
    path: Option<String>,
}

/// Fails, naming each forbidden edge, if there is any.
pub(crate) fn check() -> Result<()> {
    let metadata = shell::output(&mut shell::cargo("metadata --no-deps --format-version 1"))?;
    let faults = faults(&serde_json::from_str::<Metadata>(&metadata)?.packages);
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn faults(packages: &[Package]) -> Vec<String> {
    let depth = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let mut faults = Vec::new();
    for Package { name, dependencies } in packages {
        if depth(name).is_none() && !OUTSIDERS.contains(&name.as_str()) {
            faults.push(format!("{name} has no layer: give it one in {}", file!()));
        }
        for dependency in dependencies.iter().filter(|dependency| dependency.path.is_some()) {
            if depth(name).zip(depth(&dependency.name)).is_none_or(|(user, used)| user >= used) {
                faults.push(format!("{name} must not depend on {}", dependency.name));
            }
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults_of(user: &str, used: &str) -> usize {
        let dependencies = vec![Dependency { name: used.into(), path: Some(String::new()) }];
        faults(&[Package { name: user.into(), dependencies }]).len()
    }

    #[test]
    fn only_downward_edges_pass() {
        assert_eq!(faults_of("rccl-core", "rccl-kernels"), 0);
        assert_eq!(faults_of("rccl-diag", "rccl-bootstrap"), 1);
        assert_eq!(faults_of("rccl-tests", "rccl-kernels"), 1);
        assert_eq!(faults_of("rccl-new", "rccl-kernels"), 2);
    }
}
