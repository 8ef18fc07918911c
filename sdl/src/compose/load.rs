//! Reads a project's files and joins them: overrides, `include` and `extends`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use plumbline_contracts::extension::KEY;
use serde_json::json;

use super::dotenv::EnvFile;
use super::file_names::is_dockerfile;
use super::grammar::{INCLUDES, INSPECT, ROOT, SECTIONS, SERVICE, VALUE};
use super::interpolate::Interpolator;
use super::merge::{self, KeyPath};
use super::normalize::Normalizer;
use super::shape::Shape;
use super::{Environment, paths, secrets};
use crate::imports::read_at_most;
use crate::limits::{self, Budget, Limit};
use crate::report::{Reporter, code, quoted};
use crate::tree::{Node, Span};
use crate::{decode_text, yaml};

/// What a file's relative paths and variables refer to. An included file has its own.
#[derive(Clone)]
pub(super) struct Scope {
    pub folder: PathBuf,
    pub environment: Rc<Environment>,
}

/// One YAML document.
pub(super) struct Document {
    pub root: Node,
    /// What its tags discard of earlier documents.
    discarded: Vec<KeyPath>,
}

pub(super) struct Loader<'r> {
    pub report: &'r mut Reporter,
    budget: Budget,
    confined_to: Option<&'r Path>,
    /// The project's folder, and the same as the user named it, for messages.
    folder: (PathBuf, PathBuf),
    files: usize,
    /// The files that are being included, from the project down.
    including: Vec<PathBuf>,
    /// The files that the current project's services extend.
    extended: HashMap<PathBuf, Rc<Document>>,
}

impl<'r> Loader<'r> {
    pub(super) fn new(
        report: &'r mut Reporter,
        folder: &Path,
        confined_to: Option<&'r Path>,
    ) -> Self {
        Self {
            report,
            budget: Budget::default(),
            confined_to,
            folder: (paths::absolute(folder), folder.into()),
            files: 0,
            including: Vec::new(),
            extended: HashMap::new(),
        }
    }

    pub(super) fn must_stop(&self) -> bool {
        self.report.is_over_limit() || self.report.is_full()
    }

    /// Counts a tree that was made, and not read.
    pub(super) fn spend(&mut self, node: &Node) {
        let (nodes, text) = node.size();
        self.budget.expand(nodes, text).unwrap_or_else(|limit| self.report.over(limit, node.span));
    }

    /// Whether `path` may be used. If not, an error says so.
    pub(super) fn permits(&mut self, path: &Path, span: Span) -> bool {
        let is_permitted = self.confined_to.is_none_or(|folder| paths::is_inside(path, folder));
        if !is_permitted {
            let message = "this path leaves the project's folder";
            self.report.error(
                code::FILE,
                span,
                message,
                "name something in that folder, and no link out of it",
            );
        }
        is_permitted
    }

    fn shown(&self, path: &Path) -> String {
        let (folder, shown) = &self.folder;
        path.strip_prefix(folder).map_or(path.into(), |rest| shown.join(rest)).display().to_string()
    }

    /// The bytes of a file that the text at `span` names.
    fn fetch(&mut self, path: &Path, span: Span) -> Option<Vec<u8>> {
        self.files += 1;
        if self.files > limits::COMPOSE_FILES {
            self.report.over(Limit::ComposeFiles, span);
        }
        if self.must_stop() || !self.permits(path, span) {
            return None;
        }
        let bytes = fs::metadata(path).and_then(|metadata| {
            // Opening a pipe could take for ever.
            if metadata.is_file() || path == Path::new("/dev/null") {
                read_at_most(path, self.budget.bytes_left())
            } else {
                Err(io::Error::other("it is not a plain file"))
            }
        });
        let failed = |error| {
            let message = format!("cannot read `{:.300}`: {error}", self.shown(path));
            self.report.error(code::FILE, span, message, "check the path and its permissions");
        };
        bytes.map_err(failed).ok()
    }

    /// Adds the variables of the file at `path` to `own`.
    pub(super) fn env_file(
        &mut self,
        path: &Path,
        span: Span,
        is_raw: bool,
        outer: &[&Environment],
        own: &mut Environment,
    ) {
        if let Some(bytes) = self.fetch(path, span) {
            let name = self.shown(path);
            self.variables(&EnvFile { name: &name, bytes: &bytes, is_raw }, span, outer, own);
        }
    }

