//! `plumbline serve`, and the commands that work through it.
