//! Drives the real binaries for the end-to-end tests and the benchmarks.
//!
//! [`Coordinator`] and the fake [`fleet`] need nothing but loopback. [`Cluster`] needs the lab, and a process that runs
//! in its network: `tests/run-in-lab` provides both.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "test support fails by panicking"
)]

pub mod api_server;
pub mod blank;
pub mod bucket;
mod cluster;
pub mod conformance;
mod coordinator;
pub mod disk;
pub mod etcd;
pub mod fleet;
pub mod kube;
pub mod lab;
pub mod network;
pub mod pools;
mod process;
pub mod repository;
pub mod terraform;
pub mod vm;
pub mod web;

pub use cluster::Cluster;
pub use coordinator::{Coordinator, binary};
pub use process::{Background, Ran, eventually, run, stays, word_after};
