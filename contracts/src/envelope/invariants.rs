//! What makes an envelope complete and consistent.

use std::collections::BTreeSet;

use super::{Concern, Configuration, Disclosure, Disposition, Strength};
use crate::error::{distinct, require};

pub(super) fn check(
    id: &str,
    configuration: &Configuration,
    concerns: &[Disclosure],
) -> Result<(), String> {
    require(!id.is_empty(), "the envelope has no id")?;
    for concern in Concern::ALL {
        let times = concerns.iter().filter(|disclosure| disclosure.concern == *concern).count();
        let fault =
            format_args!("concern `{concern}` must be disclosed once, and is {times} times");
        require(times == 1, fault)?;
    }
    for disclosure in concerns {
        check_disclosure(disclosure, configuration)
            .map_err(|fault| format!("concern `{}` {fault}", disclosure.concern))?;
    }
    check_configuration(configuration)
}

fn check_disclosure(disclosure: &Disclosure, configuration: &Configuration) -> Result<(), String> {
    let Disclosure { concern, disposition, transformations, .. } = disclosure;
    let strength = &disclosure.observation_strength;
    let transformed = *disposition == Disposition::Transformed;
    let supported = *disposition != Disposition::Unsupported;
    let listed = !transformations.is_empty();
    require(transformed == listed, "must list transformations exactly when it is transformed")?;
    require(distinct(transformations), "repeats a transformation")?;
    let observed = *strength != Strength::None;
    require(supported == observed, "must be observed exactly when it is supported")?;
    let mechanism = disclosure.mechanism.as_deref().filter(|mechanism| !mechanism.is_empty());
    let named = mechanism.is_some();
    require(supported == named, "must name a mechanism exactly when it is supported")?;
    match concern {
        Concern::ComputeSubstrate => {
            require(mechanism.is_none_or(is_substrate), "names no known substrate")
        }
        Concern::OperatingSystem if configuration.operating_systems.is_empty() => {
            require(!supported, "must be unsupported when no operating system is listed")
        }
        Concern::OperatingSystem => require(
            (*disposition, *strength) == (Disposition::Realized, Strength::Guest),
            "must be realized and guest-observed when operating systems are listed",
        ),
        _ => Ok(()),
    }
}

fn is_substrate(term: &str) -> bool {
    let extension = term.strip_prefix("x-").and_then(|rest| rest.split_once(':'));
    matches!(term, "virtual-machine" | "operating-system-container" | "physical-device")
        || extension.is_some_and(|(owner, name)| !owner.is_empty() && !name.is_empty())
}

fn check_configuration(configuration: &Configuration) -> Result<(), String> {
    let c = configuration;
    let texts = [&c.mode, &c.architecture, &c.image_policy, &c.network_policy];
    let are_given = texts.iter().all(|text| !text.is_empty());
    require(are_given, "the mode, the architecture and both policies must be given")?;
    require(!c.supported_node_types.is_empty(), "no node type is supported")?;
    require(!c.supported_os_families.is_empty(), "no OS family is supported")?;
    let lists = [
        &c.supported_node_types,
        &c.supported_os_families,
        &c.supported_content_types,
        &c.supported_account_features,
        &c.supported_domain_profiles,
    ];
    require(lists.into_iter().all(|list| distinct(list)), "a list of supported terms repeats one")?;
    let mut distributions = BTreeSet::new();
    for os in &c.operating_systems {
        let name = &os.distribution;
        let is_supported = c.supported_os_families.contains(&os.family);
        require(is_supported, format_args!("the family of `{name}` is not supported"))?;
        let has_versions = !os.versions.is_empty() && distinct(&os.versions);
        require(has_versions, format_args!("`{name}` needs distinct versions"))?;
        let is_new = distributions.insert((&os.family, name));
        require(is_new, format_args!("`{name}` is listed twice"))?;
    }
    let ordered = [c.memory_mib, c.vcpus]
        .iter()
        .all(|bounds| bounds.minimum >= 1 && bounds.contains(bounds.minimum));
    require(ordered, "a minimum of RAM or CPUs is below 1 or above its maximum")
}
