//! A plan for people: nodes with the same change share a paragraph, so a thousand fit on a screen.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use drover_proto::text::{one_line, some_of};
use drover_proto::v1::{AddonPlan, Change, NodePlan, Plan, PoolPlan};
use drover_spec::text::count;

const NAMES_SHOWN: usize = 6;
const LINES_SHOWN: usize = 5;
/// With more variants of one change than this, their differing values are only counted.
const VARIANTS_SHOWN: usize = 4;

const DIFF_LINES_SHOWN: usize = 40;

struct Page<'a> {
    lines: Vec<String>,
    all: bool,
    /// The agents were asked.
    has_checks: bool,
    /// The changes that carry a diff, which may be another node's.
    diffs: HashMap<ChangeKey<'a>, &'a [String]>,
}

type ChangeKey<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

fn key_of(change: &Change) -> ChangeKey<'_> {
    (&change.setting, change.old.as_deref(), change.new.as_deref())
}

/// Whatever came from the spec or from a node stays inside the code block, where it is only text.
pub fn markdown(plan: &Plan, all: bool) -> String {
    let text = render(plan, all);
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let verdict = match blockers(plan) {
        0 if plan.has_changes => "changes",
        0 => "no changes",
        _ => "**refused**",
    };
    format!(
        "### Drover's plan for `{}`: {verdict}\n\n{}\n\n{fence}text\n{text}{fence}\n",
        plan.cluster,
        totals(plan)
    )
}

fn blockers(plan: &Plan) -> usize {
    plan.refusals.len()
        + plan.nodes.iter().map(|it| it.problems.len() + it.blockers.len()).sum::<usize>()
}

fn totals(plan: &Plan) -> String {
    let sum =
        |of: fn(&NodePlan) -> &Vec<String>| plan.nodes.iter().map(|it| of(it).len()).sum::<usize>();
    let mut totals = vec![format!("{} to change", count(plan.nodes.len(), "node"))];
    let entering = plan.entering_maintenance.len();
    totals.extend((entering > 0).then(|| format!("{entering} to drain for maintenance")));
    for (machines, fate) in [(&plan.makes, "make"), (&plan.destroys, "destroy")] {
        totals.extend(
            (!machines.is_empty())
                .then(|| format!("{} to {fate}", count(machines.len(), "machine"))),
        );
    }
    totals.push(format!("{} to format", count(sum(|it| &it.formats), "disk")));
    totals.push(format!("{} to evict", count(sum(|it| &it.evictions), "pod")));
    let awaited = sum(|it| &it.awaited_pods);
    totals.extend((awaited > 0).then(|| format!("{awaited} to wait for")));
    totals.push(count(blockers(plan), "blocker"));
    format!("Total: {}.", totals.join(", "))
}

pub fn render(plan: &Plan, all: bool) -> String {
    let with_diff = plan.nodes.iter().flat_map(|it| &it.changes).filter(|it| !it.diff.is_empty());
    let diffs = with_diff.map(|it| (key_of(it), &*it.diff)).collect();
    let mut page =
        Page { lines: Vec::new(), all, has_checks: plan.left_to_apply.is_empty(), diffs };
    page.summary(plan);
    page.spec_changes(plan);
    for (pool, nodes) in grouped(&plan.nodes, |node| &node.pool) {
        page.pool(pool, plan.pools.iter().find(|it| it.name == *pool));
        let shape = |node: &&NodePlan| {
            let settings: Vec<_> = node
                .changes
                .iter()
                .map(|it| (it.setting.clone(), it.old.is_some(), it.new.is_some()))
                .collect();
            (node.disruption.clone(), node.reasons.clone(), settings)
        };
        for (_, alike) in grouped(nodes, shape) {
            let variants = grouped(alike.iter().copied(), |node| {
                node.changes.iter().map(key_of).collect::<Vec<_>>()
            });
            if variants.len() <= VARIANTS_SHOWN || all {
                variants.iter().for_each(|(_, nodes)| page.group(nodes));
            } else {
                page.group(&alike);
            }
        }
    }
    if !plan.steps.is_empty() {
        page.lines.extend([String::new(), "Then, for the cluster:".into()]);
        page.lines
            .extend((1..).zip(&plan.steps).map(|(number, step)| format!("  {number}. {step}")));
    }
    plan.addons.iter().for_each(|it| page.addon(it));
    page.footer(plan);
    page.lines
        .iter()
        .map(|line| if all { line.replace(drover_spec::text::is_control, " ") } else { one_line(line) } + "\n")
        .collect()
}

