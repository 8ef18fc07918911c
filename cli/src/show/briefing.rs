//! Briefings, to be handed to those who take part.

use plumbline_contracts::printable;
use plumbline_exercise::Briefing;

pub(crate) fn whole(briefing: &Briefing) -> String {
    let mut text = printable(&format!("{} ({})", briefing.name, briefing.title())) + "\n";
    let sections = briefing.sections();
    if sections.is_empty() {
        text += "  The scenario tells it nothing.\n";
    }
    for (heading, items) in sections {
        text += &format!("  {heading}\n");
        for line in items.iter().flat_map(|item| item.trim().lines()) {
            text += &format!("    {}\n", printable(line));
        }
    }
    text
}
