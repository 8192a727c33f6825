//! A restarted kubelet admits every pod again, oldest first, and fails those that it turns away.

use drover_proto::v1::Allocatable;
use drover_spec::kubelet::admits_sysctl;

use crate::kubernetes::pods::{Owner, Pod, Requests};

/// Each with the reason. Those that a drain can move come with what only a restart in place does to them.
pub fn turned_away<'a>(pods: impl Iterator<Item = &'a Pod>, room: &Allocatable) -> Vec<String> {
    let mut pods: Vec<_> = pods.collect();
    pods.sort_by_key(|pod| (pod.owner != Owner::Static, pod.created));
    let mut count = 0;
    let mut used = Requests::default();
    let mut refused = Vec::new();
    let mut pages = room.huge_pages.clone();
    for pod in pods {
        let total = used.plus(pod.requests);
        let lacks_pages = pod
            .needs
            .huge_pages
            .iter()
            .any(|(size, bytes)| *bytes > pages.get(size).copied().unwrap_or(0));
        let lacking = [
            (count >= room.pods, "over maxPods"),
            (total.cpu_millis > room.cpu_millis, "too little CPU"),
            (total.memory > room.memory_bytes, "too little memory"),
            (total.storage > room.storage_bytes, "too little ephemeral storage"),
            (lacks_pages, "too few huge pages"),
        ];
        let sysctl = pod.needs.sysctls.iter().find(|it| !admits_sysctl(&room.unsafe_sysctls, it));
        match (lacking.iter().find(|(lacks, _)| *lacks), sysctl) {
            (Some((_, what)), _) => refused.push(format!("{} ({what})", pod.id())),
            (_, Some(name)) => {
                refused.push(format!("{} (sets {name}, which would not be allowed)", pod.id()))
            }
            (None, None) => {
                count += 1;
                used = total;
                for (size, bytes) in &pod.needs.huge_pages {
                    pages.entry(*size).and_modify(|left| *left -= bytes);
                }
            }
        }
    }
    refused
}

/// Why the kubelet's resource managers may fail this pod at any restart, with the same settings too.
pub fn at_risk(pod: &Pod, room: &Allocatable) -> Option<String> {
    let risks = [
        // Devices count as unhealthy until their plug-in is back, and only running containers are spared.
        (pod.needs.idle_device, "a container that is not running asks for a device"),
        (
            room.realigns_cpus && pod.needs.whole_cpus,
            "its pinned CPUs are checked as if they were not its own",
        ),
        (
            room.realigns_memory && pod.needs.pinned_init_memory,
            "its init containers' pinned memory is counted again",
        ),
    ];
    risks.iter().find(|(applies, _)| *applies).map(|(_, why)| format!("{} ({why})", pod.id()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(spec: Value, status: Value) -> Pod {
        let pod =
            json!({"metadata": {"namespace": "a", "name": "b"}, "spec": spec, "status": status});
        Pod::of(&serde_json::from_value(pod).unwrap())
    }

    fn room() -> Allocatable {
        Allocatable { pods: 9, cpu_millis: 2000, memory_bytes: 1 << 30, ..Default::default() }
    }

    fn container(name: &str, amounts: Value) -> Value {
        json!({"name": name, "resources": {"requests": amounts, "limits": amounts}})
    }

    fn status(name: &str, state: &str, allocated: Value) -> Value {
        json!({"name": name, "image": "", "imageID": "", "ready": true, "restartCount": 0,
               "state": {state: {"exitCode": 0}}, "allocatedResources": allocated})
    }

    #[test]
    fn huge_pages_are_used_up_by_size() {
        let user = pod(
            json!({"containers": [container("c", json!({"hugepages-2Mi": "4Mi"}))]}),
            json!({}),
        );
        let room = |size: u64| Allocatable { huge_pages: [(size, 6 << 20)].into(), ..room() };
        assert_eq!(
            turned_away([&user, &user].into_iter(), &room(2 << 20)),
            ["a/b (too few huge pages)"]
        );
        assert_eq!(turned_away([&user, &user].into_iter(), &room(1 << 30)).len(), 2);
    }

    #[test]
    fn a_resized_pod_counts_with_what_it_was_given() {
        let refused = |asked: &str, given: &str| {
            let status =
                json!({"containerStatuses": [status("c", "running", json!({"cpu": given}))]});
            let resized =
                pod(json!({"containers": [container("c", json!({"cpu": asked}))]}), status);
            turned_away([&resized].into_iter(), &room()).len()
        };
        assert_eq!((refused("64", "1"), refused("1", "3")), (0, 1));
    }

    #[test]
    fn only_a_device_of_a_container_that_is_not_running_is_a_risk() {
        let gpu = json!({"example.com/gpu": "1"});
        let running = [status("c", "running", Value::Null)];
        let plain = pod(
            json!({"containers": [container("c", gpu.clone())]}),
            json!({"containerStatuses": running}),
        );
        let with_init = pod(
            json!({"initContainers": [container("i", gpu.clone())], "containers": [container("c", gpu)]}),
            json!({"initContainerStatuses": [status("i", "terminated", Value::Null)], "containerStatuses": running}),
        );
        assert_eq!(
            (at_risk(&plain, &room()), at_risk(&with_init, &room()).is_some()),
            (None, true)
        );
    }
}
