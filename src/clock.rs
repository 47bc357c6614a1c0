//! The wall clock, in the unit of databases' commit times.

pub fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
