//! A pool's `machines`, for a module of the `opentofu` driver, and the firewall of a cluster that a cloud runs.

use serde_json::{Value as Json, json};

use super::common::put;
use crate::draft::{Draft, Pool};
use crate::settings::{Section, check_pool};
use crate::view::View;

/// The options of one module.
pub struct Options(Json);

impl Options {
    pub fn of(module: &str) -> Options {
        Options(json!({"module": module}))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.0[key] = value.into();
    }

    pub fn text(&mut self, key: &str, view: Option<View>) {
        view.and_then(|it| it.name()).inspect(|it| self.set(key, *it));
    }

    pub fn switch(&mut self, key: &str, view: Option<View>) {
        view.and_then(|it| it.switch()).inspect(|it| self.set(key, *it));
    }

    /// A state has 0 for a number that is not set.
    pub fn number(&mut self, key: &str, view: Option<View>) {
        view.and_then(|it| it.number()).filter(|it| *it != 0).inspect(|it| self.set(key, *it));
    }

    pub fn list<'a>(&mut self, key: &str, views: impl IntoIterator<Item = View<'a>>) {
        let all = Vec::from_iter(views.into_iter().filter_map(|it| it.name()));
        if !all.is_empty() {
            self.set(key, all);
        }
    }

    pub fn tags(&mut self, owner: &View, key: &str) {
        for (name, view) in owner.entries(key) {
            view.text().inspect(|it| self.0["tags"][name] = json!(it));
        }
    }

    /// `needed` are the options that the module cannot do without, and `machines` has the other keys.
    pub fn finish(self, view: &View, needed: &[&str], mut machines: Json, pool: &mut Pool) {
        let module = self.0["module"].as_str().unwrap_or_default();
        view.note(format!(
            "it became `machines`, so an apply orders what the pool lacks; give the login to `drover secret set {module}`"
        ));
        for key in needed.iter().filter(|it| self.0.get(it).is_none()) {
            view.note(format!("add `machines.options.{key}`"));
        }
        (machines["driver"], machines["credentials"]) = (json!("opentofu"), json!(module));
        machines["options"] = self.0;
        put(view, &mut pool.more, check_pool, "machines", machines);
    }
}

/// Each source is a network that may reach the API server, with its description.
pub fn firewall(sources: Vec<(View, Option<&str>)>, draft: &mut Draft) {
    let is_everyone = |it: &View| it.value.text().is_some_and(|it| it.trim() == "0.0.0.0/0");
    if sources.iter().any(|it| is_everyone(&it.0)) {
        return sources
            .iter()
            .for_each(|it| it.0.skip("it admits everyone, so there is no firewall"));
    }
    let rule = |(view, description): &(View, Option<&str>)| {
        let mut rule = json!({"from": view.name()?, "ports": [22, 6443]});
        description.inspect(|it| rule["description"] = json!(it));
        Some(rule)
    };
    // With a part of the list, those who are missing would be locked out.
    let rules: Vec<_> = sources.iter().map(rule).collect();
    let (Some((first, _)), Some(rules)) = (sources.first(), Option::<Vec<_>>::from_iter(rules))
    else {
        return;
    };
    match draft.defaults.try_set(Section::Firewall, "", json!({"allow": rules})) {
        Ok(()) => first.note("it became `host.firewall`, which opens SSH and the API to these and closes the nodes' other ports"),
        Err(why) => first.skip(why),
    }
}
