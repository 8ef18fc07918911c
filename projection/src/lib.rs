//! Turns resources into a plan, and a plan into a blueprint.
