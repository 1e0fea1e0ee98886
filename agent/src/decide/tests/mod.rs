//! The decision table, row by row, and its invariants over random worlds.

mod distributions;
mod invariants;
mod names;
mod roles;
mod rows;
mod world;
