//! Which encoding a file is in.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

const CHUNK_BYTES: usize = 256 << 10;

/// Reads the whole file if it must: the first byte that isn't ASCII may be on the last line.
pub fn detect(mut bytes: impl Read) -> std::io::Result<&'static Encoding> {
    let mut chunk = Vec::new();
    bytes.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    if let Some(encoding) = Encoding::for_bom(&chunk).map(|(encoding, _)| encoding).or_else(|| bare_utf16(&chunk)) {
        return Ok(encoding);
    }
    let (mut characters, mut strays) = (0, 0);
    while !chunk.is_empty() {
        // A character cut in two at the end of a chunk would count as stray bytes.
        let mut byte = [0];
        while chunk.last().is_some_and(|last| !last.is_ascii()) && bytes.read(&mut byte)? == 1 {
            chunk.push(byte[0]);
        }
        if !chunk.is_ascii() {
            for part in chunk.utf8_chunks() {
                characters += part.valid().chars().filter(|c| !c.is_ascii()).count();
                strays += usize::from(!part.invalid().is_empty());
            }
        }
        chunk.clear();
        bytes.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    }
    // Windows-1252 forms valid UTF-8 only by rare chance. More of it means damaged UTF-8, whose line reading names.
    Ok(if strays > 0 && characters * 20 < strays { WINDOWS_1252 } else { UTF_8 })
}

/// Without a byte order mark, UTF-16 shows as a zero beside most ASCII characters.
fn bare_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let zeros = |offset| start.iter().skip(offset).step_by(2).filter(|byte| **byte == 0).count();
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > start.len() / 8 && even < odd / 4 + 1 => Some(UTF_16LE),
        (even, odd) if even > start.len() / 8 && odd < even / 4 + 1 => Some(UTF_16BE),
        _ => None,
    }
}

/// UTF-8 passes through unchecked. In other encodings, what is malformed comes out as U+FFFD.
pub fn decode(bytes: Box<dyn Read>, encoding: &'static Encoding) -> impl BufRead {
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|encoding| *encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(BufReader::with_capacity(CHUNK_BYTES, bytes));
    BufReader::with_capacity(CHUNK_BYTES, decoder)
}
