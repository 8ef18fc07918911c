//! The switches and nodes that a scenario's `x-plumbline` names.

use plumbline_contracts::extension::KEY;

use super::Rules;
use crate::block;
use crate::report::{code, quoted};
use crate::schema::section;
use crate::tree::Span;

impl Rules<'_, '_> {
    pub(super) fn block(&mut self) {
        let Some(root) = self.document.root().get(KEY) else { return };
        for switch in root.entries_of(block::SWITCHES) {
            self.refuse_type(&switch.key, switch.key_span, "compute", "move it under `nodes`");
            if let Some(gateway) = switch.node.get("gateway")
                && let Some(name) = gateway.text()
            {
                self.refuse_type(name, gateway.span, "switch", "name a compute node");
            }
        }
        for node in root.entries_of(block::NODES) {
            self.refuse_type(&node.key, node.key_span, "switch", "name a compute node");
            block::check_node(&node.node, self.report);
        }
    }

    fn refuse_type(&mut self, name: &str, span: Span, wrong: &str, hint: &str) {
        let declared = self.document.find(section::NODES, name);
        if declared.is_some_and(|it| it.node.text_of("type") == Some(wrong)) {
            let noun = if wrong == "switch" { "a switch" } else { "not a switch" };
            self.report.error(code::REFERENCE, span, format!("{} is {noun}", quoted(name)), hint);
        }
    }
}
