//! The way in: a file or a text goes through every step, and comes out as a scenario or as problems.

use std::path::Path;

use plumbline_contracts::ResourceSet;

use crate::block::BlockFile;
use crate::declarations::Declarations;
use crate::document::Document;
use crate::imports::{Loader, read_at_most};
use crate::report::{Reporter, code};
use crate::{Problem, Problems, SourceMap, compile, limits, rules};

/// Reads scenarios.
#[derive(Clone, derive_more::Debug, Default)]
pub struct Reader {
    /// A variable's value may be a secret, so only the names are shown.
    #[debug("{:?}", variables.iter().map(|(name, _)| name).collect::<Vec<_>>())]
    variables: Vec<(String, String)>,
    block: Option<BlockFile>,
}

impl Reader {
    /// A reader that leaves every variable at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable. The text is read as the variable's declared type, and the last value wins.
    #[must_use]
    pub fn var(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.variables.push((name.into(), text.into()));
        self
    }

    /// Sets several, as [`Self::var`] does.
    #[must_use]
    pub fn vars<'a>(self, all: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        all.into_iter().fold(self, |reader, (name, text)| reader.var(name, text))
    }

    /// Takes `x-plumbline` from the `bytes` of another file, which problems call `name`.
    #[must_use]
    pub fn with_block(self, name: &str, bytes: &[u8]) -> Self {
        Self { block: Some(BlockFile { name: name.into(), bytes: bytes.into() }), ..self }
    }

    /// Reads a file, and what it imports from its own folder or below.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Scenario, Problems> {
        let path = path.as_ref();
        let name = path.display().to_string();
        match read_at_most(path, limits::BYTES) {
            Ok(bytes) => self.read(&name, &bytes, Some(path)),
            Err(error) => {
                let mut report = Reporter::default();
                let start = report.sources.add(&name, "".into());
                let message = format!("cannot read the scenario: {error}");
                report.error(code::FILE, start, message, "check the path and its permissions");
                Err(report.finish().0.into_iter().collect())
            }
        }
    }

    /// Reads a text, which problems call `name`. It opens no file, so it refuses `imports`.
    pub fn read_str(&self, name: &str, text: &str) -> Result<Scenario, Problems> {
        self.read_bytes(name, text.as_bytes())
    }

    /// Like [`Self::read_str`], for bytes in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn read_bytes(&self, name: &str, bytes: &[u8]) -> Result<Scenario, Problems> {
        self.read(name, bytes, None)
    }

    fn read(&self, name: &str, bytes: &[u8], path: Option<&Path>) -> Result<Scenario, Problems> {
        let mut report = Reporter::default();
        let module =
            Loader::new(&mut report).root(name, bytes, path, &self.variables, self.block.as_ref());
        let compiled = module.and_then(|module| {
            if report.is_over_limit() || report.is_full() {
                return None;
            }
            let document = Document::new(module, &mut report);
            let declarations = Declarations::of(&document);
            let topology = rules::check(&document, &declarations, &mut report);
            if report.has_errors() {
                return None;
            }
            let resources = compile::compile(&document, &topology, &declarations, &mut report)?;
            Some((resources, document))
        });
        let (problems, sources) = report.finish();
        let Some((resources, document)) = compiled else {
            return Err(problems.into_iter().collect());
        };
        Ok(Scenario::new(resources, problems, SourceMap::new(document, sources)))
    }
}

/// A valid scenario.
#[derive(Debug)]
pub struct Scenario {
    resources: ResourceSet,
    warnings: Vec<Problem>,
    map: SourceMap,
}

impl Scenario {
    pub(crate) fn new(resources: ResourceSet, warnings: Vec<Problem>, map: SourceMap) -> Self {
        Self { resources, warnings, map }
    }

    /// What the scenario asks for.
    pub fn resources(&self) -> &ResourceSet {
        &self.resources
    }

    /// Forms that were read here, and that RAES would refuse.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Where each part of the resources was written.
    pub fn map(&self) -> &SourceMap {
        &self.map
    }

    /// The resources apart from their source positions, which can then be dropped.
    pub fn into_parts(self) -> (ResourceSet, SourceMap) {
        (self.resources, self.map)
    }
}

impl From<Scenario> for ResourceSet {
    fn from(scenario: Scenario) -> Self {
        scenario.resources
    }
}
