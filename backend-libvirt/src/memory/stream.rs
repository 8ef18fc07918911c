//! Splits QEMU's migration stream into a file of RAM, and a stream of all else that QEMU can still load.
//!
//! The format is that of QEMU's `migration/savevm.c` and `migration/ram.c`. A guest may control its QEMU, so
//! whatever a plain migration would not send is refused.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};

use super::BLOCK_PREFIX;

const HEADER: &[u8; 8] = b"QEVM\0\0\0\x03";
const SECTION_START: u8 = 0x01;
const SECTION_PART: u8 = 0x02;
const SECTION_END: u8 = 0x03;
const CONFIGURATION: u8 = 0x07;
const COMMAND: u8 = 0x08;
const FOOTER: u8 = 0x7e;

/// A record of RAM starts with an address, whose low bits are these flags.
const FILLED_PAGE: u64 = 0x02;
const BLOCK_LIST: u64 = 0x04;
const WHOLE_PAGE: u64 = 0x08;
const END_OF_RECORDS: u64 = 0x10;
const SAME_BLOCK: u64 = 0x20;
const FLUSH: u64 = 0x200;

const PAGE: usize = 4096;
const PAGE_BYTES: u64 = PAGE as u64;
/// What libvirt calls the RAM of a machine that it boots.
const BOOTED_BLOCK: &str = "pc.ram";
/// The most that firmware, video memory and devices may take together.
const MOST_DEVICE_BYTES: u64 = 64 << 20;
const BUFFER: usize = 1 << 20;

/// Reads the `stream` of a paused machine with `bytes` of RAM. Its pages go to the empty file `ram`, which stays
/// sparse. The rest is returned, and expects that RAM under the name `block`.
pub(crate) fn split(stream: impl Read, ram: &File, bytes: u64, block: &str) -> io::Result<Vec<u8>> {
    ram.set_len(bytes)?;
    let pages = usize::try_from(bytes / PAGE_BYTES).map_err(io::Error::other)?;
    let mut splitter = Splitter {
        // A paused machine sends few pages twice.
        stream: BufReader::with_capacity(BUFFER, stream.take(2 * bytes + MOST_DEVICE_BYTES)),
        rest: Vec::new(),
        ram: BufWriter::with_capacity(BUFFER, ram),
        position: 0,
        is_written: vec![false; pages],
        bytes,
        block,
        old_block: None,
        is_in_ram: false,
    };
    splitter.sections()?;
    splitter.ram.flush()?;
    Ok(splitter.rest)
}

struct Splitter<'a, R> {
    stream: R,
    rest: Vec<u8>,
    ram: BufWriter<&'a File>,
    /// Where the next write to `ram` would land.
    position: u64,
    is_written: Vec<bool>,
    bytes: u64,
    block: &'a str,
    /// The stream's name for the machine's RAM.
    old_block: Option<Vec<u8>>,
    /// Whether the last page was one of that block.
    is_in_ram: bool,
}

