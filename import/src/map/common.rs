//! What several sources say in much the same way.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::IpAddr;

use drover_spec::names::{check_label_key, check_label_value, check_pool_name};
use drover_spec::text::quote;
use drover_spec::{Cluster, Role, Taint, TaintEffect};
use serde_json::{Value as Json, json};

use crate::draft::{Draft, Pool};
use crate::placeholder;
use crate::settings::{Section, Settings, check_pool};
use crate::value::Unknown;
use crate::view::View;

pub const NO_LOGIN: &str = "the agent calls the coordinator, so Drover logs in to no node";
pub const AN_ADD_ON: &str = "it is an add-on; list its manifests under `kubernetes.addons`";
pub const NO_PLACE: &str = "a spec has no such setting";

pub fn labels(owner: &View, settings: &mut Settings) {
    for (key, entry) in owner.clone().vital().entries("labels") {
        let Some(value) = entry.text() else { continue };
        match check_label_key(key).and_then(|()| check_label_value(value)) {
            Ok(()) => settings.set(Section::Labels, key, json!(value)),
            Err(why) => entry.refuse(why),
        }
    }
}

/// Those under `key`. Of two with the same key and effect, the first stays.
pub fn taints<'a>(
    owner: &View<'a>,
    key: &str,
    unstated: Option<TaintEffect>,
) -> Vec<(Taint, View<'a>)> {
    let mut found = BTreeMap::new();
    for entry in owner.clone().vital().list(key) {
        let Some(taint) = taint(&entry, unstated) else { continue };
        match found.entry(taint.id()) {
            Entry::Vacant(free) => drop(free.insert((taint, entry))),
            _ => entry.note(format!("left out `{taint}`: an earlier one has its key and effect")),
        }
    }
    found.into_values().collect()
}

fn taint(entry: &View, unstated: Option<TaintEffect>) -> Option<Taint> {
    if entry.value.text().is_some() {
        entry.text()?;
        return entry.fail("a taint must be a map with `key`, `value` and `effect`");
    }
    let part = |key| entry.get(key).map_or(Some(""), |it| it.text());
    let (key, value, effect) = (part("key")?, part("value")?, part("effect")?);
    let effect = match (effect, unstated) {
        ("", Some(effect)) => Ok(effect),
        ("" | "EFFECT_UNSPECIFIED", _) => {
            entry.note(format!("left out the taint {}: it has no `effect`", quote(key)));
            return None;
        }
        (written, _) => written.parse(),
    };
    if key.is_empty() {
        entry.note("left out a taint that has no `key`");
        return None;
    }
    effect.and_then(|it| Taint::new(key, value, it)).map_or_else(|why| entry.fail(why), Some)
}

/// A pool with the labels of `config`, and the taints that it has under `taints_key`.
pub fn pool(name: &str, role: Role, config: &View, taints_key: &str) -> Pool {
    let mut pool = Pool::new(name, [role]);
    labels(config, &mut pool.settings);
    taints(config, taints_key, None).iter().for_each(|(it, _)| pool.settings.set_taint(it));
    pool
}

pub fn pool_name<'a>(name: &View<'a>) -> Option<&'a str> {
    let name = name.clone().vital();
    let text = name.name()?;
    check_pool_name(text).map_or_else(|why| name.fail(why), |()| Some(text))
}

pub fn add_pool(view: &View, pool: Pool, draft: &mut Draft) {
    let wanted = pool.name.clone();
    let given = draft.add(pool);
    if given != wanted {
        view.note(format!("a second pool is called `{wanted}`, so this one is `{given}`"));
    }
}

pub fn ip(view: &View) -> Option<IpAddr> {
    let text = view.name()?;
    text.parse().ok().or_else(|| view.fail(format!("{} is not an IP address", quote(text))))
}

/// Sets a key outside the settings, if `check` says that a spec may.
pub fn put(
    view: &View,
    keys: &mut Json,
    check: fn(Json) -> Result<Cluster, String>,
    path: &str,
    value: Json,
) {
    let set = |keys: &mut Json| *path.split('.').fold(keys, |it, key| &mut it[key]) = value.clone();
    let mut trial = keys.clone();
    set(&mut trial);
    match check(trial) {
        Ok(_) => set(keys),
        Err(why) => view.skip(why),
    }
}

