//! Finds and reads the files that a scenario imports, without ever leaving its folder.

mod namespace;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use plumbline_contracts::{Digest, extension};

use crate::block::BlockFile;
use crate::limits::{self, Budget, Limit};
use crate::module::Module;
use crate::report::{Reporter, code, one_of, quoted};
use crate::tree::{Node, Span};
use crate::variables::Given;
use crate::version;

/// Reads one byte past `limit` at most, which is enough to tell that a file is too large.
pub(crate) fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) struct Loader<'a> {
    report: &'a mut Reporter,
    budget: Budget,
    /// The scenario's folder as the user named it, for messages.
    shown_folder: PathBuf,
    /// The real paths of the files being read, from the scenario down. Empty for a text.
    chain: Vec<PathBuf>,
}

/// Why an import's source cannot be used: a message and a hint.
type SourceError = (String, &'static str);

impl<'a> Loader<'a> {
    pub(crate) fn new(report: &'a mut Reporter) -> Self {
        Self { report, budget: Budget::default(), shown_folder: PathBuf::new(), chain: Vec::new() }
    }

    pub(crate) fn root(
        mut self,
        name: &str,
        bytes: &[u8],
        path: Option<&Path>,
        arguments: &[(String, String)],
        block: Option<&BlockFile>,
    ) -> Option<Module> {
        self.shown_folder = path.and_then(Path::parent).map(Path::to_owned).unwrap_or_default();
        // A pipe has no real path, and so no folder to import from.
        self.chain.extend(path.and_then(|path| path.canonicalize().ok()));
        self.load(name, bytes, Given::Arguments(arguments), block)
    }

    fn load(
        &mut self,
        name: &str,
        bytes: &[u8],
        given: Given<'_>,
        block: Option<&BlockFile>,
    ) -> Option<Module> {
        let mut module = Module::read(name, bytes, given, block, &mut self.budget, self.report)?;
        let imports = module.root.get_mut("imports").map(Node::take);
        for import in imports.iter().flat_map(Node::items) {
            if self.report.is_over_limit() {
                return None;
            }
            let Some(namespace) = import.text_of("namespace") else { continue };
            if !module.namespaces.insert(namespace.into()) {
                let message = format!("two imports have the namespace {}", quoted(namespace));
                self.error(import.span_of("namespace"), message, "give each import its own");
            } else if let Some(imported) = self.import(import) {
                let budget = &mut self.budget;
                let joined = namespace::join(&mut module, imported, namespace, budget, self.report);
                joined.unwrap_or_else(|limit| self.report.over(limit, import.span));
            } else {
                module.unread_namespaces.insert(namespace.into());
            }
        }
        Some(module)
    }

    fn import(&mut self, import: &Node) -> Option<Module> {
        let too_deep = self.chain.len() > limits::IMPORT_DEPTH;
        if let Err(limit) = if too_deep { Err(Limit::ImportDepth) } else { self.budget.import() } {
            self.report.over(limit, import.span);
            return None;
        }
        if import.has_errors() {
            return None;
        }
        let span =
            import.span_of(if import.filled("source").is_some() { "source" } else { "path" });
        let (path, name, bytes) = match self.fetch(import) {
            Ok(found) => found,
            Err((message, hint)) => {
                self.error(span, message, hint);
                return None;
            }
        };
        self.check_digest(import, &bytes)?;
        self.chain.push(path);
        let parameters = Given::Parameters(import.entries_of("parameters"));
        let module = self.load(&name, &bytes, parameters, None);
        self.chain.pop();
        if let Some(block) = module.as_ref().and_then(|module| module.root.entry(extension::KEY)) {
            let message = "`x-plumbline` is about the whole range, and this file is a module";
            self.error(block.key_span, message, "move it to the scenario that imports this");
        }
        module.filter(|module| self.check_descriptor(import, module, span))
    }

    /// The file's real path, its name for messages, and its bytes.
    fn fetch(&self, import: &Node) -> Result<(PathBuf, String, Vec<u8>), SourceError> {
        let relative = local_path(import)?;
        let folder = self.chain.first().and_then(|file| file.parent());
        let base = self.chain.last().and_then(|file| file.parent());
        let (Some(folder), Some(base)) = (folder, base) else {
            let hint = "read the scenario from a file, with its modules beside it";
            return Err(("a scenario that is not a file cannot import".into(), hint));
        };
        let shown = quoted(relative);
        let outside = || {
            let hint = "copy the module into that folder; a symbolic link is not enough";
            (format!("{shown} is outside the scenario's folder"), hint)
        };
        let unreadable = |error: io::Error| {
            let hint = "the path starts at the folder of the file that imports it";
            (format!("cannot read {shown}: {error}"), hint)
        };
        // Asking the text first means that an error never tells which files exist elsewhere.
        if leaves(folder, base, Path::new(relative)) {
            return Err(outside());
        }
        let path = base.join(relative).canonicalize().map_err(unreadable)?;
        let inside = path.strip_prefix(folder).map_err(|_| outside())?;
        if let Some(first) = self.chain.iter().position(|open| *open == path) {
            let files = self.chain[first..].iter().chain([&path]);
            let names: Vec<_> =
                files.map(|f| f.strip_prefix(folder).unwrap_or(f).display().to_string()).collect();
            let message = format!("the imports form a cycle: {}", names.join(" -> "));
            let hint = "move what these files share into a module that imports neither";
            return Err((message, hint));
        }
        // Opening a pipe or a device could wait for ever.
        if !path.is_file() {
            return Err((format!("{shown} is not a regular file"), "name the module's YAML file"));
        }
        let bytes = read_at_most(&path, self.budget.bytes_left()).map_err(unreadable)?;
        let name = self.shown_folder.join(inside).display().to_string();
        Ok((path, name, bytes))
    }

    fn check_digest(&mut self, import: &Node, bytes: &[u8]) -> Option<()> {
        let Some(pinned) = import.text_of("digest").filter(|pin| !pin.is_empty()) else {
            return Some(());
        };
        let actual = Digest::of(bytes);
        if pinned.strip_prefix("sha256:").unwrap_or(pinned) == actual.hex() {
            return Some(());
        }
        let hint = format!("if the change is intended, write `{actual}`");
        self.error(import.span_of("digest"), "the module does not have this digest", hint);
        None
    }

    /// Whether the file is a module at all. Its version and parameters are checked on the way.
    fn check_descriptor(&mut self, import: &Node, module: &Module, source: Span) -> bool {
        let Some(descriptor) = module.root.filled("module").map(|entry| &entry.node) else {
            let hint = "add `module: {id: publisher/name, version: 1.0.0, exports: {...}}` to it";
            self.error(source, "the imported file has no `module` section", hint);
            return false;
        };
        if descriptor.has_errors() {
            return false;
        }
        let version = descriptor.text_of("version").unwrap_or_default();
        let span = import.span_of("version");
        match version::satisfies(version, import.text_of("version").unwrap_or_default()) {
            Some(true) => {}
            Some(false) => {
                let message = format!("the module's version is {}", quoted(version));
                self.error(span, message, "ask for that version, or for `*`");
            }
            None => self.error(span, "this is not a range of versions", "write it like `>=1.2,<2`"),
        }
        let offered = || descriptor.items_of("parameters").iter().filter_map(Node::text);
        let known: std::collections::HashSet<&str> = offered().collect();
        for given in import.entries_of("parameters").iter().filter(|p| !known.contains(&*p.key)) {
            let message = format!("the module has no parameter {}", quoted(&given.key));
            let otherwise = if known.is_empty() {
                "list it under `module.parameters` in the imported file".into()
            } else {
                format!("it takes {}", one_of(offered()))
            };
            let hint = self.report.suggest(&given.key, offered(), otherwise);
            self.error(given.key_span, message, hint);
        }
        true
    }

    fn error(&mut self, span: Span, message: impl Into<String>, hint: impl Into<String>) {
        self.report.error(code::IMPORT, span, message, hint);
    }
}

fn local_path(import: &Node) -> Result<&str, SourceError> {
    const HINT: &str =
        "write `source: local:modules/site.yaml`, for a file in the scenario's folder";
    let filled = |key| import.text_of(key).filter(|text| !text.is_empty());
    match (filled("source"), filled("path")) {
        (Some(source), None) => source
            .strip_prefix("local:")
            .ok_or_else(|| ("only `local:` imports are supported".into(), HINT)),
        (None, Some(path)) => Ok(path),
        _ => Err(("an import needs one of `source` and `path`".into(), HINT)),
    }
}

/// Whether the text of `relative`, followed from `base`, ever steps outside `folder`.
fn leaves(folder: &Path, base: &Path, relative: &Path) -> bool {
    let depth = base.strip_prefix(folder).map_or(0, |inside| inside.components().count());
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    relative.components().try_fold(depth, step).is_none()
}
