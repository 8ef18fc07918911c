//! The block in a file of its own.

use std::sync::Arc;

use plumbline_contracts::extension::KEY;

use crate::report::{Reporter, code};
use crate::tree::Node;

#[derive(Clone, derive_more::Debug)]
#[debug("{name:?}")]
pub(crate) struct BlockFile {
    pub name: String,
    pub bytes: Arc<[u8]>,
}

impl BlockFile {
    /// Whether `root` has the block, and beside it only places for anchors. If not, an error says so.
    pub(crate) fn accepts(root: &Node, report: &mut Reporter) -> bool {
        let hint = "start it with `x-plumbline:`, and indent the rest under that";
        if let Some(other) = root.entries().iter().find(|entry| !entry.key.starts_with("x-")) {
            let key = report.quote_text(&other.key, other.key_span);
            let message = format!("this file is for `x-plumbline` alone, and it has {key}");
            report.error(code::UNKNOWN_FIELD, other.key_span, message, hint);
            return false;
        }
        let has_block = root.get(KEY).is_some();
        if !has_block {
            report.error(code::MISSING_FIELD, root.span, "this file has no `x-plumbline`", hint);
        }
        has_block
    }
}
