use drover_proto::channel::{DialError, Patience, dial, dial_pinned};
use drover_proto::credentials::{Credentials, digests_of};
use drover_proto::v1::agent_client::AgentClient;
use drover_tests::eventually;
use drover_tests::fleet::{self, Agent, RUNTIME};
use prost::Message;
use tonic::Code;
use tonic::transport::Channel;

use crate::{connect, coordinator, enroll, hello};

/// Who may make each call. An RPC that is missing here fails the test.
fn allowed(service: &str, method: &str) -> &'static [&'static str] {
    match (service, method) {
        ("Leadership", "Locate") | ("Enrollment", "Enroll") => {
            &["nobody", "node", "viewer", "planner", "operator", "admin", "autoscaler"]
        }
        ("CloudProvider", _) => &["autoscaler"],
        (
            "Admin",
            "ListTokens" | "RevokeToken" | "MakeUserData" | "ApproveNode" | "ReinstallNode"
            | "RequestInstall" | "AllowUser" | "ConfirmBackup",
        ) => &["admin"],
        ("Agent", "Session" | "Renew" | "FetchAgent") => &["node"],
        (
            "Admin",
            "ListNodes" | "GetStatus" | "Explain" | "ListRevisions" | "Watch" | "GetCa"
            | "RenewUser" | "ListDisks" | "ListVolumes" | "ListSecrets" | "ListSnapshots"
            | "SelectNodes" | "DiffRevision" | "ListEvents" | "Diagnose" | "Identify"
            | "ListOperations" | "ListMachines",
        ) => &["viewer", "planner", "operator", "admin"],
        ("Admin", "MakePlan" | "GetSpec") => &["planner", "operator", "admin"],
        (
            "Admin",
            "Apply" | "Steer" | "CancelOperation" | "RebootNodes" | "PlanNodeAction" | "HoldNode"
            | "DrainNode" | "ResumeNode" | "ReadJournal" | "ReleasePools",
        ) => &["operator", "admin"],
        (
            "Admin",
            "CreateToken" | "DescribeNodes" | "GrantKubernetes" | "StartOperation"
            | "RotateClusterCa" | "RetireClusterCa" | "RenewCertificates" | "RemoveNode" | "Backup"
            | "AddUser" | "RevokeUser" | "ListUsers" | "RotateCa" | "RetireCa" | "ReplaceDisk"
            | "WipeDisk" | "AddRecoveryKey" | "RecycleVolume" | "SetSecret" | "RemoveSecret"
            | "RenameCluster" | "ScalePool",
        ) => &["admin"],
        _ => panic!("decide who may call {service}/{method}"),
    }
}

/// Sends one empty message, which is a valid request for any call.
fn call(channel: &Channel, path: &str) -> Result<(), tonic::Status> {
    RUNTIME.block_on(async {
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        let (request, codec) =
            (tonic::Request::new(tokio_stream::once(())), tonic_prost::ProstCodec::<(), ()>::new());
        client
            .streaming(request, path.parse::<http::uri::PathAndQuery>().unwrap(), codec)
            .await
            .map(drop)
    })
}

#[test]
fn every_call_is_open_to_exactly_its_roles() {
    let coordinator = coordinator();
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    coordinator.apply(&fleet::spec("")).ok();
    coordinator.drover(&["user", "add", "ci", "--role", "planner"]).ok();
    coordinator.drover(&["user", "add", "team", "--role", "operator", "--pool", "all"]).ok();
    let admin = coordinator.credentials("data/admin.yaml");
    coordinator.drover(&["user", "add", "scaler", "--role", "autoscaler"]).ok();
    let secret = std::fs::read_to_string(coordinator.folder.path().join("scaler.yaml")).unwrap();
    let secret: serde_json::Value = serde_saphyr::from_str(&secret).unwrap();
    let [certificate, key] =
        ["tls.crt", "tls.key"].map(|it| secret["stringData"][it].as_str().unwrap().into());
    let node = connect(&enroll(&coordinator, "w1"));
    let nobody = RUNTIME
        .block_on(dial_pinned(
            &admin.server,
            None,
            digests_of(&admin.ca).unwrap()[0],
            Patience::COMMAND,
        ))
        .unwrap();
    let callers = [
        ("nobody", nobody),
        ("node", node),
        ("viewer", connect(&coordinator.credentials("reader.yaml"))),
        ("planner", connect(&coordinator.credentials("ci.yaml"))),
        ("operator", connect(&coordinator.credentials("team.yaml"))),
        ("admin", connect(&admin)),
        ("autoscaler", connect(&Credentials { certificate, key, ..admin })),
    ];

    let files = prost_types::FileDescriptorSet::decode(drover_proto::DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| file.service.iter().map(|it| (file.package(), it)));
    let methods: Vec<_> = services
        .flat_map(|(package, service)| {
            service.method.iter().map(move |method| (package, service.name(), method.name()))
        })
        .collect();
    assert!(methods.len() > 20 && methods.iter().any(|it| it.1 == "CloudProvider"));
    for (role, channel) in &callers {
        for (package, service, method) in &methods {
            let refusal = call(channel, &format!("/{package}.{service}/{method}")).err();
            let is_unknown = |it: &tonic::Status| {
                it.code() == Code::Unimplemented
                    && (*service != "CloudProvider" || it.message().contains("that call"))
            };
            assert!(!refusal.as_ref().is_some_and(is_unknown), "{service}/{method}");
            let turned_away = refusal.is_some_and(|it| {
                it.code() == Code::Unauthenticated
                    || it.message().contains("may not make this call")
            });
            assert_eq!(
                !turned_away,
                allowed(service, method).contains(role),
                "{role} calling {service}/{method}"
            );
        }
        assert_eq!(
            call(channel, "/drover.v1.Admin/Unknown").unwrap_err().code(),
            Code::Unimplemented
        );
    }
}

