//! The parts of a log line: when, who, and the message.

use std::fmt::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use tracing::field::{Field, Visit};

/// An event's fields. One named `device` fills the line's `[device]` column.
#[derive(Default)]
pub(super) struct Text {
    message: String,
    device: String,
}

impl Text {
    /// `host:pid:tid [device]`.
    pub(super) fn origin(&self) -> String {
        let device = if self.device.is_empty() { "0" } else { &self.device };
        let thread = rustix::thread::gettid().as_raw_nonzero();
        format!("{}:{}:{thread} [{device}]", super::host_name(), std::process::id())
    }
}

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            "device" => write!(self.device, "{value:?}"),
            name => write!(self.message, " {name}={value:?}"),
        };
    }
}

/// Control characters are escaped: text from a user or peer can forge no line and steer no terminal.
impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.chars().try_for_each(|character| match character.is_control() {
            true => write!(formatter, "{}", character.escape_default()),
            false => formatter.write_char(character),
        })
    }
}

/// Local time. The C library's conversions may read `TZ` and take a lock, so it is asked for the
/// zone's offset once, on the thread that starts the logger.
pub(super) struct Clock {
    seconds_east: i64,
}

impl Clock {
    pub(super) fn local() -> Self {
        // SAFETY: all zeros is a valid `tm`, and `localtime_r` keeps neither pointer.
        let local = unsafe {
            let mut local: libc::tm = std::mem::zeroed();
            libc::localtime_r(&unix_seconds(), &mut local);
            local
        };
        Self { seconds_east: local.tm_gmtoff }
    }

    pub(super) fn now(&self) -> String {
        timestamp(unix_seconds() + self.seconds_east)
    }
}

fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}

/// `strftime`'s `%F %T`, of seconds since 1970.
fn timestamp(seconds: i64) -> String {
    let (mut day, time) = (seconds / 86_400, seconds % 86_400);
    let (mut year, mut month) = (1970, 1);
    loop {
        let length = match month {
            2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < length {
            break;
        }
        day -= length;
        (year, month) = if month == 12 { (year + 1, 1) } else { (year, month + 1) };
    }
    format!("{year}-{month:02}-{:02} {:02}:{:02}:{:02}", day + 1, time / 3600, time / 60 % 60, time % 60)
}

#[test]
fn timestamps_follow_the_calendar() {
    assert_eq!(timestamp(0), "1970-01-01 00:00:00");
    assert_eq!(timestamp(951_868_799), "2000-02-29 23:59:59");
    assert_eq!(timestamp(4_107_542_400), "2100-03-01 00:00:00");
}
