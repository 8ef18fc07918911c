//! Tells from a guest's console and its activity that its agent will never answer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use plumbline_guest::{SEED_FAILED, SEED_STARTED};

use crate::domain::Activity;

const PANIC: &str = "Kernel panic - not syncing";
/// What SeaBIOS and OVMF print when waiting longer cannot help.
const LAST_WORDS: [(&str, &str); 2] = [
    ("No bootable device", "its disk does not boot by BIOS; is it a whole disk for x86-64?"),
    ("BdsDxe: failed to load", "its disk does not boot by UEFI; is it a whole disk for x86-64?"),
];
const NO_CLOUD_INIT: &str = "it has booted, and no cloud-init has read its seed; \
    use an image that has cloud-init with the NoCloud data source";

/// cloud-init reads the seed before any login prompt shows. This is only a margin.
const AFTER_PROMPT: Duration = Duration::from_secs(20);
/// A guest has nothing left to do when so many of the last samples found it asleep.
const QUIET_SAMPLES: usize = 75;
const SAMPLES: usize = 90;
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 4096;

/// What is booting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guest {
    Appliance,
    /// An image whose agent has answered before, and so starts without the seed.
    Image,
    NewImage,
}

/// One boot, as far as it has been seen.
pub(super) struct BootWatch {
    guest: Guest,
    /// The console's last line, while it is unfinished.
    line: Vec<u8>,
    panics: usize,
    seed_started: bool,
    prompted_at: Option<Instant>,
    sampled_at: Instant,
    bytes_read: u64,
    quiet: VecDeque<bool>,
}

impl BootWatch {
    pub(super) fn new(guest: Guest, now: Instant) -> Self {
        Self {
            guest,
            line: Vec::new(),
            panics: 0,
            seed_started: false,
            prompted_at: None,
            sampled_at: now,
            bytes_read: 0,
            quiet: VecDeque::new(),
        }
    }

    /// Takes what the console has gained. Returns the cause, if waiting cannot help.
    pub(super) fn read(&mut self, console: &[u8], now: Instant) -> Option<String> {
        for part in console.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(part);
            self.line.truncate(LONGEST_LINE);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                if let Some(cause) = self.read_line(&String::from_utf8_lossy(&line)) {
                    return Some(cause);
                }
            }
        }
        if self.line.ends_with(b" login: ") {
            self.prompted_at.get_or_insert(now);
        }
        let has_booted = self.prompted_at.is_some_and(|then| now - then > AFTER_PROMPT);
        if has_booted && self.awaits_seed() { Some(NO_CLOUD_INIT.to_owned()) } else { None }
    }

    fn read_line(&mut self, line: &str) -> Option<String> {
        self.seed_started |= line.contains(SEED_STARTED);
        self.panics += usize::from(line.contains(PANIC));
        // Ubuntu's images try a kernel without an initramfs first, and reboot if that panics. A kernel
        // that panics and stays there says so twice.
        let tolerated = usize::from(self.guest != Guest::Appliance);
        if self.panics > tolerated {
            return Some("its kernel panicked".to_owned());
        }
        if let Some((_, cause)) = line.split_once(SEED_FAILED)
            && self.guest == Guest::NewImage
        {
            return Some(format!("its image cannot run the agent: {}", cause.trim()));
        }
        let said = LAST_WORDS.iter().find(|(words, _)| line.contains(words));
        said.map(|(_, cause)| (*cause).to_owned())
    }

    fn awaits_seed(&self) -> bool {
        self.guest == Guest::NewImage && !self.seed_started
    }

    /// Whether it is time for [`Self::sample`]. Not every image has a prompt on its serial port.
    pub(super) fn wants_sample(&self, now: Instant) -> bool {
        self.awaits_seed() && now - self.sampled_at >= BETWEEN_SAMPLES
    }

    /// A slow host or disk makes no guest look finished: it then either has work or is reading.
    pub(super) fn sample(&mut self, activity: Activity, now: Instant) -> Option<String> {
        self.quiet.push_front(activity.halted && activity.bytes_read == self.bytes_read);
        self.quiet.truncate(SAMPLES);
        self.bytes_read = activity.bytes_read;
        self.sampled_at = now;
        let quiet = self.quiet.iter().filter(|quiet| **quiet).count();
        if quiet >= QUIET_SAMPLES { Some(NO_CLOUD_INIT.to_owned()) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PANICS: &[u8] = b"[1.0] Kernel panic - not syncing: VFS: Unable to mount root fs\r\n";

    fn watch(guest: Guest) -> (BootWatch, Instant) {
        let now = Instant::now();
        (BootWatch::new(guest, now), now)
    }

    #[test]
    fn an_image_may_panic_once_and_the_appliance_may_not() {
        let (mut image, now) = watch(Guest::NewImage);
        assert_eq!(image.read(PANICS, now), None);
        assert_eq!(image.read(&PANICS[..12], now), None);
        assert_eq!(image.read(&PANICS[12..], now).unwrap(), "its kernel panicked");
        assert!(watch(Guest::Appliance).0.read(PANICS, now).is_some());
    }

    #[test]
    fn a_prompt_is_fatal_only_on_a_new_image_whose_seed_never_ran() {
        let started = format!("{SEED_STARTED}\r\n");
        for (guest, before, is_fatal) in [
            (Guest::NewImage, "", true),
            (Guest::NewImage, &started, false),
            (Guest::Image, "", false),
        ] {
            let (mut watch, now) = watch(guest);
            assert_eq!(watch.read(format!("{before}debian login: ").as_bytes(), now), None);
            assert_eq!(watch.read(b"\r\nmore\r\n", now + AFTER_PROMPT * 2).is_some(), is_fatal);
        }
    }

    #[test]
    fn a_seed_that_fails_is_fatal_only_before_the_agent_has_ever_answered() {
        let said = format!("{SEED_FAILED}no space left\r\n");
        let (mut new, now) = watch(Guest::NewImage);
        assert!(new.read(said.as_bytes(), now).unwrap().ends_with(": no space left"));
        assert_eq!(watch(Guest::Image).0.read(said.as_bytes(), now), None);
    }

    #[test]
    fn only_a_guest_that_neither_works_nor_reads_counts_as_booted() {
        let fails_at = |activity: fn(u64) -> Activity| {
            let (mut watch, now) = watch(Guest::NewImage);
            (0..1000).find(|second| watch.sample(activity(*second), now).is_some())
        };
        assert_eq!(fails_at(|_| Activity { halted: false, bytes_read: 0 }), None);
        assert_eq!(fails_at(|second| Activity { halted: true, bytes_read: second / 3 }), None);
        let idle = fails_at(|second| Activity { halted: second % 10 > 0, bytes_read: 0 });
        assert!(idle.is_some_and(|second| second < 120), "{idle:?}");
    }
}
