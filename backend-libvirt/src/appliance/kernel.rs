//! The distribution's kernel and its modules: where they are, and which the appliance must load.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{compression, elf};
use crate::error::{Context, Error, Result};
use crate::files;

/// Searched in order. The first holds a kernel package that was unpacked and not installed.
const FOLDERS: [&str; 2] = ["/var/lib/plumbline/kernel/boot", "/boot"];
const REMEDY: &str = "run `cargo xtask setup`, install your distribution's kernel package, \
    or name a vmlinuz with --kernel";

#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) path: PathBuf,
    pub(crate) version: String,
    modules: PathBuf,
}

/// A module that is ready to load.
pub(super) struct Module {
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
}

impl Kernel {
    /// The kernel that the setting names, or else the newest usable one in the usual folders.
    pub(crate) fn find(setting: Option<&Path>) -> Result<Self> {
        if let Some(path) = setting {
            return Self::at(path);
        }
        let mut first_fault = None;
        for folder in FOLDERS {
            let mut found = files::list(Path::new(folder))?;
            found.retain(|path| name_of(path).starts_with("vmlinuz"));
            found.sort_by_key(|path| std::cmp::Reverse(numbers_in(name_of(path))));
            for path in found {
                match Self::at(&path) {
                    Ok(kernel) => return Ok(kernel),
                    Err(fault) => first_fault = first_fault.or(Some(fault)),
                }
            }
        }
        let problem = format!("there is no kernel in {}", FOLDERS.join(" or "));
        Err(first_fault.unwrap_or_else(|| Error::refused(problem, REMEDY)))
    }

    fn at(path: &Path) -> Result<Self> {
        let mut head = Vec::new();
        let file = File::open(path).at("open the kernel", path)?;
        file.take(1 << 17).read_to_end(&mut head).at("read", path)?;
        let version = version(&head).ok_or_else(|| {
            Error::refused(format!("{} is not an x86 vmlinuz", path.display()), REMEDY)
        })?;
        let modules = module_folder(path, &version).ok_or_else(|| {
            Error::refused(
                format!("the modules of {} are missing", path.display()),
                format!("put them in lib/modules/{version} beside it or under /"),
            )
        })?;
        Ok(Self { path: path.to_owned(), version, modules })
    }

    /// The wanted drivers that are not built in, each after those that it depends on.
    pub(super) fn modules(&self, wanted: &[&str], welcome: &[&str]) -> Result<Vec<Module>> {
        let listing = self.modules.join("modules.builtin");
        let built_in = fs::read_to_string(&listing).at("read", &listing)?;
        let mut search = Search {
            present: built_in.lines().filter_map(|line| module_name(Path::new(line))).collect(),
            files: BTreeMap::new(),
            ordered: Vec::new(),
        };
        index(&self.modules.join("kernel"), &mut search.files)?;
        // First, because a driver may use one of these without declaring it.
        let welcome: Vec<_> =
            welcome.iter().filter(|name| search.files.contains_key(**name)).collect();
        for name in welcome.into_iter().chain(wanted) {
            search.add(name, self)?;
        }
        Ok(search.ordered)
    }
}

/// The kernel in the form that starts soonest: unpacked, if QEMU can enter it directly.
pub(super) fn fastest_form(vmlinuz: Vec<u8>) -> Vec<u8> {
    let payload = || {
        let start = (elf::number(&vmlinuz, 0x1f1, 1)? + 1) * 512 + elf::number(&vmlinuz, 0x248, 4)?;
        vmlinuz.get(start..)?.get(..elf::number(&vmlinuz, 0x24c, 4)?)
    };
    let unpacked = payload().and_then(|payload| compression::unpack(payload).ok());
    unpacked.filter(|kernel| elf::has_pvh_entry(kernel)).unwrap_or(vmlinuz)
}

/// A package that was only unpacked has no `modules.dep`, so each module is asked itself.
struct Search {
    present: BTreeSet<String>,
    files: BTreeMap<String, PathBuf>,
    ordered: Vec<Module>,
}