impl<R: Read> Splitter<'_, R> {
    fn sections(&mut self) -> io::Result<()> {
        require(&self.pass()? == HEADER, "an unknown header")?;
        require(self.pass()? == [CONFIGURATION], "no configuration")?;
        // The machine's type has a length of four bytes, and a short name.
        require(self.pass()? == [0; 3], "too long a machine type")?;
        self.pass_name()?;
        require(self.pass()? == [SECTION_START], "no first section")?;
        let id: [u8; 4] = self.pass()?;
        require(self.pass_name()? == b"ram", "a first section that is not RAM")?;
        require(self.pass()? == [0, 0, 0, 0, 0, 0, 0, 4], "an unknown version of RAM")?;
        self.block_list()?;
        self.records(id)?;
        loop {
            let [kind] = self.pass()?;
            if kind == COMMAND {
                // QEMU 10 announces the last section so.
                require(matches!(self.pass()?, [_, _, 0, 0]), "a command with arguments")?;
                continue;
            }
            require(kind == SECTION_PART || kind == SECTION_END, "an unknown section")?;
            require(self.pass()? == id, "a part of something other than RAM")?;
            self.records(id)?;
            if kind == SECTION_END {
                break;
            }
        }
        // Only QEMU knows how long each device's section is.
        self.stream.by_ref().take(MOST_DEVICE_BYTES).read_to_end(&mut self.rest)?;
        self.require_room()
    }

    fn block_list(&mut self) -> io::Result<()> {
        let (mut left, flags) = address_and_flags(self.pass()?);
        require(flags == BLOCK_LIST, "no list of blocks")?;
        while left > 0 {
            let name = self.name()?;
            let length = u64::from_be_bytes(self.take()?);
            if name == BOOTED_BLOCK.as_bytes() || name.starts_with(BLOCK_PREFIX.as_bytes()) {
                require(self.old_block.replace(name).is_none(), "two blocks of RAM")?;
                require(length == self.bytes, "another size of RAM than the machine has")?;
                self.keep_name(self.block.as_bytes())?;
            } else {
                self.keep_name(&name)?;
            }
            self.keep(&length.to_be_bytes())?;
            left = left.checked_sub(length).ok_or_else(|| invalid("blocks that do not add up"))?;
        }
        require(self.old_block.is_some(), "no block of RAM")
    }

    /// The rest of one section.
    fn records(&mut self, id: [u8; 4]) -> io::Result<()> {
        loop {
            let head = self.take()?;
            let (address, flags) = address_and_flags(head);
            match flags & !SAME_BLOCK {
                FILLED_PAGE | WHOLE_PAGE => self.page(address, flags)?,
                FLUSH => self.keep(&head)?,
                END_OF_RECORDS => {
                    self.keep(&head)?;
                    return require(self.pass()? == [FOOTER] && self.pass()? == id, "no footer");
                }
                _ => return Err(invalid(&format!("the unknown flags {flags:#x}"))),
            }
        }
    }

    fn page(&mut self, address: u64, flags: u64) -> io::Result<()> {
        let mut name = None;
        if flags & SAME_BLOCK == 0 {
            name = Some(self.name()?);
            self.is_in_ram = name == self.old_block;
        }
        let is_whole = flags & WHOLE_PAGE != 0;
        if !self.is_in_ram {
            self.keep(&(address | flags).to_be_bytes())?;
            name.map_or(Ok(()), |name| self.keep_name(&name))?;
            return if is_whole {
                self.pass::<PAGE>().map(drop)
            } else {
                self.pass::<1>().map(drop)
            };
        }
        require(address < self.bytes, "a page beyond its RAM")?;
        let index = usize::try_from(address / PAGE_BYTES).map_err(io::Error::other)?;
        let mut page = [0; PAGE];
        if is_whole {
            self.stream.read_exact(&mut page)?;
        } else {
            require(self.take()? == [0], "a page that is filled with other than zeros")?;
            if !self.is_written[index] {
                return Ok(());
            }
        }
        if self.position != address {
            self.ram.seek(SeekFrom::Start(address))?;
        }
        self.is_written[index] = true;
        self.position = address + PAGE_BYTES;
        self.ram.write_all(&page)
    }

    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.rest.extend_from_slice(bytes);
        self.require_room()
    }

    /// Takes and keeps.
    fn pass<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let bytes = self.take()?;
        self.keep(&bytes).map(|()| bytes)
    }

    fn name(&mut self) -> io::Result<Vec<u8>> {
        let [length] = self.take()?;
        let mut name = vec![0; length.into()];
        self.stream.read_exact(&mut name).map(|()| name)
    }

    fn keep_name(&mut self, name: &[u8]) -> io::Result<()> {
        self.keep(&[u8::try_from(name.len()).map_err(io::Error::other)?])?;
        self.keep(name)
    }

    fn pass_name(&mut self) -> io::Result<Vec<u8>> {
        let name = self.name()?;
        self.keep_name(&name).map(|()| name)
    }

    fn require_room(&self) -> io::Result<()> {
        require((self.rest.len() as u64) < MOST_DEVICE_BYTES, "too much beside RAM")
    }
}

