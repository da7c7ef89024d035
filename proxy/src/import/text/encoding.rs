//! Which encoding a file is in.

use std::io::{BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::import::problem::{AtLine, shorten};

const CHUNK_BYTES: usize = 256 << 10;
/// The bytes that Windows-1252 has no character for.
const UNASSIGNED: [u8; 5] = [0x81, 0x8d, 0x8f, 0x90, 0x9d];

/// Reads the whole file if it must: the first byte that isn't ASCII may be on the last line. A guess comes with a note.
pub fn detect(mut bytes: impl Read) -> anyhow::Result<(&'static Encoding, Option<String>)> {
    let mut chunk = Vec::new();
    bytes.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    if let Some(encoding) = Encoding::for_bom(&chunk).map(|(encoding, _)| encoding).or_else(|| bare_utf16(&chunk)) {
        return Ok((encoding, None));
    }
    let mut tally = Tally::default();
    while !chunk.is_empty() {
        // A character cut in two at the end of a chunk would count as stray bytes.
        let mut byte = [0];
        while chunk.last().is_some_and(|last| !last.is_ascii()) && bytes.read(&mut byte)? == 1 {
            chunk.push(byte[0]);
        }
        tally.add(&chunk);
        chunk.clear();
        bytes.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    }
    // Windows-1252 forms valid UTF-8 only by rare chance. More of it means damaged UTF-8, whose line reading names.
    let Some((line, word)) = tally.first_stray.filter(|_| tally.characters * 20 < tally.strays) else {
        return Ok((UTF_8, None));
    };
    if tally.has_unassigned || tally.in_runs * 3 > tally.not_ascii {
        let fix = "pass its encoding, as in --encoding windows-1251, shift_jis, gbk or macintosh";
        return Err(AtLine(line, format!("the text is neither UTF-8 nor likely to be Windows-1252; {fix}")).into());
    }
    let note = format!("read as Windows-1252, which gives \"{word}\" on line {line}; --encoding names another");
    Ok((WINDOWS_1252, Some(note)))
}

#[derive(Default)]
struct Tally {
    lines: u64,
    /// Those of valid UTF-8 that aren't ASCII.
    characters: usize,
    strays: usize,
    /// Its line, and its word as Windows-1252 has it.
    first_stray: Option<(u64, String)>,
    not_ascii: usize,
    /// Bytes beyond ASCII that stand three or more together, as they do in other scripts but rarely in Latin ones.
    in_runs: usize,
    has_unassigned: bool,
}

impl Tally {
    fn add(&mut self, chunk: &[u8]) {
        let lines = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        if !chunk.is_ascii() {
            for part in chunk.utf8_chunks() {
                self.characters += part.valid().chars().filter(|c| !c.is_ascii()).count();
                self.strays += usize::from(!part.invalid().is_empty());
            }
            if let (None, Err(error)) = (&self.first_stray, str::from_utf8(chunk)) {
                let (before, after) = chunk.split_at(error.valid_up_to());
                let is_in_word = |byte: &&u8| !byte.is_ascii() || byte.is_ascii_alphanumeric();
                let start = before.len() - before.iter().rev().take_while(is_in_word).count();
                let word = &chunk[start..before.len() + after.iter().take_while(is_in_word).count()];
                self.first_stray = Some((self.lines + lines(before) + 1, shorten(&WINDOWS_1252.decode(word).0)));
            }
            for run in chunk.split(u8::is_ascii) {
                self.not_ascii += run.len();
                self.in_runs += if run.len() >= 3 { run.len() } else { 0 };
                self.has_unassigned |= run.iter().any(|byte| UNASSIGNED.contains(byte));
            }
        }
        self.lines += lines(chunk);
    }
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
pub fn decode(bytes: Box<dyn Read>, encoding: &'static Encoding) -> impl BufRead + use<> {
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|encoding| *encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(BufReader::with_capacity(CHUNK_BYTES, bytes));
    BufReader::with_capacity(CHUNK_BYTES, decoder)
}