    pub(super) fn variables(
        &mut self,
        file: &EnvFile<'_>,
        span: Span,
        outer: &[&Environment],
        own: &mut Environment,
    ) {
        match self.budget.read(file.bytes.len()) {
            Ok(()) => file.read(outer, own, &mut self.budget, self.report),
            Err(limit) => self.report.over(limit, span),
        }
    }

    /// The documents of a file, with no variable put in. `path` is where it lies, unless it is a pipe.
    pub(super) fn parse(&mut self, name: &str, bytes: &[u8], path: Option<&Path>) -> Vec<Document> {
        if is_dockerfile(Path::new(name)) {
            return self.dockerfile(name, bytes, path).into_iter().collect();
        }
        let file = self.report.sources.next_file();
        let roots = yaml::read_compose(name, bytes, &mut self.budget, self.report);
        match &roots {
            Some(roots) => {
                roots.iter().for_each(|root| secrets::hide(root, &mut self.report.sources))
            }
            None => secrets::hide_unparsed(file, &mut self.report.sources),
        }
        self.report.sources.set_parsed(file);
        roots.into_iter().flatten().filter_map(|root| self.document(root)).collect()
    }

    fn document(&mut self, mut root: Node) -> Option<Document> {
        if !root.is_map() {
            let hint = "a Compose file starts with `services:`";
            self.report.error(code::VALUE, root.span, "the file is not a YAML mapping", hint);
            return None;
        }
        self.refuse_repeated_keys(&root);
        let discarded = merge::take_tags(&mut root);
        self.within_limits(&root).then_some(Document { root, discarded })
    }

    fn within_limits(&mut self, root: &Node) -> bool {
        let extra =
            SECTIONS.iter().find_map(|section| root.entries_of(section).get(limits::SERVICES));
        if let Some(extra) = extra {
            self.report.over(Limit::Services, extra.key_span);
        }
        !self.must_stop()
    }

    fn refuse_repeated_keys(&mut self, node: &Node) {
        let mut seen = HashMap::new();
        for entry in node.entries() {
            if let Some(first) = seen.insert(&entry.key, entry.key_span) {
                let key = self.report.quote_text(&entry.key, entry.key_span);
                let line = self.report.sources.line(first);
                let hint = format!("it is also on line {line}; keep one, or merge the two");
                self.report.error(
                    code::REPEATED,
                    entry.key_span,
                    format!("the key {key} is repeated"),
                    hint,
                );
            }
            self.refuse_repeated_keys(&entry.node);
        }
        node.items().iter().for_each(|item| self.refuse_repeated_keys(item));
    }

    /// The project that Inspect makes of a lone Dockerfile.
    fn dockerfile(&mut self, name: &str, bytes: &[u8], path: Option<&Path>) -> Option<Document> {
        let start = self.report.sources.add(name, "".into());
        let literal = |text: &str| text.replace('$', "$$");
        let build = match (path.map(paths::absolute), decode_text(bytes)) {
            (_, Err(error)) => {
                self.report.error(code::ENCODING, start, error.to_string(), "");
                return None;
            }
            (Some(path), _) => json!({
                "context": literal(&paths::folder_of(&path).to_string_lossy()),
                "dockerfile": literal(&path.file_name()?.to_string_lossy()),
            }),
            (None, Ok(text)) => json!({"dockerfile_inline": literal(&text)}),
        };
        let service = json!({"build": build, "command": "tail -f /dev/null", "init": true, "network_mode": "none", "stop_grace_period": "1s"});
        let root = Node::empty_map(start).like(json!({"services": {"default": service}}));
        Some(Document { root, discarded: Vec::new() })
    }

    pub(super) fn interpolate(&mut self, node: &mut Node, environment: &Environment) {
        Interpolator {
            environments: &[environment],
            budget: &mut self.budget,
            report: self.report,
        }
        .tree(node);
    }

    /// One model from `documents`, each laid over those before it.
    pub(super) fn project(&mut self, documents: Vec<Document>, scope: &Scope) -> Node {
        let outer = std::mem::take(&mut self.extended);
        let mut model =
            Node::empty_map(documents.first().map(|it| it.root.span).unwrap_or_default());
        for mut document in documents {
            self.interpolate(&mut document.root, &scope.environment);
            Normalizer { loader: self, scope }.value(&mut document.root, ROOT, "the file");
            self.includes(&mut document, scope);
            self.extend_all(&mut document, scope);
            self.lay_over(&mut model, document.root, &document.discarded, ROOT);
            if !self.within_limits(&model) {
                break;
            }
        }
        self.extended = outer;
        self.complete(&mut model, scope);
        model
    }

