//! How large a range may be. Each instance of a node gets all that the node has, so the limits are on products.

use plumbline_contracts::{Address, Inputs};
use serde_json::Value;

use crate::spec::{Acl, ArtifactSpec};
use crate::{Fault, FaultKind, Reading};

/// The most machines that one range, or one pool, may have.
pub const MAX_INSTANCES: u64 = 20_000;
/// The most files and folders that a range's machines may get together.
pub const MAX_FILES: u64 = 200_000;
/// Choosing a list's probes takes time in the square of its length.
const MAX_RULES_IN_A_LIST: usize = 1_000;
/// What one host name adds to a certificate.
const NAME_BYTES: u64 = 32;

/// Something that is counted over all machines.
#[derive(Clone, Copy)]
enum Measure {
    Files,
    Accounts,
    Parts,
    Nics,
    Rules,
    Text,
    Names,
}

impl Measure {
    const COUNT: usize = Self::Names as usize + 1;

    fn limit(self) -> (u64, &'static str) {
        match self {
            Self::Files => (MAX_FILES, "200,000 files and folders"),
            Self::Accounts => (50_000, "50,000 accounts"),
            Self::Parts => (200_000, "200,000 services, features, volumes, groups and credentials"),
            // A packet's mark has 16 bits for each of its ends.
            Self::Nics => (65_000, "65,000 NICs and switches"),
            Self::Rules => (500_000, "500,000 rules and ports in rules"),
            Self::Text => (1 << 30, "1 GiB of `text` and generated values"),
            Self::Names => (32 << 20, "32 MiB of paths and names"),
        }
    }
}

struct Tally<'a> {
    reading: &'a Reading,
    inputs: &'a Inputs,
    sums: [u64; Measure::COUNT],
}

impl Reading {
    /// Refuses a range that is too large, in time and memory that follow the plan's size alone.
    ///
    /// It is for new plans. What an earlier release built need not pass.
    pub fn check_size(&self, inputs: &Inputs) -> Result<(), Fault> {
        let mut tally = Tally { reading: self, inputs, sums: Default::default() };
        tally.machines()?;
        tally.placements()
    }
}

