//! Kubelet flags, and those of them that a spec says in another way.

use drover_spec::Taint;
use drover_spec::kubelet::{is_flag, removed_in};
use drover_spec::names::{check_label_key, check_label_value};
use serde_json::{Value as Json, json};

use crate::settings::{Section, Settings};
use crate::view::View;

pub fn is_secret(flag: &str, values: &[String]) -> bool {
    let has_login =
        |it: &String| it.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
    let ends_in = |word: &&str| flag.ends_with(*word);
    flag == "manifest-url-header"
        || ["password", "token", "secret"].iter().any(ends_in)
        || values.iter().any(has_login)
}

pub fn written(values: &[String]) -> Json {
    if let [only] = values { json!(only) } else { json!(values) }
}

pub fn flag_name(written: &str) -> String {
    written.trim().trim_start_matches('-').replace('_', "-")
}

/// Carries over a flag whose values are in `views`, in place of any earlier one.
pub fn set(flag: &str, views: &[View], settings: &mut Settings) {
    let Some(view) = views.last() else { return };
    let vital = views.iter().map(|it| it.clone().vital());
    let raw: Vec<_> = vital.clone().filter_map(|it| Some(it.raw_text()?.to_owned())).collect();
    if is_secret(flag, &raw) {
        return view.skip(format!("`--{flag}` may hold a secret"));
    }
    let Some(values) = vital.map(|it| it.text().map(str::to_owned)).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let parts =
        values.iter().flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty());
    match flag {
        "node-labels" => parts.for_each(|it| label(it, view, settings)),
        "register-with-taints" => parts.for_each(|it| match it.parse::<Taint>() {
            Ok(taint) => settings.set_taint(&taint),
            Err(why) => view.refuse(why),
        }),
        _ => return carry(flag, &values, view, settings),
    }
    view.note(format!("`--{flag}` acts only at registration, so it became labels or taints"));
}

fn label(pair: &str, view: &View, settings: &mut Settings) {
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    match check_label_key(key).and_then(|()| check_label_value(value)) {
        Ok(()) => settings.set(Section::Labels, key, json!(value)),
        Err(why) => view.refuse(why),
    }
}

fn carry(flag: &str, values: &[String], view: &View, settings: &mut Settings) {
    match (settings.try_set(Section::Args, flag, written(values)), values) {
        (Ok(()), _) => {
            if let Some(minor) = removed_in(flag) {
                view.note(format!("`--{flag}` was removed in Kubernetes 1.{minor}; take it out"));
            } else if !is_flag(flag) {
                view.note(format!("`--{flag}` is no flag of Kubernetes 1.29 to 1.37; if it was removed earlier, take it out"));
            }
        }
        (Err(_), [_, .., last]) => {
            view.note(format!("only the last value of `--{flag}` counts"));
            carry(flag, std::slice::from_ref(last), view, settings);
        }
        (Err(why), _) => view.skip(why),
    }
}

/// Carries over each `(key, flag)` that is set.
pub fn typed(owner: &View, keys: &[(&str, &str)], settings: &mut Settings) {
    for (key, flag) in keys {
        set(flag, owner.get(key).as_slice(), settings);
    }
}

pub fn switch(view: Option<View>, flag: &str, read: fn(bool) -> bool, settings: &mut Settings) {
    if let Some(is_on) = view.and_then(|it| it.vital().switch()) {
        settings.set(Section::Args, flag, json!(read(is_on).to_string()));
    }
}
