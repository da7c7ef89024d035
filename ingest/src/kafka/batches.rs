//! The messages of a fetch that count: <https://kafka.apache.org/documentation/#recordbatch>.

use std::collections::HashSet;
use std::io::Read;

use anyhow::{bail, ensure};
use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::records::{Compression, Record, RecordBatchDecoder};

// Places in a batch's header.
const LENGTH: usize = 8;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const PRODUCER_ID: usize = 43;
const HEADER_BYTES: usize = 61;

const CODEC: i16 = 0b111;
const IS_TRANSACTIONAL: i16 = 1 << 4;
const IS_CONTROL: i16 = 1 << 5;
const MAX_BATCH_BYTES: u64 = 256 << 20;

/// Each value from `next` on, with its offset. It leaves out tombstones and aborted transactions, and moves `next` on.
pub fn read(data: PartitionData, next: &mut i64, room: &mut usize) -> anyhow::Result<Vec<(i64, Bytes)>> {
    let (mut rest, mut aborted) = (data.records.unwrap_or_default(), data.aborted_transactions.unwrap_or_default());
    let (first, mut messages, mut aborting) = (*next, Vec::new(), HashSet::new());
    while rest.len() >= HEADER_BYTES && *room > 0 {
        let size = LENGTH + 4 + (&rest[LENGTH..]).get_u32() as usize;
        ensure!(size >= HEADER_BYTES, "a batch is in a format from before Kafka 0.11");
        // A broker cuts the last one short.
        if size > rest.len() {
            break;
        }
        let batch = rest.split_to(size);
        let (attributes, producer) = ((&batch[ATTRIBUTES..]).get_i16(), (&batch[PRODUCER_ID..]).get_i64());
        // Compaction may have taken the last record away.
        let last = (&batch[..]).get_i64() + i64::from((&batch[LAST_OFFSET_DELTA..]).get_i32());
        aborting.extend(aborted.extract_if(.., |it| it.first_offset <= last).map(|it| it.producer_id.0));
        if attributes & IS_CONTROL != 0 {
            aborting.remove(&producer);
        } else if attributes & IS_TRANSACTIONAL == 0 || !aborting.contains(&producer) {
            let records = match decode(batch, attributes & CODEC) {
                // Those before it count, and the next fetch starts with it.
                Err(_) if *next > first => break,
                records => records?,
            };
            for (offset, value) in
                records.into_iter().filter(|it| it.offset >= *next).filter_map(|it| Some((it.offset, it.value?)))
            {
                *room = room.saturating_sub(value.len());
                messages.push((offset, value));
            }
        }
        *next = (last + 1).max(*next);
    }
    Ok(messages)
}

fn decode(mut batch: Bytes, codec: i16) -> anyhow::Result<Vec<Record>> {
    // By its format, Snappy grows some twenty times at most.
    let is_bounded = codec == Compression::None as i16 || codec == Compression::Snappy as i16;
    Ok(RecordBatchDecoder::decode_with_custom_compression(&mut batch, (!is_bounded).then_some(decompress))?.records)
}

fn decompress(compressed: &mut Bytes, codec: Compression) -> anyhow::Result<Bytes> {
    let decoder: Box<dyn Read + '_> = match codec {
        Compression::Gzip => Box::new(MultiGzDecoder::new(&compressed[..])),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(&compressed[..])),
        Compression::Zstd => Box::new(zstd::Decoder::new(&compressed[..])?),
        Compression::None | Compression::Snappy => bail!("a batch in {codec:?} is not read as a stream"),
    };
    let mut plain = Vec::new();
    let read = decoder.take(MAX_BATCH_BYTES + 1).read_to_end(&mut plain)?;
    ensure!(read as u64 <= MAX_BATCH_BYTES, "a batch holds over {MAX_BATCH_BYTES} bytes");
    Ok(plain.into())
}
