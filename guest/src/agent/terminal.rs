//! Runs a command on a pseudo-terminal. When its client goes, the terminal hangs up as sshd's does, so what was
//! started under tmux or nohup goes on.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

use crate::exec::{self, Subreaper, TICK_MS};
use crate::failure::{Context, Failure, Result};
use crate::line::{Caller, Input};
use crate::subreaper::Order;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{Command, Exit, Size, TerminalInput};
use crate::{container, thread_pool};

/// Every image with a terminfo database has this terminal, and tmux draws lines only in a UTF-8 locale.
const VARIABLES: [(&str, &str); 2] = [("TERM", "xterm-256color"), ("LANG", "C.UTF-8")];
/// Ctrl-D.
const END_OF_FILE: u8 = 4;
/// More reads than it takes to empty a terminal. A job in the background may fill it again for ever.
const LAST_READS: usize = 64;

pub(crate) fn run(command: Command, size: Size, caller: &Caller, input: Input) -> Result<Exit> {
    let mut order = exec::order(command)?;
    order.has_terminal = true;
    if order.command.argv.is_empty() {
        order.command.argv = shell(&order);
    }
    for (name, value) in VARIABLES {
        order.command.env.entry(name.into()).or_insert(value.into());
    }
    let (master, slave) = open(size).context("open a terminal")?;
    let streams = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
    let subreaper = Subreaper::given(&order, streams.map(OwnedFd::from).into())?;
    let keyboard = Keyboard { master: master.try_clone()?, caller: caller.clone() };
    thread_pool::spawn(move || drop(keyboard.type_all(input)))?;
    // `slave` stays open here, or the master would report a hang-up whenever the command had closed its own.
    relay(&master, &subreaper, caller)?;
    subreaper.exit(caller)
}

/// The user's shell. In a container it is no login shell, whose profile would replace the image's `PATH`.
fn shell(Order { user, .. }: &Order) -> Vec<String> {
    let program = if Path::new(&user.shell).exists() { &user.shell } else { "/bin/sh" };
    let kind = if container::is_of_an_image() { "-i" } else { "-l" };
    vec![program.into(), kind.into()]
}

/// Its master, which does not block, and its slave. No other program inherits either.
fn open(size: Size) -> io::Result<(File, File)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
    let master = posix_openpt(flags)?;
    unlockpt(&master)?;
    let mut options = File::options();
    options.read(true).write(true).custom_flags(nix::libc::O_NOCTTY);
    let slave = options.open(ptsname_r(&master)?)?;
    let mut modes = termios::tcgetattr(&slave)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
    resize(&slave, size)?;
    Ok((OwnedFd::from(master).into(), slave))
}

fn resize(terminal: &File, Size { rows, columns }: Size) -> io::Result<()> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

/// Passes output on until the subreaper has something to report.
fn relay(mut master: &File, subreaper: &Subreaper, caller: &Caller) -> Result {
    let mut buffer = vec![0; CHUNK];
    while !caller.is_gone() {
        let watched = [master.as_fd(), subreaper.as_fd()];
        let mut watched = watched.map(|it| PollFd::new(it, PollFlags::POLLIN));
        poll(&mut watched, TICK_MS)?;
        let is_over = watched[1].any() == Some(true);
        let reads = if is_over { LAST_READS } else { 1 };
        for _ in 0..reads {
            match master.read(&mut buffer) {
                Ok(count @ 1..) => caller.send(Kind::Data, &buffer[..count])?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // A program such as `login` hangs the terminal up, and opens it again.
                _ if is_over => break,
                _ => thread::sleep(Duration::from_millis(10)),
            }
        }
        if is_over {
            return Ok(());
        }
    }
    Err(Failure("the client has gone".into()))
}

struct Keyboard {
    master: File,
    caller: Caller,
}

impl Keyboard {
    /// Ends with an error when the call does.
    fn type_all(&self, mut input: Input) -> io::Result<()> {
        let mut arrived = Vec::new();
        let mut buffer = [0; 4096];
        while let count @ 1.. = input.read(&mut buffer)? {
            arrived.extend(&buffer[..count]);
            while let Some(input) = TerminalInput::decode(&mut arrived) {
                match input {
                    TerminalInput::Keys(keys) => self.press(&keys)?,
                    TerminalInput::Resize(size) => resize(&self.master, size)?,
                }
            }
        }
        // A terminal has no end of its input. One Ctrl-D ends one read, and is lost if the mode changes first.
        loop {
            thread::sleep(Duration::from_millis(250));
            self.press(&[END_OF_FILE])?;
        }
    }

    fn press(&self, mut keys: &[u8]) -> io::Result<()> {
        while !keys.is_empty() {
            if self.caller.is_gone() {
                return Err(ErrorKind::ConnectionAborted.into());
            }
            match (&self.master).write(keys) {
                Ok(count) => keys = &keys[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLOUT)], TICK_MS)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