/// In the order that each key first appears.
fn grouped<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut index) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let at = *index.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups
}

impl Page<'_> {
    fn names<T: AsRef<str>>(&self, names: &[T]) -> String {
        some_of(names, if self.all { usize::MAX } else { NAMES_SHOWN })
    }

    fn summary(&mut self, plan: &Plan) {
        self.lines.extend((!plan.cluster.is_empty()).then(|| format!("Cluster {}", plan.cluster)));
        let classes = grouped(&plan.nodes, |node| &node.disruption);
        let classes: Vec<_> =
            classes.iter().map(|(class, nodes)| format!("{} {class}", nodes.len())).collect();
        self.lines.push(match (plan.nodes.len(), plan.has_changes) {
            (0, false) => "No changes.".into(),
            (0, true) if plan.digest.is_empty() => "No node's settings change.".into(),
            (0, true) if plan.is_in_force => {
                "No node's settings change. An apply only makes this spec the newest revision again.".into()
            }
            (0, true) => "No node's settings change; the spec itself does.".into(),
            (nodes, false) => format!(
                "No changes: revision {} is this spec, with {} to go.",
                plan.base_revision,
                count(nodes, "node")
            ),
            (nodes, true) => {
                format!("{} will change: {}.", count(nodes, "node"), classes.join(", "))
            }
        });
    }

    fn spec_changes(&mut self, plan: &Plan) {
        if let Some(open) = &plan.supersedes {
            let note =
                if open.note.is_empty() { String::new() } else { format!(": {}", open.note) };
            self.lines.push(format!(
                "This SUPERSEDES revision {} by {}, which is {}{note}",
                open.revision, open.author, open.outcome
            ));
        }
        let shown = if self.all { usize::MAX } else { DIFF_LINES_SHOWN };
        let mut lines: Vec<_> =
            plan.spec_changes.iter().take(shown).map(|it| change_line(it, &[it])).collect();
        lines.extend(more("    ", plan.spec_changes.len(), shown));
        for ((from, to), moves) in grouped(&plan.moves, |it| (&it.from, &it.to)) {
            let names = self.names(&moves.iter().map(|it| &it.node).collect::<Vec<_>>());
            let change = Change {
                setting: format!("the pool of {names}"),
                old: from.clone(),
                new: to.clone(),
                ..Change::default()
            };
            lines.push(change_line(&change, &[&change]));
        }
        if !plan.entering_maintenance.is_empty() {
            lines.push(format!(
                "    DRAINS for maintenance: {}",
                self.names(&plan.entering_maintenance)
            ));
        }
        if !lines.is_empty() {
            self.lines.extend([String::new(), "In the spec:".into()].into_iter().chain(lines));
        }
    }

    fn addon(&mut self, addon: &AddonPlan) {
        // What is removed comes first, since the list may be cut short.
        let mut lines = Vec::from_iter(addon.removed.iter().map(|it| format!("    - {it}")));
        let changed = addon.changed.iter();
        lines.extend(changed.map(|it| format!("    ~ {}: {}", it.object, self.names(&it.fields))));
        lines.extend(addon.added.iter().map(|it| format!("    + {it}")));
        lines.extend(addon.left.iter().map(|it| format!("    = {it} leaves the spec, and stays")));
        let shown = if self.all { usize::MAX } else { DIFF_LINES_SHOWN };
        let rest = more("    ", lines.len(), shown);
        self.lines.extend([String::new(), format!("Add-on {}:", addon.name)]);
        self.lines.extend(lines.into_iter().take(shown).chain(rest));
    }

    fn diff(&mut self, change: &Change) {
        let Some(diff) = self.diffs.get(&key_of(change)).copied() else { return };
        let shown = if self.all { usize::MAX } else { DIFF_LINES_SHOWN };
        self.lines.extend(diff.iter().take(shown).map(|line| format!("        {line}")));
        self.lines.extend(more("        ", diff.len(), shown));
    }

    fn pool(&mut self, name: &str, pool: Option<&PoolPlan>) {
        self.lines.push(String::new());
        let Some(pool) = pool else {
            let heading = if name.is_empty() {
                "In no pool: one at a time".into()
            } else {
                format!("Pool {name}")
            };
            return self.lines.push(heading);
        };
        let soak =
            if pool.soak.is_empty() { String::new() } else { format!(", a soak of {}", pool.soak) };
        let first = if pool.canary == 0 {
            String::new()
        } else {
            format!("{} first{soak}, then ", pool.canary)
        };
        self.lines.push(match pool.all_at_once {
            true => format!("Pool {name}: {first}all at once"),
            false => format!(
                "Pool {name}: {first}at most {} unavailable at a time",
                pool.max_unavailable
            ),
        });
        let details = [
            ("zones in turn", self.names(&pool.zones)),
            ("proof", pool.proof.join(", ")),
            ("SKIPPED by `rollout.proof.skip`", pool.skipped_proof.join(", ")),
            ("UNPROVEN without Kubernetes access", pool.unproven.join(", ")),
            ("gates", pool.gates.join("; ")),
            ("restarts and drains wait for the window at", pool.closed_until.clone()),
        ];
        self.lines.extend(
            details
                .iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(label, text)| format!("  {label}: {text}")),
        );
    }

    fn group(&mut self, nodes: &[&NodePlan]) {
        let Some(first) = nodes.first() else { return };
        let names: Vec<_> = nodes
            .iter()
            .map(|it| format!("{}{}", it.name, if it.canary { " (canary)" } else { "" }))
            .collect();
        self.lines
            .extend([String::new(), format!("  {}: {}", first.disruption, self.names(&names))]);
        for (index, change) in first.changes.iter().enumerate() {
            let of_all: Vec<_> = nodes.iter().filter_map(|node| node.changes.get(index)).collect();
            self.lines.push(change_line(change, &of_all));
            if of_all.iter().all(|it| key_of(it) == key_of(change)) {
                self.diff(change);
            }
        }
        self.lines.extend(first.reasons.iter().map(|reason| format!("    why: {reason}")));
        for node in nodes {
            // Never cut short: only what the plan names is formatted.
            self.lines
                .extend(node.formats.iter().map(|it| format!("    FORMATS ({}): {it}", node.name)));
        }
        self.pods("evicts", nodes, |node| &node.evictions);
        self.pods("WAITS for pods that are marked as not to be disrupted", nodes, |node| {
            &node.awaited_pods
        });
        self.pods("would not survive a restart in place", nodes, |node| &node.unfit_pods);
        self.pods("removes DaemonSet pods", nodes, |node| &node.removed_daemon_pods);
        self.remarks("disruption budget", nodes, |node| &node.budgets);
        self.remarks("note", nodes, |node| &node.notes);
        self.remarks("BLOCKED", nodes, |node| &node.blockers);
        self.remarks("REFUSED", nodes, |node| &node.problems);
        let is_checked = self.has_checks && !first.changes.is_empty();
        let unchecked: Vec<_> = nodes
            .iter()
            .filter(|node| is_checked && !node.checked)
            .map(|node| &node.name)
            .collect();
        let passed = nodes.iter().filter(|node| node.checked && node.problems.is_empty()).count();
        self.lines.extend(
            (passed > 0).then(|| format!("    check: passed on {}", count(passed, "node"))),
        );
        if !unchecked.is_empty() {
            self.lines.push(format!(
                "    check: no answer from {}; no node changes before it is checked",
                self.names(&unchecked)
            ));
        }
    }

    fn pods(&mut self, label: &str, nodes: &[&NodePlan], of: fn(&NodePlan) -> &Vec<String>) {
        let pods: Vec<_> = nodes.iter().flat_map(|node| of(node)).collect();
        if !pods.is_empty() {
            self.lines.push(format!("    {label}: {}", self.names(&pods)));
        }
    }

    /// Each distinct remark once, with the nodes that it is about.
    fn remarks(&mut self, label: &str, nodes: &[&NodePlan], of: fn(&NodePlan) -> &Vec<String>) {
        let pairs = nodes.iter().flat_map(|node| of(node).iter().map(|text| (text, &node.name)));
        let remarks = grouped(pairs, |(text, _)| *text);
        let shown = if self.all { usize::MAX } else { LINES_SHOWN };
        for (text, pairs) in remarks.iter().take(shown) {
            let names: Vec<_> = pairs.iter().map(|(_, name)| name).collect();
            self.lines.push(format!("    {label} ({}): {text}", self.names(&names)));
        }
        self.lines.extend(more(&format!("    {label}: "), remarks.len(), shown));
    }

    fn footer(&mut self, plan: &Plan) {
        let lists = [
            ("Offline", &plan.offline),
            ("Left as they are, until an apply includes their pool", &plan.deferred),
            ("Listed, but not enrolled", &plan.never_enrolled),
            ("In no pool, so they keep what they have", &plan.unassigned),
        ];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let mut lines: Vec<_> =
            lists.map(|(label, names)| format!("{label}: {}", self.names(names))).collect();
        for (label, texts) in [
            ("Note", &plan.warnings),
            ("Left for `apply` to check", &plan.left_to_apply),
            ("REFUSED", &plan.refusals),
        ] {
            let shown = if self.all { usize::MAX } else { 2 * LINES_SHOWN };
            lines.extend(texts.iter().take(shown).map(|text| format!("{label}: {text}")));
            lines.extend(more(&format!("{label}: "), texts.len(), shown));
        }
        lines.extend(
            (plan.has_changes && !plan.digest.is_empty())
                .then(|| format!("Digest: {}", plan.digest)),
        );
        lines.extend(plan.has_changes.then(|| totals(plan)));
        self.lines.extend((!lines.is_empty()).then(String::new).into_iter().chain(lines));
    }
}

