//! One mapping for each kind of resource, whichever format it was read from.

mod api_service;
mod bmctl;
mod common;
mod cpln;
mod gkeonprem;
mod google;
pub mod kubelet;
mod load_balancer;
mod machines;
mod rke;
mod rke_control_plane;
mod rke_nodes;
mod rke_services;
mod section;
mod upcloud;

use self::common::NO_PLACE;
use crate::draft::Draft;
use crate::outcome::Open;
use crate::report::Report;
use crate::resource::{Resource, Type};
use crate::view::View;

pub fn draft(name: String, resources: &[&Resource], open: Option<Open>, report: &Report) -> Draft {
    let mut draft = Draft::new(name);
    let upcloud = resources.iter().find(|it| it.of == Type::UpcloudCluster);
    let upcloud = upcloud.map(|it| View::root(&it.body, it.spelling, report));
    for resource in resources {
        let view = View::root(&resource.body, resource.spelling, report);
        view.ignore("id apiVersion kind timeouts");
        match resource.of {
            Type::Rke => rke::cluster(&view, open, &mut draft),
            Type::GkeCluster => gkeonprem::cluster(&view, &mut draft),
            Type::GkePool => gkeonprem::pool(&view, &mut draft),
            Type::UpcloudCluster => upcloud::cluster(&view, &mut draft),
            Type::UpcloudGroup => {
                upcloud::group(&view, upcloud.as_ref(), &resource.label, &mut draft)
            }
            Type::Mk8s => cpln::cluster(&view, &mut draft),
            Type::BmctlCluster => bmctl::cluster(&view, &mut draft),
            Type::BmctlPool => bmctl::pool(&view, &mut draft),
            Type::BmctlKeys => bmctl::keys(&view, &mut draft),
            Type::ApiService => api_service::api_service(&view, &mut draft),
        }
        view.leave_the_rest(NO_PLACE);
    }
    draft
}