    fn lay_over(&mut self, base: &mut Node, over: Node, discarded: &[KeyPath], shape: Shape) {
        self.work(base.size().0.saturating_mul(1 + discarded.len()), over.span);
        if !self.must_stop() {
            discarded.iter().for_each(|path| merge::discard(base, path));
            merge::merge(base, over, shape, "");
        }
    }

    fn work(&mut self, values: usize, span: Span) {
        self.budget.merge(values).unwrap_or_else(|limit| self.report.over(limit, span));
    }

    fn includes(&mut self, document: &mut Document, scope: &Scope) {
        let Some(includes) = document.root.remove("include") else { return };
        self.refuse_gaps(&includes, INCLUDES, "include", includes.span);
        let mut joined = Node::empty_map(document.root.span);
        for include in includes.items().iter().filter(|include| !include.has_errors()) {
            let Some(mut included) = self.include(include, scope) else { continue };
            if let Some(list) = domains(&included)
                && domains(&document.root).or(domains(&joined)).is_some()
            {
                let message =
                    "these domains have no effect, since another file lists the project's";
                self.report.warn(
                    code::CONFLICT,
                    list.span,
                    message,
                    "list them all in the including file",
                );
                included.remove(INSPECT);
                if let Some(block) = included.get_mut(KEY) {
                    block.remove("egress");
                }
            }
            // The only list of domains is kept, since to lose it would open the way out.
            included.retain(|it| {
                &*it.key == INSPECT || &*it.key != "name" && ROOT.field(&it.key).is_some()
            });
            self.lay_over(&mut joined, included, &[], ROOT);
            if !self.within_limits(&joined) {
                return;
            }
        }
        self.lay_over(&mut joined, document.root.take(), &document.discarded, ROOT);
        document.root = joined;
    }

    fn include(&mut self, include: &Node, outer: &Scope) -> Option<Node> {
        let first = include.items_of("path").first()?;
        let path = Path::new(first.text()?);
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.including.contains(&real) {
            let message = format!("{} includes itself", quoted(&self.shown(path)));
            self.report.error(code::CYCLE, first.span, message, "remove one `include`");
            return None;
        }
        if self.including.len() == limits::INCLUDE_DEPTH {
            self.report.over(Limit::IncludeDepth, first.span);
            return None;
        }
        let folder = include.stated("project_directory").map_or(paths::folder_of(path), Path::new);
        let mut own = Environment::new();
        for file in include.items_of("env_file") {
            self.env_file(
                Path::new(file.text()?),
                file.span,
                false,
                &[&outer.environment],
                &mut own,
            );
        }
        let usual = folder.join(".env");
        if include.filled("env_file").is_none() && usual.is_file() {
            self.env_file(&usual, first.span, false, &[&outer.environment], &mut own);
        }
        self.work(outer.environment.values().map(|value| 1 + value.len() / 64).sum(), first.span);
        own.extend((*outer.environment).clone());
        let scope = Scope { folder: folder.into(), environment: own.into() };
        let documents = include.items_of("path").iter().flat_map(|path| self.open(path)).collect();
        self.including.push(real);
        let model = self.project(documents, &scope);
        self.including.pop();
        Some(model)
    }

    fn open(&mut self, named: &Node) -> Vec<Document> {
        let path = Path::new(named.text().unwrap_or_default());
        match self.fetch(path, named.span) {
            Some(bytes) => self.parse(&self.shown(path), &bytes, Some(path)),
            None => Vec::new(),
        }
    }

    fn extend_all(&mut self, document: &mut Document, scope: &Scope) {
        let services = document.root.entries_of("services").iter();
        let extending = services.filter(|service| service.node.get("extends").is_some());
        let mut finished = Vec::new();
        for service in extending {
            let mut chain = vec![(service.key_span.file, service.key.clone())];
            let extended =
                self.extend(service.node.clone(), &service.key, document, scope, &mut chain);
            finished.extend(extended.map(|node| (service.key.clone(), node)));
        }
        let Some(services) = document.root.get_mut("services") else { return };
        finished.into_iter().for_each(|(name, service)| services.set(&name, service));
    }

