//! A user at a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::server::eventually;

pub(crate) struct Tty {
    master: File,
    path: String,
    /// What has been written to it since the last thing that was awaited.
    unread: Arc<Mutex<Vec<u8>>>,
    process: Child,
}

impl Tty {
    /// Starts `command` on a new terminal of 30 rows and 100 columns.
    pub(crate) fn start(command: &Command) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let path = ptsname_r(&master).unwrap();
        let master = File::from(std::os::fd::OwnedFd::from(master));
        let mut session = Command::new("setsid");
        let script = r#"exec <"$0" >"$0" 2>&1; stty rows 30 cols 100; exec "$@""#;
        session
            .args(["sh", "-c", script, &path])
            .arg(command.get_program())
            .args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => session.env(name, value),
                None => session.env_remove(name),
            };
        }
        session.current_dir(command.get_current_dir().unwrap());
        let unread = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, shown) = (master.try_clone().unwrap(), Arc::clone(&unread));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { master, path, unread, process: session.spawn().unwrap() }
    }

    /// The same, once the shell that it starts answers.
    #[track_caller]
    pub(crate) fn shell(command: &Command) -> Self {
        let tty = Self::start(command);
        eventually("something is shown", || !tty.unread.lock().unwrap().is_empty());
        tty.answers("echo $((6 * 7))up", "42up");
        tty
    }

    pub(crate) fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub(crate) fn shows(&self, text: &str) {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let mut unread = self.unread.lock().unwrap();
            if let Some(at) = unread.windows(text.len()).position(|it| it == text.as_bytes()) {
                return drop(unread.drain(..at + text.len()));
            }
            let last =
                String::from_utf8_lossy(&unread[unread.len().saturating_sub(2000)..]).into_owned();
            drop(unread);
            assert!(Instant::now() < deadline, "no `{text}` in {last:?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// `answer` must not be in `line`, which is echoed.
    #[track_caller]
    pub(crate) fn answers(&self, line: &str, answer: &str) {
        assert!(!line.contains(answer));
        self.press(&format!("{line}\r"));
        self.shows(answer);
    }

    /// The command's exit status. It must have left the terminal as it found it.
    #[track_caller]
    pub(crate) fn ends(&mut self) -> Option<i32> {
        eventually("the command ends", || self.process.try_wait().unwrap().is_some());
        let modes = tcgetattr(&self.master).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG));
        self.process.wait().unwrap().code()
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// `shell` follows the terminal's size, and has Ctrl-C, job control and its exit status.
#[track_caller]
pub(crate) fn is_a_whole_terminal(shell: &Command) {
    let mut tty = Tty::shell(shell);
    tty.answers("stty size", "30 100");
    tty.answers("until stty size | grep '^41.255'; do echo waiting$?; sleep 1; done", "waiting1");
    let resize = ["-F", &tty.path, "rows", "41", "cols", "255"];
    assert!(Command::new("stty").args(resize).status().unwrap().success());
    tty.shows("41 255");

    tty.answers("sh -c 'echo began$?; exec sleep 999'", "began0");
    tty.press("\x1a");
    tty.shows("Stopped");
    tty.answers("kill -9 %1; sh -c 'echo began$?; exec yes'", "began0");
    tty.shows("y\r\ny\r\n");
    tty.press("\x03");
    tty.answers("echo status$?", "status130");
    tty.press("exit 7\r");
    assert_eq!(tty.ends(), Some(7));
}
