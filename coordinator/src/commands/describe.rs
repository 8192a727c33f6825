//! The enrolled nodes as they are now, for `drover import --from-cluster`.

use drover_proto::text::some_of;
use drover_proto::v1;
use drover_proto::v1::errand::Task;
use futures::StreamExt;

use crate::term::Coordinator;
use crate::term::errand::CONCURRENT_LOOKS;

impl Coordinator {
    pub async fn describe_nodes(&self) -> v1::NodeDescriptions {
        let look = |name: String| async move {
            let answer = self.errand(&name, Task::Describe(v1::Ping {})).await;
            (name, answer)
        };
        let names: Vec<_> = self.fleet.read().await.nodes().keys().cloned().collect();
        let answers: Vec<_> =
            futures::stream::iter(names).map(look).buffered(CONCURRENT_LOOKS).collect().await;

        let fleet = self.fleet.read().await;
        let spec = fleet.governing_spec();
        let mut nodes = Vec::new();
        let mut silent = Vec::new();
        let mut unseen = Vec::new();
        for (name, answer) in answers {
            let Some(node) = fleet.nodes().get(&name) else { continue };
            let pool = node.goal().pool_in(spec.map(|it| &**it));
            let live = fleet.cluster().and_then(|cache| cache.node(&name));
            unseen.extend(live.is_none().then(|| name.clone()));
            let answer = answer.inspect_err(|error| silent.push(error.to_string()));
            nodes.push(v1::NodeDescription {
                name,
                pool: pool.map(|it| it.name.clone()).unwrap_or_default(),
                roles: pool.iter().flat_map(|it| &it.roles).map(ToString::to_string).collect(),
                confirmed_config: fleet.config(node.record().state.have.config).to_json(),
                installation: answer.ok().and_then(|it| it.installation),
                labels: live.iter().flat_map(|it| it.labels.clone()).collect(),
                taints: live
                    .iter()
                    .flat_map(|it| it.known_taints())
                    .map(|it| it.to_string())
                    .collect(),
            });
        }
        let warnings = [
            ("left out the installer's flags of", silent),
            ("left out the labels and taints of nodes whose Node is out of view:", unseen),
        ];
        let warnings = warnings.iter().filter(|(_, nodes)| !nodes.is_empty());
        v1::NodeDescriptions {
            cluster: fleet.cluster_name().unwrap_or_default().into(),
            nodes,
            warnings: warnings
                .map(|(what, nodes)| format!("{what} {}", some_of(nodes, 10)))
                .collect(),
        }
    }
}
