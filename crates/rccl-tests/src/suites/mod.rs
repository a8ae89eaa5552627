//! The tests, a topic to a file.

use crate::rig::Scope;

/// Lists a module's tests, under the [`Scope`] of each.
macro_rules! tests {
    ($($scope:ident: $($name:ident),+;)+) => {
        pub(super) const TESTS: &[super::Test] = &[$($(super::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            scope: crate::rig::Scope::$scope,
            run: $name,
        }),+),+];
    };
}

mod abi;
mod abort;
mod arguments;
mod arithmetic;
mod collectives;
mod departure;
mod devices;
mod graphs;
mod groups;
mod guest;
mod huge;
mod init;
mod launches;
mod memory;
mod mismatch;
mod namespaces;
mod replays;
mod resources;
mod streams;

/// One test.
pub(crate) struct Test {
    path: &'static str,
    pub scope: Scope,
    pub run: fn(),
}

impl Test {
    /// Its module's name and its own.
    pub(crate) fn name(&self) -> &'static str {
        &self.path[module_path!().len() + 2..]
    }
}

/// Every test. Those that tell most come first, in case time runs out.
pub(crate) fn all() -> impl Iterator<Item = &'static Test> {
    [
        collectives::TESTS,
        arithmetic::TESTS,
        graphs::TESTS,
        replays::TESTS,
        streams::TESTS,
        groups::TESTS,
        memory::TESTS,
        mismatch::TESTS,
        departure::TESTS,
        abort::TESTS,
        devices::TESTS,
        launches::TESTS,
        arguments::TESTS,
        init::TESTS,
        guest::TESTS,
        resources::TESTS,
        abi::TESTS,
        namespaces::TESTS,
        huge::TESTS,
    ]
    .into_iter()
    .flatten()
}
