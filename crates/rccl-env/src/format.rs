//! The types that settings have, and how each is read from text.
//!
//! Parsers are pure. They are handed trimmed text, which is empty only where the default is.

#![forbid(unsafe_code)]

use std::time::Duration;

use crate::subsystem::Subsystems;

/// How a value is written.
pub(crate) struct Format<T> {
    /// Completes the sentence "expected ...".
    pub(crate) accepted: fn() -> String,
    pub(crate) parse: fn(&str) -> Option<T>,
}

pub(crate) const TEXT: Format<Option<String>> =
    Format { accepted: || "any text".into(), parse: |text| Some((!text.is_empty()).then(|| text.into())) };

/// NCCL ignores limits below 1, so scripts write 0 or -1 for "no limit".
pub(crate) const LIMIT: Format<Option<u32>> = Format {
    accepted: || "an integer; one below 1 counts as unset".into(),
    parse: |text| {
        let value = if text.is_empty() { 0 } else { integer(text)? };
        Some((value > 0).then(|| u32::try_from(value).unwrap_or(u32::MAX)))
    },
};

/// `None` is no limit. Otherwise the duration can be added to the clock without overflow.
pub(crate) const TIMEOUT: Format<Option<Duration>> = Format {
    accepted: || "seconds, with a fraction if wanted; 0 waits for ever".into(),
    parse: |text| {
        const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
        let seconds = integer(text).map(|whole| whole as f64).or_else(|| text.parse().ok())?;
        (seconds.is_finite() && seconds >= 0.0)
            .then(|| (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(CENTURY))))
    },
};

pub(crate) const SWITCH: Format<Option<bool>> = Format {
    accepted: || "0 or 1".into(),
    parse: |text| match text {
        "" => Some(None),
        _ => integer(text).filter(|value| matches!(value, 0 | 1)).map(|value| Some(value == 1)),
    },
};

pub(crate) const INDEX: Format<Option<u32>> = Format {
    accepted: || "an integer from 0 on".into(),
    parse: |text| if text.is_empty() { Some(None) } else { integer(text)?.try_into().ok().map(Some) },
};

pub(crate) const ID: Format<Option<[u8; 128]>> = Format {
    accepted: || "256 hexadecimal digits".into(),
    parse: |text| if text.is_empty() { Some(None) } else { hex::FromHex::from_hex(text).ok().map(Some) },
};

pub(crate) const SUBSYSTEMS: Format<Subsystems> =
    Format { accepted: Subsystems::accepted, parse: Subsystems::parse };

pub(crate) const INTERFACES: Format<Option<InterfaceFilter>> = Format {
    accepted: || {
        "a comma-separated list of name prefixes; a leading ^ excludes them, and a leading = (or ^=) \
         matches whole names"
            .into()
    },
    parse: |text| if text.is_empty() { Some(None) } else { InterfaceFilter::parse(text).map(Some) },
};

/// Declares an enum and, as its `FORMAT`, the words that name its variants in any letter case.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub(crate) const FORMAT: Format<Self> = Format {
                accepted: || format!("one of {}", [$($word),*].join(", ")),
                parse: |text| {
                    let mut words = [$(($word, Self::$variant)),*].into_iter();
                    words.find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value)
                },
            };
        }
    };
}

choice! {
    /// Where buffers live.
    Backend {
        /// A GPU if there is one, else the host.
        Auto = "auto",
        /// AMD GPUs.
        Hip = "hip",
        /// NVIDIA GPUs.
        Cuda = "cuda",
        /// Host memory.
        Host = "host",
    }
}

choice! {
    /// The widest SIMD instructions that may be used, widest first.
    CpuFeatures {
        /// Whatever the processor has.
        Auto = "auto",
        /// Up to AVX-512.
        Avx512 = "avx512",
        /// Up to AVX2.
        Avx2 = "avx2",
        /// Only what every processor of the architecture has.
        Portable = "portable",
    }
}