fn address_and_flags(head: [u8; 8]) -> (u64, u64) {
    let head = u64::from_be_bytes(head);
    (head - head % PAGE_BYTES, head % PAGE_BYTES)
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("QEMU's stream has {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RAM: u64 = 4 * PAGE_BYTES;

    fn name(text: &str) -> Vec<u8> {
        [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat()
    }

    /// With no `block`, it is of the last page's.
    fn page(block: Option<&str>, index: u64, flags: u64, content: &[u8]) -> Vec<u8> {
        let head = (index * PAGE_BYTES) | flags | if block.is_some() { 0 } else { SAME_BLOCK };
        [&head.to_be_bytes(), &block.map(name).unwrap_or_default()[..], content].concat()
    }

    fn stream(block: &str, bytes: u64, pages: &[Vec<u8>]) -> Vec<u8> {
        let end = [&END_OF_RECORDS.to_be_bytes()[..], b"\x7e\0\0\0\x02"].concat();
        let parts: [&[u8]; 12] = [
            HEADER,
            b"\x07\0\0\0\x03q35\x01\0\0\0\x02\x03ram\0\0\0\0\0\0\0\x04",
            &((bytes + PAGE_BYTES) | BLOCK_LIST).to_be_bytes(),
            &name(block),
            &bytes.to_be_bytes(),
            &name("pc.bios"),
            &PAGE_BYTES.to_be_bytes(),
            &end,
            b"\x08\0\x0b\0\0\x03\0\0\0\x02",
            &pages.concat(),
            &end,
            b"\x04devices",
        ];
        parts.concat()
    }

    fn run(stream: impl Read) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let ram = tempfile::NamedTempFile::new()?;
        let rest = split(stream, ram.as_file(), RAM, "new")?;
        Ok((std::fs::read(ram.path())?, rest))
    }

    #[test]
    fn ram_gets_the_last_content_of_each_page_and_the_rest_keeps_all_else() {
        let bios = page(Some("pc.bios"), 0, WHOLE_PAGE, &[9; PAGE]);
        let pages = [
            page(Some("pc.ram"), 2, WHOLE_PAGE, &[2; PAGE]),
            page(None, 1, WHOLE_PAGE, &[1; PAGE]),
            bios.clone(),
            page(Some("pc.ram"), 1, FILLED_PAGE, &[0]),
        ];
        let (ram, rest) = run(&stream("pc.ram", RAM, &pages)[..]).unwrap();
        assert!(ram == [[0; PAGE], [0; PAGE], [2; PAGE], [0; PAGE]].concat());
        assert!(rest == stream("new", RAM, &[bios]));
    }

    #[test]
    fn refuses_what_a_plain_migration_would_not_send() {
        let with =
            |index, flags| stream("pc.ram", RAM, &[page(Some("pc.ram"), index, flags, &[7])]);
        let faults = [
            (with(4, FILLED_PAGE), "beyond its RAM"),
            (with(0, FILLED_PAGE), "other than zeros"),
            (with(0, 0x40), "unknown flags 0x40"),
            (with(0, FILLED_PAGE | WHOLE_PAGE), "unknown flags 0xa"),
            (stream("pc.ram", 2 * RAM, &[]), "another size"),
            (stream("other", RAM, &[]), "no block of RAM"),
        ];
        for (stream, fault) in faults {
            let error = run(&stream[..]).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
        let whole = stream("pc.ram", RAM, &[]);
        let endless = run(whole.chain(io::repeat(0))).map(drop).unwrap_err();
        assert!(endless.to_string().contains("too much"), "{endless}");
        for length in 0..whole.len() - b"\x04devices".len() {
            assert!(run(&whole[..length]).is_err(), "{length}");
        }
    }
}
