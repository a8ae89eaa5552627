//! One setting: its declaration, and the look-up of its value.
//!
//! [`Setting::get`] reads the environment, which races with the host program's `setenv`. So it is
//! called only on a thread that the program lent us; our own threads are handed the values.

use std::fmt;

/// What the table says of a setting, whatever its type.
#[derive(Debug)]
pub struct Declaration {
    /// The variable's name.
    pub name: &'static str,
    /// Other names for it, which count in this order when the name itself is unset.
    pub aliases: &'static [&'static str],
    /// The default, as a user would write it; empty for "unset".
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
    pub(crate) accepted: fn() -> String,
}

impl Declaration {
    /// The values that it takes, in words.
    pub fn accepted(&self) -> String {
        (self.accepted)()
    }

    /// The name, then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    fn look_up(&self) -> (&'static str, String, Source) {
        let set = self.names().find_map(|name| {
            let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
            (!value.is_empty()).then_some((name, value, Source::Environment))
        });
        set.unwrap_or_else(|| (self.name, self.default.into(), Source::Default))
    }
}

/// A row of the table, with values of type `T`.
pub struct Setting<T> {
    pub(crate) declaration: Declaration,
    pub(crate) parse: fn(&str) -> Option<T>,
}

impl<T> Setting<T> {
    /// The current value. Call this on a caller's thread only, and off the hot path.
    pub fn get(&self) -> Result<T, SettingError> {
        let (name, value, origin) = self.declaration.look_up();
        (self.parse)(&value).ok_or_else(|| SettingError {
            name,
            value,
            origin,
            expected: self.declaration.accepted(),
        })
    }

    /// The error for a value that is well formed but cannot be used here; `expected` says what can.
    pub fn refuse(&self, expected: impl Into<String>) -> SettingError {
        let (name, value, origin) = self.declaration.look_up();
        SettingError { name, value, origin, expected: expected.into() }
    }
}

/// Where a value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The table.
    Default,
    /// The process's environment.
    Environment,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Default => "the default",
            Self::Environment => "the environment",
        })
    }
}

/// A value that a setting does not accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={} (from {origin}) is not valid: expected {expected}", shown(value))]
pub struct SettingError {
    name: &'static str,
    value: String,
    origin: Source,
    expected: String,
}

/// A long value is left out: a slightly damaged unique id would still give away the job's secret.
fn shown(value: &str) -> String {
    if value.len() > 128 { format!("<{} bytes>", value.len()) } else { format!("{value:?}") }
}
