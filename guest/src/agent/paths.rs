//! Places files and folders, and takes them away again.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::state::{self, Before, Claim, Pass, State};
use crate::users::Users;
use crate::wire::{Placement, Plan, Step};
use crate::{inventory, observe};

/// Records what stands at each path that is new to the state.
pub(crate) fn claim<'a>(planned: impl Iterator<Item = &'a Placement>, state: &mut State) -> Result {
    for placement in planned {
        if state.paths.contains_key(&placement.path) {
            continue;
        }
        let before = set_aside(placement).context(&placement.path)?;
        let is_kept = match before {
            Before::Folder(found) => {
                !state.parents.contains(&placement.path)
                    && !was_placed(placement, found, &state.wanted)
            }
            _ => false,
        };
        state.paths.insert(placement.path.clone(), Claim { before, size: 0, is_kept });
        let parents = Path::new(&placement.path).ancestors().skip(1);
        let absent = parents.take_while(|parent| !parent.exists());
        state.parents.extend(absent.map(|parent| parent.to_string_lossy().into_owned()));
    }
    state.save()
}

/// A volume outlives the state, so a folder on one that is just as planned counts as placed.
fn was_placed(placement: &Placement, found: Access, plan: &Plan) -> bool {
    let mut above = Path::new(&placement.path).ancestors().skip(1);
    above.any(|folder| plan.volumes.iter().any(|volume| folder == Path::new(&volume.path)))
        && access(placement).is_ok_and(|(planned, _)| planned == found)
}

/// Whether something else than what is planned stands at its path.
pub(crate) fn is_taken(placement: &Placement) -> bool {
    let path = Path::new(&placement.path);
    fs::symlink_metadata(path).is_ok_and(|found| match &placement.digest {
        None => !found.is_dir(),
        digest => !found.is_file() || disk::digest(path, found.len()) != *digest,
    })
}

fn set_aside(placement: &Placement) -> Result<Before> {
    let path = Path::new(&placement.path);
    let Some(found) = disk::inspect(path)? else { return Ok(Before::Nothing) };
    let is_file = placement.digest.is_some();
    if is_file && path.is_dir() {
        Err(Failure("a folder of the guest's is there, and a file cannot replace it".into()))
    } else if found.is_dir() {
        Ok(Before::Folder(Access::of(&found)))
    } else if found.is_symlink() && path.is_dir() {
        let real = fs::canonicalize(path)?;
        Err(Failure(format!("it is a link in the guest; name {} instead", real.display())))
    } else if found.is_symlink() {
        Ok(Before::Link(fs::read_link(path)?))
    } else {
        let mut original = disk::open_regular(path)?;
        let kept = state::displaced(&placement.path)?;
        disk::replace(&kept, Access::root(0o600), |copy| {
            io::copy(&mut original, copy)?;
            Ok(copy.sync_data()?)
        })?;
        Ok(Before::File(Access::of(&found)))
    }
}

/// Makes a claimed path as planned. `content` is called only if the file has to be written.
pub(crate) fn ensure<R: Read>(
    placement: &Placement,
    pass: &mut Pass,
    content: impl FnOnce() -> Result<R>,
) -> Result {
    let path = Path::new(&placement.path);
    let found = disk::inspect(path)?;
    let (access, home) = access(placement).context(&placement.path)?;
    let access = inventory::access_at(&placement.path, access, &pass.state.wanted)
        .context(&placement.path)?;
    let kept = match pass.state.paths.get(&placement.path) {
        Some(Claim { before: Before::Folder(theirs), is_kept: true, .. }) => Some(*theirs),
        _ => None,
    };
    let is_right = found.as_ref().is_some_and(|found| match &placement.digest {
        None => found.is_dir(),
        Some(_) if !found.is_file() => false,
        digest => disk::digest(path, pass.state.read_limit(&placement.path)) == *digest,
    });
    if placement.is_secret {
        pass.state.secrets.insert(placement.path.clone());
    } else if is_right {
        pass.state.secrets.remove(&placement.path);
    }
    let is_kept = kept.is_some() && placement.digest.is_none();
    if is_right && (is_kept || found.as_ref().map(Access::of) == Some(access)) {
        return Ok(());
    }
    check_way(path).context(&placement.path)?;
    pass.change_log.note(path)?;
    if !is_right {
        make_way(placement, found.as_ref(), &pass.state).context(&placement.path)?;
    }
    if let Some(home) = home {
        make_parents(path, &home, Access { mode: 0o755, ..access }).context(&placement.path)?;
    }
    match &placement.digest {
        None => {
            fs::create_dir_all(path).context(&placement.path)?;
            kept.unwrap_or(access).apply(&disk::open_folder(path)?).context(&placement.path)?;
        }
        // Written afresh even for a change of mode, which would also reach its hard links.
        Some(planned) => {
            let size = disk::replace(path, access, |file| {
                let (digest, size) = disk::copy_hashing(content()?, file)?;
                if digest != *planned {
                    return Err(Failure("its content is not what was planned".into()));
                }
                Ok(size)
            })?;
            pass.state.paths.entry(placement.path.clone()).and_modify(|claim| claim.size = size);
        }
    }
    if !placement.is_secret {
        pass.state.secrets.remove(&placement.path);
    }
    pass.changes.push(format!("placed {}", placement.path));
    Ok(())
}

