//! Which disks Ubuntu's installer would erase. Left to itself, it takes the largest.

use serde_json::Value;

/// With fewer, a pattern that starts with `*` may fit another disk too.
const SHORTEST_ENDING: usize = 6;

/// Each by its identity. `None` if the config leaves the choice to the installer.
pub fn erased_disks(config: &Value) -> Option<Vec<String>> {
    let mut asked = config["interactive-sections"].as_array().into_iter().flatten();
    let storage = &config["storage"];
    if asked.any(|it| it == "storage" || it == "*") {
        Some(Vec::new())
    } else if !storage["layout"].is_null() {
        matched(&storage["layout"]["match"])
    } else {
        let disks = storage["config"].as_array()?.iter().filter(|it| it["type"] == "disk");
        let named =
            disks.map(|disk| identity(disk).map(|it| vec![it]).or_else(|| matched(&disk["match"])));
        Some(named.collect::<Option<Vec<_>>>()?.concat()).filter(|it| !it.is_empty())
    }
}

/// One rule, or several that are tried in turn.
fn matched(rules: &Value) -> Option<Vec<String>> {
    let rules = rules.as_array().map_or(std::slice::from_ref(rules), Vec::as_slice);
    // A rule has no `wwn`, and one that it does not know fits every disk.
    let named = rules.iter().map(|it| identity(it).filter(|_| it["wwn"].is_null()));
    named.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
}

fn identity(disk: &Value) -> Option<String> {
    let by_id = || disk["path"].as_str()?.strip_prefix("/dev/disk/by-id/");
    let text = disk["serial"].as_str().or(disk["wwn"].as_str()).or_else(by_id)?;
    let exact = text.strip_prefix('*').filter(|it| it.len() >= SHORTEST_ENDING).unwrap_or(text);
    (!exact.is_empty() && !exact.contains(['*', '?', '['])).then(|| exact.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_disk_that_is_named_may_be_erased() {
        let erased = |storage: &str| {
            erased_disks(&serde_saphyr::from_str(&format!("storage: {storage}")).unwrap())
        };
        for vague in [
            "null",
            "{layout: {name: lvm}}",
            "{layout: {name: direct, match: {size: smallest}}}",
            "{layout: {match: {path: /dev/sda}}}",
            "{layout: {match: {serial: 'Samsung*'}}}",
            "{layout: {match: {serial: '*1'}}}",
            "{layout: {match: [{serial: S64FNE0R}, {ssd: true}]}}",
            "{config: [{type: disk, serial: S64FNE0R}, {type: disk, path: /dev/sdb}]}",
        ] {
            assert_eq!(erased(vague), None, "{vague}");
        }
        for named in [
            "{layout: {match: {serial: '*S64FNE0R'}}}",
            "{config: [{type: disk, wwn: S64FNE0R}, {type: partition}]}",
        ] {
            assert_eq!(erased(named), Some(vec!["S64FNE0R".into()]), "{named}");
        }
    }
}