/// Passes over a key that asks for what Drover does anyway.
pub fn only_as(owner: &View, key: &str, usual: &str, why: &str) {
    let is_unusual = |it: &View| it.value.text().is_none_or(|it| !it.eq_ignore_ascii_case(usual));
    owner.get(key).filter(is_unusual).inspect(|it| it.skip(why));
}

/// The URL without its login, and whether it had one.
pub fn url(view: &View) -> Option<(String, bool)> {
    let text = view.raw_text()?.trim();
    let (bare, has_login) = match text.rsplit_once('@') {
        Some((before, host)) => {
            let scheme = ["http://", "https://"].into_iter().find(|it| before.starts_with(it));
            ([scheme.unwrap_or_default(), host].concat(), true)
        }
        None => (text.to_owned(), false),
    };
    let bare = bare.split_once('?').map_or(bare.clone(), |(path, _)| {
        view.note("left out the URL's query, which may hold a secret");
        path.to_owned()
    });
    match placeholder::find(&bare) {
        Some(found) => view.fail(Unknown::Template(found.into())),
        None => Some((bare, has_login)),
    }
}

/// The name of the secret that is to hold a login, which the person is told to set.
fn login_secret(view: &View, owner: &str) -> String {
    let word = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = owner.chars().take(50).map(word).collect();
    let name = format!("{}-login", stem.trim_matches('-'));
    view.note(format!(
        "the login is not copied; give `user:password` to `drover secret set {name}`"
    ));
    name
}

pub fn proxy(address: &View, no_proxy: Vec<View>, settings: &mut Settings) {
    let Some((url, has_login)) = url(address) else { return };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    if let Err(why) = check_pool(json!({"host": {"proxy": url}})) {
        return address.skip(why);
    }
    let mut hosts = Vec::new();
    for (view, text) in no_proxy.iter().filter_map(|it| Some((it, it.text()?))) {
        for host in text.split([',', ' ']).filter(|it| !it.is_empty()) {
            match check_pool(json!({"host": {"proxy": {"url": url, "noProxy": host}}})) {
                Ok(_) => hosts.push(host),
                Err(why) => view.note(format!("left out an entry: {why}")),
            }
        }
    }
    let mut proxy = json!({"url": url});
    if !hosts.is_empty() {
        proxy["noProxy"] = json!(hosts);
    }
    if has_login {
        proxy["credentials"] = json!(login_secret(address, "proxy"));
    }
    settings.try_set(Section::Proxy, "", proxy).unwrap_or_else(|why| address.skip(why));
}

/// `https://images.example.com/team` gives `images.example.com`.
pub fn registry_host(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split('/').next().unwrap_or(rest)
}

/// Adds to what is known of the registry `host`. `login` is the key that has one.
pub fn registry(
    view: &View,
    host: &str,
    mirrors: &[String],
    login: Option<&View>,
    all: &mut Settings,
) {
    let mut entry = all.get(Section::Registries, host).cloned().unwrap_or(json!({"host": host}));
    if !mirrors.is_empty() {
        let earlier = entry["mirrors"].as_array().cloned().unwrap_or_default();
        entry["mirrors"] = earlier.into_iter().chain(mirrors.iter().map(|it| json!(it))).collect();
    }
    if let Some(login) = login {
        login.settle();
        entry["credentials"] = json!(login_secret(login, host));
        if !mirrors.is_empty() {
            entry["loginIsForMirrors"] = json!(true);
            login.note("it goes only to the mirrors, and the registry itself is not asked");
        }
    }
    all.try_set(Section::Registries, host, entry).unwrap_or_else(|why| view.skip(why));
}

/// Gives each of `hosts` these mirrors. `login` is a key that has one for them.
pub fn mirrors(hosts: &[View], endpoints: &[View], login: Option<&View>, all: &mut Settings) {
    let read: Vec<_> = endpoints.iter().filter_map(|it| Some((it, url(it)?))).collect();
    let login = login.or(read.iter().find(|(_, (_, has_login))| *has_login).map(|it| it.0));
    let whole = |url: &str| if url.contains("://") { url.into() } else { format!("https://{url}") };
    let mirrors: Vec<String> = read.iter().map(|(_, (url, _))| whole(url)).collect();
    for host in hosts.iter().filter(|_| !mirrors.is_empty()) {
        url(host).inspect(|(url, _)| registry(host, registry_host(url), &mirrors, login, all));
    }
}
