//! The spec's `kubernetes` section, key by key.

use std::collections::BTreeMap;

use drover_spec::kubernetes::Release;
use serde_json::{Value as Json, json};

use super::common::put;
use super::kubelet::{flag_name, is_secret, written};
use crate::draft::Draft;
use crate::settings::check;
use crate::view::View;

const API_PORT: i64 = 6443;

/// Sets `kubernetes.PATH`, if a spec may have it beside what is set already.
pub fn set(view: &View, path: &str, value: Json, draft: &mut Draft) {
    put(view, &mut draft.more, check, &format!("kubernetes.{path}"), value);
}

pub fn text(view: Option<View>, path: &str, draft: &mut Draft) {
    if let Some((text, view)) = view.and_then(|it| Some((it.name()?, it))) {
        set(&view, path, json!(text), draft);
    }
}

/// Each of `views` may hold several, with commas.
pub fn list(views: &[View], path: &str, draft: &mut Draft) {
    let entries: Vec<_> =
        views.iter().filter_map(View::name).flat_map(|it| it.split(',')).map(str::trim).collect();
    views
        .first()
        .filter(|_| !entries.is_empty())
        .inspect(|view| set(view, path, json!(entries), draft));
}

pub fn version(view: Option<View>, draft: &mut Draft) {
    let Some((text, view)) = view.and_then(|it| Some((it.name()?, it))) else { return };
    let Some(release) = Release::parse(text) else {
        return view.skip("it names no one release of Kubernetes");
    };
    if release < Release::OLDEST_DRIVEN {
        view.note(format!(
            "Drover creates clusters from {} on; raise `version` for a new one",
            Release::OLDEST_DRIVEN
        ));
    }
    set(&view, "version", json!(release), draft);
}

/// `is_ours` says that the source tool, and not the site's own load balancer, holds the address.
pub fn address(view: Option<View>, port: Option<View>, is_ours: bool, draft: &mut Draft) {
    let Some((address, view)) = view.and_then(|it| Some((super::common::ip(&it)?, it))) else {
        return;
    };
    // Google's default.
    let number = port.as_ref().and_then(View::number).unwrap_or(443);
    if is_ours {
        view.note("it became `vip`, which serves only the API, on port 6443");
        port.filter(|_| number != API_PORT).inspect(|it| it.skip("a `vip` serves on port 6443"));
        set(&view, "vip", json!(address), draft);
    } else {
        let endpoint = std::net::SocketAddr::new(address, number.try_into().unwrap_or(0));
        set(&view, "endpoint", json!(endpoint), draft);
    }
}

/// The flags of one component, each with the keys that hold its values.
pub fn flags<'a>(
    component: &str,
    pairs: impl IntoIterator<Item = (&'a str, View<'a>)>,
    draft: &mut Draft,
) {
    let mut all = BTreeMap::<_, Vec<View>>::new();
    pairs.into_iter().for_each(|(name, view)| all.entry(flag_name(name)).or_default().push(view));
    for (flag, views) in all {
        let raw: Vec<_> = views.iter().filter_map(|it| Some(it.raw_text()?.to_owned())).collect();
        let Some(view) = views.last().filter(|_| raw.len() == views.len()) else { continue };
        if is_secret(&flag, &raw) {
            view.skip(format!("`--{flag}` may hold a secret"));
        } else if views.iter().all(|it| it.text().is_some()) {
            match check(json!({"kubernetes": {component: {"args": {&flag: raw}}}})) {
                Ok(_) => draft.more["kubernetes"][component]["args"][&flag] = written(&raw),
                Err(why) => view.skip(why),
            }
        }
    }
}
