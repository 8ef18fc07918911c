//! Numbered points, before and after each side effect, at which a test can make the process fail or die.
//!
//! They exist only where debug assertions do: a release build reads no variable and keeps no count.
//! A process numbers the points from 1 as it reaches them. `PLUMBLINE_FAULT_LOG` names a file that gets one
//! line for each, and `PLUMBLINE_FAULT` is `ACTION:POINT`, where the point is a number or a name.
//!
//! | Action | What happens |
//! |---|---|
//! | `fail` | The point fails. |
//! | `fail-from` | It fails, and so does every later one. |
//! | `hold` | The log's path with `.held` added is created, and the process waits until that file is gone. |

use std::io;

/// A failure that a test asked for.
#[derive(Debug, thiserror::Error)]
#[error("injected fault at `{0}`")]
pub struct Injected(String);

impl From<Injected> for io::Error {
    fn from(fault: Injected) -> Self {
        Self::other(fault)
    }
}

impl From<Injected> for crate::StoreError {
    fn from(fault: Injected) -> Self {
        Self::new(fault.to_string())
    }
}

impl From<Injected> for crate::BackendError {
    fn from(fault: Injected) -> Self {
        Self::new(fault.to_string())
    }
}

/// Runs `effect` between the points `before NAME` and `after NAME`.
pub fn around<T, E: From<Injected>>(
    name: &str,
    effect: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    point("before", name)?;
    let done = effect()?;
    point("after", name)?;
    Ok(done)
}

/// [`around`], for an effect that is awaited.
pub async fn around_async<T, E: From<Injected>>(
    name: &str,
    effect: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    point("before", name)?;
    let done = effect.await?;
    point("after", name)?;
    Ok(done)
}

/// The point `MOMENT NAME`.
#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn point(_moment: &str, _name: &str) -> Result<(), Injected> {
    Ok(())
}

#[cfg(debug_assertions)]
pub use armed::point;

#[cfg(debug_assertions)]
mod armed {
    use std::fs::File;
    use std::io::Write;
    use std::path::PathBuf;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
    use std::time::Duration;
    use std::{env, thread};

    use super::Injected;

    static ORDER: LazyLock<Option<String>> = LazyLock::new(|| env::var("PLUMBLINE_FAULT").ok());
    static LOG: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| env::var_os("PLUMBLINE_FAULT_LOG").map(PathBuf::from));
    static REACHED: AtomicU64 = AtomicU64::new(0);
    static FIRED: AtomicBool = AtomicBool::new(false);

    /// The point `MOMENT NAME`.
    pub fn point(moment: &str, name: &str) -> Result<(), Injected> {
        if ORDER.is_none() && LOG.is_none() {
            return Ok(());
        }
        let number = REACHED.fetch_add(1, Ordering::SeqCst) + 1;
        let name = format!("{moment} {name}");
        if let Some(log) = &*LOG {
            let log = File::options().append(true).create(true).open(log);
            log.and_then(|mut log| log.write_all(format!("{number} {name}\n").as_bytes()))
                .expect("PLUMBLINE_FAULT_LOG names a file that can be written");
        }
        let Some(order) = &*ORDER else { return Ok(()) };
        let (action, wanted) = order.split_once(':').expect("PLUMBLINE_FAULT is ACTION:POINT");
        let fires =
            (wanted == name || wanted.parse() == Ok(number)) && !FIRED.swap(true, Ordering::SeqCst);
        match action {
            "fail" if fires => return Err(Injected(name)),
            "fail-from" if FIRED.load(Ordering::SeqCst) => return Err(Injected(name)),
            "hold" if fires => hold(),
            "fail" | "fail-from" | "hold" => {}
            other => panic!("PLUMBLINE_FAULT has no action `{other}`"),
        }
        Ok(())
    }

    fn hold() {
        let held =
            LOG.as_ref().expect("`hold` needs PLUMBLINE_FAULT_LOG").with_added_extension("held");
        File::create(&held).expect("the log's folder can be written");
        while held.exists() {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