impl Tally<'_> {
    fn instances(&self, node: &str) -> u64 {
        let node = self.reading.nodes.get(node);
        // A count beyond the limit is refused for what it is, when the blueprint is built.
        node.and_then(|(node, _)| node.count).filter(|count| *count <= MAX_INSTANCES).unwrap_or(1)
    }

    /// Counts `amounts` once for each of `instances`.
    fn add(
        &mut self,
        address: &Address,
        instances: u64,
        amounts: &[(Measure, usize)],
    ) -> Result<(), Fault> {
        for &(measure, amount) in amounts {
            let sum = &mut self.sums[measure as usize];
            *sum = sum.saturating_add(instances.saturating_mul(amount as u64));
            let (most, what) = measure.limit();
            if *sum > most {
                let message = format_args!(
                    "with this, the range's machines together have more than the limit of {what}"
                );
                let hint = "lower a `count`, put what every machine needs into an image, or split the scenario";
                return Err(Fault::new(FaultKind::Unbuildable, address, "", message, hint));
            }
        }
        Ok(())
    }

    fn machines(&mut self) -> Result<(), Fault> {
        let reading = self.reading;
        for (address, switch) in &reading.networks {
            self.add(address, 1, &[(Measure::Nics, 1)])?;
            self.rules(address, 1, &switch.spec.infrastructure.acls)?;
        }
        for (address, (node, _)) in &reading.nodes {
            let instances = self.instances(address.as_str());
            let services = &node.spec.node.services;
            let names = services.iter().map(|service| service.name.len()).sum();
            let amounts = [
                (Measure::Nics, node.spec.infrastructure.links.len()),
                (Measure::Parts, services.len()),
                (Measure::Names, names),
            ];
            self.add(address, instances, &amounts)?;
            self.rules(address, instances, &node.spec.infrastructure.acls)?;
        }
        Ok(())
    }

    fn rules(&mut self, address: &Address, instances: u64, rules: &[Acl]) -> Result<(), Fault> {
        if rules.len() > MAX_RULES_IN_A_LIST {
            let pointer = "/spec/infrastructure/acls";
            let message = "this list has more than the limit of 1,000 rules";
            let hint = "give one rule several `ports`, or spread the rules over the switches";
            return Err(Fault::new(FaultKind::Unbuildable, address, pointer, message, hint));
        }
        let size = rules.iter().map(|rule| rule.ports.len().max(1)).sum();
        self.add(address, instances, &[(Measure::Rules, size)])
    }

    fn placements(&mut self) -> Result<(), Fault> {
        let reading = self.reading;
        for (address, content) in &reading.contents {
            let spec = &content.spec;
            let instances = self.instances(&content.target_address);
            self.files(address, instances, spec.path.len() + spec.destination.len())?;
            self.add(address, instances, &[(Measure::Text, text_bytes(&spec.text))])?;
        }
        for (address, feature) in &reading.features {
            let instances = self.instances(&feature.node_address);
            let template = &feature.spec.template;
            let Some(source) = &template.source else { continue };
            let names = source.name.len() + source.version.len();
            self.add(address, instances, &[(Measure::Parts, 1), (Measure::Names, names)])?;
            if self.inputs.sources.contains_key(address) {
                self.files(address, instances, template.destination.len())?;
            }
        }
        for (address, account) in &reading.accounts {
            let spec = &account.spec;
            let bindings = &spec.credential_bindings;
            let amounts = [
                (Measure::Accounts, 1),
                (Measure::Parts, spec.groups.len() + bindings.len()),
                (Measure::Names, spec.home.len() + spec.shell.len()),
                (Measure::Text, bindings.iter().map(|it| text_bytes(&it.material["value"])).sum()),
            ];
            self.add(address, self.instances(&account.target_address), &amounts)?;
        }
        for (address, volume) in &reading.volumes {
            for consumer in &volume.spec.consumers {
                let amounts =
                    [(Measure::Parts, 1), (Measure::Names, consumer.mount_destination.len())];
                self.add(address, self.instances(&consumer.target_address), &amounts)?;
            }
        }
        reading.artifacts.iter().try_for_each(|(address, it)| self.artifact(address, &it.spec))
    }

    /// One file, or all of the source that `address` names, below a path of `root_bytes`.
    fn files(&mut self, address: &Address, instances: u64, root_bytes: usize) -> Result<(), Fault> {
        let (files, names) = match self.inputs.sources.get(address) {
            Some(tree) => (tree.len(), tree.keys().map(|path| root_bytes + path.len()).sum()),
            None => (1, root_bytes),
        };
        self.add(address, instances, &[(Measure::Files, files), (Measure::Names, names)])
    }

    fn artifact(&mut self, address: &Address, spec: &ArtifactSpec) -> Result<(), Fault> {
        let machines: u64 =
            spec.consumers.iter().map(|it| self.instances(&it.target_address)).sum();
        let each = match &spec.random_value {
            Some(recipe) => {
                let length = recipe["length"].as_u64().or(recipe["entropy_bits"].as_u64());
                let affixes = ["prefix", "suffix"].map(|it| text_bytes(&recipe["format"][it]));
                // A longer one is refused for what it is.
                length.unwrap_or(0).min(1 << 16) + (affixes[0] + affixes[1]) as u64
            }
            // A certificate names every machine that gets it.
            None if spec.generator == "certificate_bundle" => machines * NAME_BYTES,
            None => 0,
        };
        let outputs = spec.outputs.len().max(1);
        // The vault holds each output, whoever gets it.
        self.add(address, each.saturating_mul(machines.max(1)), &[(Measure::Text, outputs)])?;
        let names: usize = spec.outputs.iter().map(|output| output.path.len()).sum();
        for consumer in &spec.consumers {
            let selected = consumer.selected_outputs.len();
            let files = if selected == 0 { outputs } else { selected };
            let names = names + files * consumer.mount_destination.len();
            let amounts = [(Measure::Files, files), (Measure::Names, names)];
            self.add(address, self.instances(&consumer.target_address), &amounts)?;
        }
        Ok(())
    }
}

fn text_bytes(value: &Value) -> usize {
    value.as_str().map_or(0, str::len)
}
