//! Holds the digest that a source's `artifact_requirement` pins against what is really there.

use plumbline_contracts::{Address, Digest, SourceEntry};

use super::Builder;
use crate::NoteKind;
use crate::spec::Source;

impl Builder<'_> {
    /// A pinned file must be that file. A folder has no one digest, so its pin is only described.
    pub(super) fn check_pinned_files(&mut self, address: &Address, pointer: &str, source: &Source) {
        let top = self.inputs.sources.get(address).and_then(|tree| tree.get(""));
        match (source.pinned(), top) {
            (Some(pinned), Some(SourceEntry::File { digest, .. })) if pinned != digest => {
                let name = &source.name;
                let message = format_args!("sources/{name} is {digest}, and {pinned} is required");
                let hint = "put the required file there, or change the `artifact_requirement`";
                self.lack::<()>(address, &format!("{pointer}/artifact_requirement"), message, hint);
            }
            (Some(_), Some(SourceEntry::File { .. })) => {}
            _ => self.describe_requirement(address, source, None),
        }
    }

    /// A registry's digest of an image is not the store's, so one that differs may still be the right image.
    pub(super) fn check_pinned_image(&mut self, address: &Address, source: &Source, own: &Digest) {
        if source.pinned() != Some(own) {
            self.describe_requirement(address, source, Some(own));
        }
    }

    fn describe_requirement(&mut self, address: &Address, source: &Source, image: Option<&Digest>) {
        if source.artifact_requirement.is_none() {
            return;
        }
        let text = match (source.pinned(), image) {
            (Some(pinned), Some(own)) => format!("its image's pin to {pinned}; it boots {own}"),
            (Some(pinned), None) => format!("its source's pin to {pinned}"),
            (None, _) => "its source's `artifact_requirement`".to_owned(),
        };
        self.note(NoteKind::OnlyDescribed, address, &text);
    }
}

impl Source {
    fn pinned(&self) -> Option<&Digest> {
        Some(&self.artifact_requirement.as_ref()?.exact_artifact.as_ref()?.digest)
    }
}