    /// Lays a service over the one that it extends.  `chain` is the services that led here, each with its file.
    fn extend(
        &mut self,
        mut service: Node,
        name: &str,
        document: &Document,

        scope: &Scope,
        chain: &mut Vec<(u32, Arc<str>)>,
    ) -> Option<Node> {
        let Some(extends) = service.remove("extends") else { return Some(service) };
        self.refuse_gaps(&extends, SERVICE.member("extends"), "extends", extends.span);
        if extends.has_errors() || self.must_stop() {
            return None;
        }
        let other = match extends.filled("file") {
            Some(file) => Some(self.extended_file(&file.node, scope)?),
            None => None,
        };
        let home = other.as_deref().unwrap_or(document);
        let wanted = extends.get("service")?;
        let Some(base) = home.root.get("services").and_then(|all| all.entry(wanted.text()?)) else {
            let message = format!("there is no service {} to extend", self.report.quote(wanted));
            let names = home.root.entries_of("services").iter().map(|entry| &*entry.key);
            let hint = self.report.suggest(wanted.text()?, names, "name one under `services`");
            self.report.error(code::REFERENCE, wanted.span, message, hint);
            return None;
        };
        let step = (base.key_span.file, base.key.clone());
        if chain.contains(&step) {
            let message = format!("{} extends itself", quoted(&base.key));
            self.report.error(code::CYCLE, wanted.span, message, "remove one `extends`");
            return None;
        }
        if chain.len() > limits::INCLUDE_DEPTH {
            self.report.over(Limit::IncludeDepth, wanted.span);
            return None;
        }
        chain.push(step);
        self.spend(&base.node);
        let mut merged = self.extend(base.node.clone(), &base.key, home, scope, chain)?;
        self.work(document.discarded.len(), wanted.span);
        let own: KeyPath = vec!["services".into(), name.into()];
        let below = document.discarded.iter().filter_map(|path| path.strip_prefix(&own[..]));
        let discarded: Vec<_> = below.filter(|rest| !rest.is_empty()).map(<[_]>::to_vec).collect();
        self.lay_over(&mut merged, service, &discarded, SERVICE);
        Some(merged)
    }

    fn extended_file(&mut self, named: &Node, scope: &Scope) -> Option<Rc<Document>> {
        let path = Path::new(named.text()?);
        if !self.extended.contains_key(path) {
            let mut document = self.open(named).into_iter().next()?;
            self.interpolate(&mut document.root, &scope.environment);
            let scope = &Scope { folder: paths::folder_of(path).into(), ..scope.clone() };
            Normalizer { loader: self, scope }.value(&mut document.root, ROOT, "the file");
            self.extended.insert(path.into(), document.into());
        }
        self.extended.get(path).cloned()
    }

    /// Gives each variable that has only a name its value in `environment`.
    pub(super) fn inherit(&mut self, variables: &mut Node, environment: &Environment) {
        for entry in variables.entries_mut().iter_mut().filter(|entry| entry.node.is_null()) {
            if let Some(value) = environment.get(&*entry.key)
                && !self.must_stop()
            {
                entry.node.set_text(value);
                self.spend(&entry.node);
            }
        }
    }

    /// Fills in what depends on the scope, before the model joins that of another.
    fn complete(&mut self, model: &mut Node, scope: &Scope) {
        let variable = |name: &str| scope.environment.get(name).map(String::as_str);

        for service in model.entries_of_mut("services") {
            if let Some(variables) = service.node.get_mut("environment") {
                self.inherit(variables, &scope.environment);
            }
            let Some(build) = service.node.get_mut("build") else { continue };
            build.set_default("context", scope.folder.to_string_lossy());
        }
        for section in ["secrets", "configs"] {
            for declaration in model.entries_of_mut(section) {
                if let Some(value) = declaration.node.text_of("environment").and_then(variable)
                    && declaration.node.get(VALUE).is_none()
                    && !self.must_stop()
                {
                    declaration.node.set_json(VALUE, value);
                    self.spend(&declaration.node);
                }
            }
        }
    }
}

fn domains(root: &Node) -> Option<&Node> {
    root.at([KEY, "egress", "domains"]).or(root.at([INSPECT, "allow_domains"]))
}
