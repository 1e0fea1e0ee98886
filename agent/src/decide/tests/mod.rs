//! The decision table, row by row, and its invariants over random worlds.

mod distributions;
mod health;
mod invariants;
mod mishaps;
mod names;
mod renewal;
mod repairs;
mod retirement;
mod roles;
mod rows;
mod world;