impl Search {
    fn add(&mut self, name: &str, kernel: &Kernel) -> Result<()> {
        let name = name.replace('-', "_");
        if !self.present.insert(name.clone()) {
            return Ok(());
        }
        let path = self.files.get(&name).ok_or_else(|| {
            let problem = format!("kernel {} has no {name} driver", kernel.path.display());
            Error::refused(problem, "name another with --kernel")
        })?;
        let bytes =
            fs::read(path).and_then(|bytes| compression::unpack(&bytes)).at("read", path)?;
        // `depends` is a field of the module's .modinfo section.
        let field = bytes.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        let depends = String::from_utf8_lossy(field.unwrap_or_default()).into_owned();
        for dependency in depends.split(',').filter(|name| !name.is_empty()) {
            self.add(dependency, kernel)?;
        }
        self.ordered.push(Module { name, bytes });
        Ok(())
    }
}

fn index(folder: &Path, found: &mut BTreeMap<String, PathBuf>) -> Result<()> {
    for path in files::list(folder)? {
        if let Some(name) = module_name(&path) {
            found.insert(name, path);
        } else if path.is_dir() {
            index(&path, found)?;
        }
    }
    Ok(())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn module_name(path: &Path) -> Option<String> {
    name_of(path).split_once(".ko").map(|(name, _)| name.replace('-', "_"))
}

fn numbers_in(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The release that the boot header names, since the file's name may not.
fn version(head: &[u8]) -> Option<String> {
    head.get(0x202..)?.starts_with(b"HdrS").then_some(())?;
    let text = head.get(elf::number(head, 0x20e, 2)? + 0x200..)?;
    let release = text.split(|byte| matches!(byte, 0 | b' ')).next()?;
    String::from_utf8(release.to_vec()).ok().filter(|release| !release.is_empty())
}

fn module_folder(kernel: &Path, version: &str) -> Option<PathBuf> {
    let real = kernel.canonicalize().ok()?;
    let beside = [kernel, &real].into_iter().flat_map(|path| path.ancestors().skip(1).take(2));
    let roots = beside.chain(["/", "/run/booted-system/kernel-modules"].map(Path::new));
    roots
        .flat_map(|root| ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules").join(version)))
        .find(|folder| folder.join("modules.builtin").is_file())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A `bzImage` with its modules beside it, one of them packed and one driver built in.
    fn distribution(root: &Path) -> PathBuf {
        let mut image = vec![0; 0x400];
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x20f] = 1;
        image[0x300..0x30c].copy_from_slice(b"9.9.9-t (me)");
        fs::write(root.join("bzImage"), image).unwrap();
        let modules = root.join("lib/modules/9.9.9-t");
        fs::create_dir_all(modules.join("kernel/net")).unwrap();
        fs::write(modules.join("modules.builtin"), "kernel/drivers/virtio/virtio.ko\n").unwrap();
        fs::write(modules.join("kernel/net-failover.ko"), b"\0depends=\0").unwrap();
        let file = File::create(modules.join("kernel/net/virtio_net.ko.gz")).unwrap();
        let mut packed = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
        packed.write_all(b"\0depends=virtio,net-failover\0").unwrap();
        root.join("bzImage")
    }

    #[test]
    fn orders_packed_modules_by_dependency_and_leaves_out_built_in_ones() {
        let root = tempfile::tempdir().unwrap();
        let kernel = Kernel::find(Some(&distribution(root.path()))).unwrap();
        assert_eq!(kernel.version, "9.9.9-t");
        let modules = kernel.modules(&["virtio_net", "virtio"], &["absent"]).unwrap();
        let names: Vec<_> = modules.iter().map(|module| &module.name).collect();
        assert_eq!(names, ["net_failover", "virtio_net"]);
        assert!(modules[1].bytes.starts_with(b"\0depends="));
    }

    #[test]
    fn names_a_missing_driver_and_missing_modules() {
        let root = tempfile::tempdir().unwrap();
        let path = distribution(root.path());
        let fault = Kernel::find(Some(&path)).unwrap().modules(&["ext4"], &[]).err().unwrap();
        assert!(fault.to_string().contains("has no ext4 driver"), "{fault}");
        fs::remove_dir_all(root.path().join("lib")).unwrap();
        let fault = Kernel::find(Some(&path)).unwrap_err();
        assert!(fault.to_string().contains("lib/modules/9.9.9-t"), "{fault}");
    }

    #[test]
    fn the_tenth_build_is_newer_than_the_ninth() {
        assert!(numbers_in("vmlinuz-6.1.0-10-amd64") > numbers_in("vmlinuz-6.1.0-9-amd64"));
    }
}
