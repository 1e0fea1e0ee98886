//! The decision table, row by row, and its invariants over random worlds.

mod invariants;
mod names;
mod roles;
mod rows;
mod world;
