//! Fails on a change to the protos that would break an older agent, command or script.
//! `released.txt` lists what has been released. Lines are added with `RELEASE_PROTOS=1`. One is removed only
//! by hand, with its number reserved and its upgrade step in the changelog.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

fn values(scope: &str, enums: &[EnumDescriptorProto], lines: &mut BTreeSet<String>) {
    for one in enums {
        lines.extend(
            one.value.iter().map(|value| {
                format!("{scope}.{}.{} = {}", one.name(), value.name(), value.number())
            }),
        );
    }
}

/// Names count as well as numbers, since `-o json` prints them.
fn fields(scope: &str, message: &DescriptorProto, lines: &mut BTreeSet<String>) {
    let scope = format!("{scope}.{}", message.name());
    for field in &message.field {
        let kind = field.type_name.as_deref().unwrap_or(field.r#type().as_str_name());
        let group = field
            .oneof_index
            .map(|index| format!(" in {}", message.oneof_decl[index as usize].name()));
        lines.insert(format!(
            "{scope}.{} = {} {:?} {kind}{}",
            field.name(),
            field.number(),
            field.label(),
            group.unwrap_or_default()
        ));
    }
    values(&scope, &message.enum_type, lines);
    message.nested_type.iter().for_each(|nested| fields(&scope, nested, lines));
}

fn surface() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for file in FileDescriptorSet::decode(drover_proto::DESCRIPTORS).unwrap().file {
        file.message_type.iter().for_each(|message| fields(file.package(), message, &mut lines));
        values(file.package(), &file.enum_type, &mut lines);
        for (service, rpc) in file
            .service
            .iter()
            .flat_map(|service| service.method.iter().map(move |rpc| (service.name(), rpc)))
        {
            let [takes, gives] = [rpc.client_streaming(), rpc.server_streaming()]
                .map(|many| if many { "stream " } else { "" });
            lines.insert(format!(
                "rpc {}.{service}/{}({takes}{}) {gives}{}",
                file.package(),
                rpc.name(),
                rpc.input_type(),
                rpc.output_type()
            ));
        }
    }
    lines
}

#[test]
fn nothing_released_has_changed_and_everything_new_is_recorded() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released.txt");
    let released: BTreeSet<_> =
        std::fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect();
    let present = surface();
    let broken: Vec<_> = released.difference(&present).collect();
    assert!(broken.is_empty(), "these were released, and must stay as they are: {broken:#?}");
    if std::env::var_os("RELEASE_PROTOS").is_some() {
        return std::fs::write(
            path,
            present.into_iter().map(|line| line + "\n").collect::<String>(),
        )
        .unwrap();
    }
    let new: Vec<_> = present.difference(&released).collect();
    assert!(
        new.is_empty(),
        "record these with `RELEASE_PROTOS=1 cargo test -p drover-proto`: {new:#?}"
    );
}