choice! {
    /// How much is logged. Each level includes those before it.
    Level {
        /// Nothing.
        None = "NONE",
        /// Failures, and notices of fallbacks.
        Error = "ERROR",
        /// The library's version.
        Version = "VERSION",
        /// Unusual conditions.
        Warn = "WARN",
        /// As `Warn`: notices are shown from `Error` on.
        Attention = "ATTN",
        /// What the library decides and does.
        Info = "INFO",
        /// As `Info`.
        Abort = "ABORT",
        /// Single calls.
        Trace = "TRACE",
    }
}

choice! {
    /// Which IP addresses may be used.
    AddressFamily {
        /// Either kind.
        Any = "AF_UNSPEC",
        /// IPv4 only.
        V4 = "AF_INET",
        /// IPv6 only.
        V6 = "AF_INET6",
    }
}

/// A choice of network interfaces by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfaceFilter {
    excludes: bool,
    exact: bool,
    names: Vec<String>,
}

impl InterfaceFilter {
    /// Reads `NCCL_SOCKET_IFNAME`'s syntax. A list with no name in it is refused.
    pub fn parse(text: &str) -> Option<Self> {
        let (excludes, text) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
        let (exact, text) = text.strip_prefix('=').map_or((false, text), |rest| (true, rest));
        let names: Vec<_> = items(text).map(String::from).collect();
        (!names.is_empty()).then_some(Self { excludes, exact, names })
    }

    /// `None` if the interface is ruled out; else its place in the list, where lower is better.
    pub fn preference(&self, interface: &str) -> Option<usize> {
        let matches =
            |name: &String| if self.exact { interface == name } else { interface.starts_with(name) };
        let place = self.names.iter().position(matches);
        if self.excludes { place.is_none().then_some(0) } else { place }
    }
}

/// The non-empty items of a comma-separated list.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// An integer in the notation of C's `strtoll` with base 0. Trailing text and overflow are refused:
/// to read `8M` as 8 would hide a mistake.
fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    i64::try_from(if text.starts_with('-') { -magnitude } else { magnitude }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_follow_c() {
        for (text, value) in [("0", 0), ("+12", 12), ("-0x10", -16), ("0XfF", 255), ("010", 8)] {
            assert_eq!(integer(text), Some(value), "{text}");
        }
        assert_eq!(integer("-9223372036854775808"), Some(i64::MIN));
        for text in ["", "-", "0x", "08", "8M", "--1", "0x-1", "1.0", "9223372036854775808", "é"] {
            assert_eq!(integer(text), None, "{text}");
        }
    }

    #[test]
    fn limits_below_one_are_unset() {
        assert_eq!(["", "0", "-1", "0x10"].map(LIMIT.parse), [None, None, None, Some(16)].map(Some));
    }

    #[test]
    fn timeouts_take_fractions_and_never_overflow() {
        assert_eq!((TIMEOUT.parse)("0.25"), Some(Some(Duration::from_millis(250))));
        assert_eq!((TIMEOUT.parse)("0"), Some(None));
        let longest = (TIMEOUT.parse)("1e300").flatten().unwrap();
        assert!(std::time::Instant::now().checked_add(longest).is_some());
        assert_eq!(["-1", "nan", "inf", "5s"].map(TIMEOUT.parse), [None; 4]);
    }

    #[test]
    fn interface_filters_rank_and_exclude() {
        let places =
            |text| ["eth0", "eth01", "ib0"].map(|name| InterfaceFilter::parse(text)?.preference(name));
        assert_eq!(places("ib, eth"), [Some(1), Some(1), Some(0)]);
        assert_eq!(places("=eth0"), [Some(0), None, None]);
        assert_eq!(places("^eth"), [None, None, Some(0)]);
        assert_eq!(places("^=eth0"), [None, Some(0), Some(0)]);
        assert_eq!(InterfaceFilter::parse("^,"), None);
    }
}