fn more(start: &str, total: usize, shown: usize) -> Option<String> {
    (total > shown).then(|| format!("{start}{} more; see `drover plan --all`", total - shown))
}

fn change_line(change: &Change, of_all_nodes: &[&Change]) -> String {
    let side = |of: fn(&Change) -> &Option<String>| {
        let values: BTreeSet<_> =
            of_all_nodes.iter().filter_map(|change| of(change).as_deref()).collect();
        match (values.first(), values.len()) {
            (Some(&""), 1) => "\"\"".to_owned(),
            (Some(only), 1) => (*only).to_owned(),
            (_, several) => format!("({several} different values)"),
        }
    };
    let (setting, old, new) = (&change.setting, side(|it| &it.old), side(|it| &it.new));
    let is_known = of_all_nodes.iter().any(|it| it.in_force.is_some());
    let now = if is_known { format!(" (now {})", side(|it| &it.in_force)) } else { String::new() };
    match (&change.old, &change.new) {
        (None, _) => format!("    + {setting}: {new}{now}"),
        (_, None) => format!("    - {setting}: {old}"),
        _ => format!("    ~ {setting}: {old} -> {new}{now}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(setting: &str, old: Option<&str>, new: Option<&str>) -> Change {
        Change {
            setting: setting.into(),
            old: old.map(Into::into),
            new: new.map(Into::into),
            ..Change::default()
        }
    }

    #[test]
    fn a_thousand_nodes_fit_on_a_screen() {
        let node = |number: usize| {
            let drains = number >= 990;
            let when_drained = |text: String| Vec::from_iter(drains.then_some(text));
            NodePlan {
                name: format!("w{number:03}"),
                pool: "web".into(),
                disruption: if drains { "drain" } else { "restart" }.into(),
                reasons: vec![if drains { "pods do not fit" } else { "a kubelet setting" }.into()],
                changes: vec![
                    change("kubelet.args.max-pods", Some("110"), Some("60")),
                    change("labels.rack", None, Some(&format!("r{}", number / 20))),
                ],
                canary: number == 0,
                checked: number != 7,
                evictions: when_drained(format!("shop/web-{number}")),
                budgets: when_drained("shop/web allows no disruption now".into()),
                notes: Vec::from_iter((number == 3).then(|| "odd \x1b[31mtext".into())),
                ..NodePlan::default()
            }
        };
        let pool = PoolPlan {
            name: "web".into(),
            canary: 1,
            soak: "30s".into(),
            max_unavailable: 100,
            ..PoolPlan::default()
        };
        let plan = Plan {
            nodes: (0..1000).map(node).collect(),
            pools: vec![pool],
            has_changes: true,
            cluster: "prod".into(),
            digest: "abc".into(),
            offline: vec!["w007".into()],
            ..Plan::default()
        };
        assert_eq!(render(&plan, false), include_str!("../tests/thousand-nodes.txt"));
        assert!(render(&plan, true).contains("shop/web-999"));
    }
}
