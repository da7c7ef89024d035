//! The integers and strings that messages are made of.

use super::error::{Code, Error};

/// Reads a message's body.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    /// Of `width` bytes, which is at most 8.
    pub fn unsigned(&mut self, width: usize) -> Result<u64, Error> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    pub fn u8(&mut self) -> Result<u8, Error> {
        Ok(self.unsigned(1)? as u8)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        Ok(self.unsigned(2)? as u16)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        Ok(self.unsigned(4)? as u32)
    }

    /// A string after its length, which takes one to nine bytes.
    pub fn counted(&mut self) -> Result<&'a [u8], Error> {
        let length = match self.u8()? {
            short @ ..=0xfa => short.into(),
            0xfc => self.unsigned(2)?,
            0xfd => self.unsigned(3)?,
            0xfe => self.unsigned(8)?,
            0xfb | 0xff => return Err(Code::MALFORMED.error("invalid length in message")),
        };
        self.bytes(length.try_into().map_err(|_| too_short())?)
    }

    /// A string up to a zero byte. Some clients leave that out at the end of a message.
    pub fn terminated(&mut self) -> &'a [u8] {
        let mut parts = self.rest().splitn(2, |&byte| byte == 0);
        let string = parts.next().unwrap_or_default();
        self.0 = parts.next().unwrap_or_default();
        string
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|cause| {
        let message = format!("invalid utf8mb4 at byte {}. Connect with that character set.", cause.valid_up_to());
        Code::INVALID_CHARACTER.error(message)
    })
}

fn too_short() -> Error {
    Code::MALFORMED.error("message ends too early")
}

pub fn put_count(count: u64, out: &mut Vec<u8>) {
    let (marker, width) = match count {
        ..0xfb => (None, 1),
        0xfb..0x1_0000 => (Some(0xfc), 2),
        0x1_0000..0x100_0000 => (Some(0xfd), 3),
        _ => (Some(0xfe), 8),
    };
    out.extend(marker);
    out.extend_from_slice(&count.to_le_bytes()[..width]);
}

pub fn put_counted(bytes: &[u8], out: &mut Vec<u8>) {
    put_count(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// As [`put_counted`], for whatever `write` appends.
pub fn put_written(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    match out.len() - start - 1 {
        short @ ..0xfb => out[start] = short as u8,
        long => {
            let mut count = Vec::new();
            put_count(long as u64, &mut count);
            out.splice(start..=start, count);
        }
    }
}

pub fn put_terminated(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(bytes);
    out.push(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_every_width_of_length_come_back() {
        for length in [0, 250, 251, 0xffff, 0x1_0000, 0xff_ffff, 0x100_0000] {
            let (string, mut out) = (vec![7; length], Vec::new());
            put_written(&mut out, |out| out.extend_from_slice(&string));
            assert!(Reader(&out).counted().unwrap() == string, "{length}");
            assert!(Reader(&out[..out.len() - 1]).counted().is_err(), "{length}");
        }
    }
}