/// The planned owner and mode, and the owner's home unless that is root.
fn access(Placement { owner, mode, .. }: &Placement) -> Result<(Access, Option<PathBuf>)> {
    if owner == "root" {
        return Ok((Access::root(*mode), None));
    }
    let user = Users::read()?.find(owner).context(format_args!("there is no user {owner}"))?;
    Ok((Access { uid: user.uid, gid: user.gid, mode: *mode }, Some(user.home.into())))
}

/// Makes the folders that are missing between `home` and `path`, for the owner of both.
fn make_parents(path: &Path, home: &Path, access: Access) -> Result {
    let parents = path.ancestors().skip(1);
    let missing: Vec<_> = parents.take_while(|it| it.starts_with(home) && !it.exists()).collect();
    for folder in missing.into_iter().rev() {
        fs::create_dir_all(folder)?;
        access.apply(&disk::open_folder(folder)?)?;
    }
    Ok(())
}

/// A user's link in place of a folder would have root write, or delete, wherever it points.
pub(crate) fn check_way(path: &Path) -> Result {
    for folder in path.ancestors().skip(1) {
        if disk::inspect(folder)?.is_some_and(|found| found.is_symlink() && found.uid() != 0) {
            return Err(Failure(format!("{} is a user's link; remove it", folder.display())));
        }
    }
    Ok(())
}

/// Removes what has taken a claimed path and is of the wrong kind.
fn make_way(placement: &Placement, found: Option<&Metadata>, state: &State) -> io::Result<()> {
    let before = state.paths.get(&placement.path).map(|claim| &claim.before);
    match (found.map(Metadata::is_dir), &placement.digest, before) {
        (Some(true), Some(_), Some(Before::Folder(_))) => fs::remove_dir(&placement.path),
        (Some(true), Some(_), _) => fs::remove_dir_all(&placement.path),
        (Some(false), None, _) => fs::remove_file(&placement.path),
        _ => Ok(()),
    }
}

/// Puts back what stood at each claimed path that `plan` does not name.
pub(crate) fn withdraw_unplanned(plan: &Plan, pass: &mut Pass) -> Result {
    let planned: BTreeSet<&str> = placements(&plan.steps).map(|step| step.path.as_str()).collect();
    let claimed = pass.state.paths.iter().filter(|(path, _)| !planned.contains(path.as_str()));
    let unplanned: Vec<_> = claimed.map(|(path, claim)| (path.clone(), claim.clone())).collect();
    // In reverse, so that a folder comes after what is in it.
    for (path, claim) in unplanned.into_iter().rev() {
        pass.change_log.note(path.as_ref())?;
        if matches!(claim.before, Before::File(_)) {
            pass.change_log.keep(&state::displaced(&path)?);
        }
        withdraw(&path, &claim, &planned, &mut pass.state).context(&path)?;
        pass.state.paths.remove(&path);
        pass.state.secrets.remove(&path);
        if matches!(claim.before, Before::File(_) | Before::Link(_)) {
            let seen = observe::see_path(&path, &pass.state, &Users::read()?)?;
            pass.state.returned_paths.extend(seen.map(|seen| (path.clone(), seen)));
        }
        pass.changes.push(format!("took away {path}"));
    }
    for parent in pass.state.parents.clone().into_iter().rev() {
        let is_needed = planned.iter().any(|path| Path::new(path).starts_with(&parent));
        if !is_needed {
            let _ = fs::remove_dir(&parent);
            pass.state.parents.remove(&parent);
        }
    }
    Ok(())
}

fn withdraw(name: &str, claim: &Claim, planned: &BTreeSet<&str>, state: &mut State) -> Result {
    let before = &claim.before;
    let path = Path::new(name);
    check_way(path)?;
    match (disk::inspect(path)?, before) {
        (Some(found), _) if found.is_dir() && claim.is_kept => return Ok(()),
        (Some(found), Before::Folder(access)) if found.is_dir() => {
            return Ok(access.apply(&disk::open_folder(path)?)?);
        }
        // A folder that still holds something stays, as a mere parent.
        (Some(found), _) if found.is_dir() => {
            if planned.iter().any(|other| Path::new(other).starts_with(path))
                || fs::remove_dir(path).is_err()
            {
                state.parents.insert(name.into());
                return Ok(());
            }
        }
        // The original replaces it in one step, and has done so already if none is kept.
        (Some(_), Before::File(_)) | (None, _) => {}
        (Some(_), _) => fs::remove_file(path)?,
    }
    match before {
        Before::Nothing | Before::Folder(_) => Ok(()),
        Before::Link(target) => Ok(std::os::unix::fs::symlink(target, path)?),
        Before::File(access) => {
            let kept = state::displaced(name)?;
            let mut original = match disk::open_regular(&kept) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                original => original?,
            };
            disk::replace(path, *access, |file| Ok(io::copy(&mut original, file)?))?;
            Ok(fs::remove_file(kept)?)
        }
    }
}

pub(crate) fn placements<'a>(
    steps: impl IntoIterator<Item = &'a Step>,
) -> impl Iterator<Item = &'a Placement> {
    steps.into_iter().filter_map(|step| match step {
        Step::Path(placement) => Some(placement),
        Step::Package(_) => None,
    })
}
