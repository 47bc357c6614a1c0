//! Dates and times in ISO 8601, zero dates and all. Only a TIMESTAMP passes through a calendar.

use crate::wire::{Malformed, Parsed, big_endian, little_endian};

/// The last `count` digits.
#[inline]
pub fn push_digits(mut number: u64, count: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + count, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
}

#[inline]
fn push_three([first, second, third]: [u64; 3], first_count: usize, mark: u8, out: &mut Vec<u8>) {
    let pair = |number: u64| [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8];
    let ([a, b], [c, d], [e, f], [g, h]) = (pair(first / 100), pair(first), pair(second), pair(third));
    out.extend_from_slice(&[a, b, c, d, mark, e, f, mark, g, h][4 - first_count..]);
}

/// Hours, and six bits each of minutes and seconds.
pub fn push_clock(packed: u64, out: &mut Vec<u8>) {
    let hours = packed >> 12 & 0x3ff;
    push_three([hours, packed >> 6 & 63, packed & 63], if hours > 99 { 3 } else { 2 }, b':', out);
}

/// Thirteen months to a year, and five bits of day.
pub fn push_day(packed: u64, out: &mut Vec<u8>) {
    push_three([(packed >> 5) / 13, (packed >> 5) % 13, packed & 31], 4, b'-', out);
}

/// Each byte holds two digits. Trailing zeros are left out.
fn push_fraction(fraction: u64, width: usize, out: &mut Vec<u8>) {
    if fraction > 0 {
        out.push(b'.');
        push_digits(fraction, 2 * width, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn write_date(bytes: &[u8], out: &mut Vec<u8>) {
    let packed = little_endian(bytes);
    push_three([packed >> 9, packed >> 5 & 15, packed & 31], 4, b'-', out);
}

/// The clock and its fraction are one number, offset so that it sorts as bytes.
pub fn write_time(bytes: &[u8], out: &mut Vec<u8>) {
    let fraction_bits = 8 * (bytes.len() - 3);
    let time = big_endian(bytes).cast_signed() - (0x80_0000 << fraction_bits);
    out.extend((time < 0).then_some(b'-'));
    push_clock(time.unsigned_abs() >> fraction_bits, out);
    push_fraction(time.unsigned_abs() & ((1 << fraction_bits) - 1), bytes.len() - 3, out);
}

pub fn write_date_time(bytes: &[u8], out: &mut Vec<u8>) {
    let (whole, fraction) = bytes.split_at(5);
    let packed = big_endian(whole) & 0x7f_ffff_ffff;
    push_day(packed >> 17, out);
    out.push(b'T');
    push_clock(packed & 0x1_ffff, out);
    push_fraction(big_endian(fraction), fraction.len(), out);
}

pub fn write_timestamp(bytes: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    let (seconds, fraction) = bytes.split_at(4);
    if big_endian(bytes) == 0 {
        out.extend(b"0000-00-00T00:00:00");
    } else {
        let instant =
            jiff::Timestamp::from_second(big_endian(seconds).cast_signed()).map_err(|_| Malformed)?;
        let time = jiff::tz::Offset::UTC.to_datetime(instant);
        push_three([time.year() as u64, time.month() as u64, time.day() as u64], 4, b'-', out);
        out.push(b'T');
        push_three([time.hour(), time.minute(), time.second()].map(|part| part as u64), 2, b':', out);
    }
    push_fraction(big_endian(fraction), fraction.len(), out);
    out.extend(b"+00:00");
    Ok(())
}
