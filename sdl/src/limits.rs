//! How large a scenario may be, and the running account of what it has used.

const MIB: usize = 1 << 20;

/// Bytes on disk, for a scenario and everything that it imports.
pub(crate) const BYTES: usize = 16 * MIB;
/// Collections nested in one another, after aliases.
pub(crate) const DEPTH: usize = 64;
/// Keys, values and collections, after aliases.
pub(crate) const YAML_NODES: usize = 1_000_000;
/// Bytes of text after aliases, variables and namespaces.
pub(crate) const TEXT: usize = 64 * MIB;
/// Imports in all, at any depth.
pub(crate) const IMPORTS: usize = 1_000;
/// Imports nested in one another.
pub(crate) const IMPORT_DEPTH: usize = 16;
/// Files that a Compose project includes, extends or takes variables from.
pub(crate) const COMPOSE_FILES: usize = 5_000;
/// Values that are gone through to merge a Compose project's documents and services.
pub(crate) const MERGED_VALUES: usize = 20_000_000;
/// Includes nested in one another, and services that extend one another.
pub(crate) const INCLUDE_DEPTH: usize = 16;
/// A Compose project's services; the same again for its networks, volumes, secrets and configs.
pub(crate) const SERVICES: usize = 1_000;
/// Operations in a plan.
pub(crate) const OPERATIONS: usize = 100_000;
/// Instances, which is the sum of the compute nodes' counts.
pub(crate) const INSTANCES: i64 = 20_000;
/// Bytes of payloads and dependencies, which repeat features and fill in defaults.
pub(crate) const PAYLOADS: usize = 128 * MIB;
/// What one dependency counts for, besides its text.
pub(crate) const DEPENDENCY_BYTES: usize = 64;
/// Rules, services, items and other mappings in one declaration.
pub(crate) const PARTS: usize = 100_000;
/// Scopes under `realization`, with each file's default. Each gives 68 distinct authority rows.
pub(crate) const SCOPES: usize = 2_000;
/// Steps in one workflow.
pub(crate) const STEPS: usize = 10_000;
/// Steps, scripts and events that are gone through to check workflows and windows.
pub(crate) const VISITS: usize = 20_000_000;
/// Scopes of all evidence requirements together.
pub(crate) const EVIDENCE_SCOPES: usize = 4_096;
/// Sources of one evidence requirement.
pub(crate) const EVIDENCE_SOURCES: usize = 256;
/// The largest number of seconds or of tries in an exercise.
pub(crate) const COUNT: i64 = u32::MAX as i64;
/// Items in one list of a node's entry in `x-plumbline`.
pub(crate) const BLOCK_ITEMS: usize = 256;
/// Bytes of one script there. It is passed to the shell as one argument.
pub(crate) const SCRIPT: usize = 64 << 10;
/// The seconds of a `health` command's `interval` or `timeout`.
pub(crate) const HEALTH_SECONDS: i64 = 600;
/// Errors listed in one run; the same again for warnings.
pub(crate) const PROBLEMS: usize = 1_000;
/// The largest integer that a plan's canonical JSON holds exactly.
pub(crate) const INTEGER: i64 = (1 << 53) - 1;

/// A limit that a scenario went over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Bytes,
    Depth,
    YamlNodes,
    Text,
    Imports,
    ImportDepth,
    ComposeFiles,
    Merges,
    IncludeDepth,
    Services,
    Operations,
    Instances,
    Payloads,
    Parts,
    Scopes,
    Steps,
    Visits,
    Evidence,
}

impl Limit {
    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::Bytes => "the scenario, with its imports, is larger than the limit of 16 MiB",
            Self::Depth => "the YAML is nested deeper than the limit of 64 levels",
            Self::YamlNodes => {
                "the scenario has more than the limit of 1,000,000 YAML nodes once aliases are expanded"
            }
            Self::Text => {
                "the scenario has more than the limit of 64 MiB of text once aliases and variables are expanded"
            }
            Self::Imports => "the scenario has more than the limit of 1,000 imports",
            Self::ImportDepth => "imports are nested deeper than the limit of 16 levels",
            Self::ComposeFiles => "the project reads more than the limit of 5,000 files",
            Self::Merges => {
                "merging the project's files goes through more than the limit of 20,000,000 values"
            }
            Self::IncludeDepth => {
                "`include` or `extends` is nested deeper than the limit of 16 levels"
            }
            Self::Services => "the project has more than the limit of 1,000 of these",
            Self::Operations => "the scenario needs more than the limit of 100,000 operations",
            Self::Instances => "the scenario has more than the limit of 20,000 instances",
            Self::Payloads => "the scenario's operations are larger than the limit of 128 MiB",
            Self::Scopes => "the scenario has more than the limit of 2,000 `realization` scopes",
            Self::Steps => "this workflow has more than the limit of 10,000 steps",
            Self::Visits => {
                "checking the workflows and windows takes more than the limit of 20,000,000 visits"
            }
            Self::Evidence => {
                "the evidence requirements have more than the limit of 4,096 scopes, or one has more than 256 sources"
            }
            Self::Parts => "this has more than the limit of 100,000 rules, services or other parts",
        }
    }

    pub(crate) fn hint(self) -> &'static str {
        match self {
            Self::Bytes | Self::Text => "move large `text` into files under `sources/`",
            Self::Depth => "look for brackets that are never closed, or aliases inside aliases",
            Self::YamlNodes => "look for aliases inside aliases, or use `count` for equal nodes",
            Self::Imports | Self::ImportDepth => "merge some modules into one file",
            Self::ComposeFiles | Self::Merges | Self::IncludeDepth => {
                "merge some files or services into one"
            }
            Self::Services | Self::Operations | Self::Instances | Self::Payloads => {
                "split it into several ranges"
            }
            Self::Scopes => "set `realization.default`, and keep scopes for the exceptions",
            Self::Steps | Self::Visits => "split large workflows and stories into smaller ones",
            Self::Evidence => "name fewer things in `source_refs` and `scope_refs`",
            Self::Parts => "spread them over several declarations",
        }
    }
}

/// What a scenario and its imports have used so far.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    bytes: usize,
    nodes: usize,
    text: usize,
    imports: usize,
    merged: usize,
}

impl Budget {
    pub(crate) fn bytes_left(&self) -> usize {
        BYTES.saturating_sub(self.bytes)
    }

    pub(crate) fn nodes_left(&self) -> usize {
        YAML_NODES.saturating_sub(self.nodes)
    }

    pub(crate) fn read(&mut self, bytes: usize) -> Result<(), Limit> {
        spend(&mut self.bytes, bytes, BYTES, Limit::Bytes)
    }

    pub(crate) fn expand(&mut self, nodes: usize, text: usize) -> Result<(), Limit> {
        spend(&mut self.nodes, nodes, YAML_NODES, Limit::YamlNodes)?;
        spend(&mut self.text, text, TEXT, Limit::Text)
    }

    pub(crate) fn merge(&mut self, values: usize) -> Result<(), Limit> {
        spend(&mut self.merged, values, MERGED_VALUES, Limit::Merges)
    }

    pub(crate) fn import(&mut self) -> Result<(), Limit> {
        spend(&mut self.imports, 1, IMPORTS, Limit::Imports)
    }
}

fn spend(used: &mut usize, amount: usize, most: usize, limit: Limit) -> Result<(), Limit> {
    *used = used.saturating_add(amount);
    if *used > most { Err(limit) } else { Ok(()) }
}
