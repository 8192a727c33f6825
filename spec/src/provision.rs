//! What a pool says about new machines.

use serde::Serialize;

use crate::quantity::format_size;

/// A pool's `provision`: its machines are made to join the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    pub ignore_preflight_errors: Vec<String>,
}

/// The least that a pool's machines must have. Sizes are in bytes, and 0 asks for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requirements {
    pub cores: u32,
    pub memory: u64,
    pub disk: u64,
}

impl Requirements {
    /// What a machine with `found` lacks. The firmware, the kernel and the filesystem keep part of
    /// what was bought, so a tenth less counts as enough.
    pub fn unmet(&self, found: Requirements) -> Vec<String> {
        let short = |what: &str, needed: u64, has: u64| {
            (has < needed - needed / 10).then(|| {
                format!("{} of {what}, and it has {}", format_size(needed), format_size(has))
            })
        };
        let cores = (found.cores < self.cores)
            .then(|| format!("{} cores, and it has {}", self.cores, found.cores));
        let lacks = [
            cores,
            short("memory", self.memory, found.memory),
            short("disk", self.disk, found.disk),
        ];
        lacks.into_iter().flatten().map(|lack| format!("its pool requires {lack}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_of_the_nominal_size_is_enough() {
        let needed = Requirements { cores: 4, memory: 8 << 30, disk: 0 };
        assert!(needed.unmet(Requirements { cores: 4, memory: 7700 << 20, disk: 0 }).is_empty());
        assert_eq!(
            needed.unmet(Requirements { cores: 2, memory: 4 << 30, disk: 0 }),
            [
                "its pool requires 4 cores, and it has 2",
                "its pool requires 8Gi of memory, and it has 4Gi"
            ]
        );
    }
}
