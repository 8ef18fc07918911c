//! The compression formats in which distributions ship kernels and modules.

use std::io::{self, Read};

use niffler::Format;

const LZ4_LEGACY: &[u8] = b"\x02\x21\x4c\x18";

/// Unpacks gzip, xz, zstd or the kernel's LZ4. Anything else is returned as it is.
pub(super) fn unpack(bytes: &[u8]) -> io::Result<Vec<u8>> {
    // niffler's own decoders for xz and zstd are C libraries. It fails only on a file of under five bytes.
    let format = niffler::sniff(Box::new(bytes)).map_or(Format::No, |(_, format)| format);
    let mut reader: Box<dyn Read> = match format {
        Format::Gzip => Box::new(flate2::read::GzDecoder::new(bytes)),
        Format::Lzma => Box::new(lzma_rust2::XzReader::new(bytes, false)),
        Format::Zstd => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?)
        }
        Format::Bzip | Format::No => {
            return bytes.strip_prefix(LZ4_LEGACY).map_or_else(|| Ok(bytes.to_vec()), unpack_lz4);
        }
    };
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain)?;
    Ok(plain)
}

/// Blocks of up to 8 MiB, each behind its length. The kernel's build appends the total length.
fn unpack_lz4(mut rest: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    while let Some((length, after)) =
        rest.split_first_chunk().filter(|(_, after)| !after.is_empty())
    {
        let length = u32::from_le_bytes(*length) as usize;
        let (block, after) = after.split_at_checked(length).ok_or(io::ErrorKind::UnexpectedEof)?;
        plain.extend(lz4_flex::block::decompress(block, 8 << 20).map_err(io::Error::other)?);
        rest = after;
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The word `module` as each program packs it, then a length as the kernel's build adds one.
    #[test]
    fn unpacks_every_format_that_kernels_come_in() {
        for packed in [
            "1f8b0800000000000003cbcd4f29cd4905002826240c06000000",
            "fd377a585a0000016922de3602010400210116000d86351f0100056d6f64756c\
             650000002826240c00011a06c5eac8799042990d010000000001595a",
            "28b52ffd20063100006d6f64756c65",
            "02214c1807000000606d6f64756c65",
        ] {
            let bytes = hex::decode(format!("{packed}06000000")).unwrap();
            assert_eq!(unpack(&bytes).unwrap(), b"module", "{packed}");
        }
        assert_eq!(unpack(b"\x7fELF").unwrap(), b"\x7fELF");
    }
}