#[test]
fn a_node_cannot_speak_for_another_and_a_foreign_certificate_is_refused() {
    let (ours, theirs) = (coordinator(), coordinator());
    let mut w1 = AgentClient::new(connect(&enroll(&ours, "w1")));
    enroll(&ours, "w2");
    let refusal = RUNTIME.block_on(w1.session(tokio_stream::once(hello("w2")))).unwrap_err();
    assert_eq!(
        (refusal.code(), &ours.node("w2")["connected"]),
        (Code::PermissionDenied, &false.into())
    );
    RUNTIME.block_on(w1.session(tokio_stream::once(hello("w1")))).unwrap();

    let (admin, foreign) =
        (ours.credentials("data/admin.yaml"), theirs.credentials("data/admin.yaml"));
    let their_key =
        Credentials { certificate: foreign.certificate, key: foreign.key, ..admin.clone() };
    let outcome = RUNTIME.block_on(dial(&their_key, Patience::COMMAND));
    assert!(matches!(outcome, Err(DialError::Rejected(_))), "{outcome:?}");
    ours.drover(&["status", "--server", &theirs.address])
        .exits(1)
        .says(&["not this cluster's coordinator"]);
}

#[test]
fn a_token_reaches_only_what_it_was_made_for() {
    let coordinator = coordinator();
    let pools = "[{name: control, roles: [control-plane], nodes: [cp]}, {name: db, nodes: [db1]}, {name: web}]";
    coordinator
        .apply(&format!("apiVersion: drover/v1\nkind: Cluster\nname: c\npools: {pools}"))
        .ok();
    let join = |name, options: &[&str]| {
        RUNTIME
            .block_on(Agent::new(name).join(&coordinator.address, &coordinator.token(options)))
            .map_err(|it| it.to_string())
    };
    assert!(join("db1", &["--pool", "web"]).unwrap_err().contains("pool db lists"));
    assert!(join("cp", &[]).unwrap_err().contains("--node cp"));
    assert!(join("x", &["--pool", "control"]).unwrap_err().contains("--node x"));
    assert!(join("y", &["--node", "z"]).unwrap_err().contains("is for the node z"));
    join("cp", &["--node", "cp"]).unwrap();
    join("any", &["--pool", "web"]).unwrap();
    assert_eq!(coordinator.node("any")["pool"], "web");
    assert!(join("cp", &[]).unwrap_err().contains("already enrolled"));
}

#[test]
fn revoking_ends_open_streams_and_a_lost_admin_gets_back_in() {
    let coordinator = coordinator();
    let agents = fleet::start(&coordinator, 1);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer"]).ok();
    coordinator.drover(&["user", "list"]).ok().says(&["reader", "viewer"]);
    let as_reader = |arguments: &[&str]| {
        coordinator.spawn(&[arguments, &["--config", "reader.yaml"]].concat(), "")
    };
    as_reader(&["token", "create"]).wait().exits(1).says(&["role viewer"]);
    let following = as_reader(&["events", "--follow"]);
    eventually("the stream is open", 20, || {
        following.so_far().stdout.contains("added the viewer reader")
    });
    coordinator.drover(&["user", "revoke", "reader", "--yes"]).ok();
    following.wait().exits(1).says(&["have been revoked"]);
    coordinator.drover(&["user", "add", "reader", "--role", "viewer", "--out", "again.yaml"]).ok();
    as_reader(&["status"]).wait().exits(1).says(&["have been revoked"]);

    coordinator.drover(&["node", "remove", "w1", "--yes"]).ok();
    eventually("its stream has ended", 20, || {
        agents[0].fault().is_some_and(|fault| fault.contains("is revoked"))
    });

    let (file, stolen) =
        (coordinator.data().join("admin.yaml"), coordinator.folder.path().join("stolen.yaml"));
    std::fs::rename(&file, stolen).unwrap();
    eventually("admin.yaml is back", 20, || file.exists());
    coordinator.drover(&["user", "revoke", "admin", "--yes"]).ok();
    coordinator
        .drover(&["status", "--config", "stolen.yaml"])
        .exits(1)
        .says(&["have been revoked"]);
    eventually("the new admin.yaml works", 20, || coordinator.drover(&["status"]).code == Some(0));
}
