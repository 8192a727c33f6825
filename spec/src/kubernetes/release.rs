//! A version of Kubernetes, and the steps that kubeadm allows between two.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Release {
    /// The first whose kubeadm reads `v1beta4`.
    pub const OLDEST_DRIVEN: Release = Release { major: 1, minor: 31, patch: 0 };

    /// Takes `v1.33.4`, also with a distribution's suffix or without the `v`.
    pub fn parse(text: &str) -> Option<Release> {
        let mut parts =
            text.trim_start_matches('v').split(['.', '-', '+']).map(|it| it.parse().ok());
        Some(Release { major: parts.next()??, minor: parts.next()??, patch: parts.next()?? })
    }

    /// Such as `1.33`.
    pub fn series(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }

    /// Why a control plane cannot go from this one to `next`, if it cannot.
    pub fn obstacle_to(self, next: Release) -> Option<String> {
        if next < self {
            Some(format!("it runs {self}, and kubeadm cannot go back to {next}"))
        } else if next.major != self.major || next.minor - self.minor > 1 {
            let step = Release { minor: self.minor + 1, ..self }.series();
            Some(format!("it runs {self}, and no minor version can be skipped; go to {step} first"))
        } else {
            (next != self && next < Release::OLDEST_DRIVEN)
                .then(|| format!("Drover upgrades only to {} and later", Release::OLDEST_DRIVEN))
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl Serialize for Release {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Release {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Release, D::Error> {
        Release::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("not a version"))
    }
}
