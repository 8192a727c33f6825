//! Runs that are cut short, aimed wrongly or overheard. The tools and the coordinator are real, and the hosts are not.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use drover_tests::fleet::{Agent, RUNTIME};
use drover_tests::terraform::Module;
use drover_tests::{Background, Coordinator, binary, eventually, run};
use nix::sys::signal::Signal;

use crate::terraform_owners::{pool, start};

#[test]
fn no_other_cluster_is_ever_changed() {
    let ((own, agents), (other, _)) = (start(1), start(1));
    let mut module = Module::new("tofu", &other);
    let aimed = |config: &str, tier| {
        format!(
            "resource \"terraform_data\" \"path\" {{\n input = {:?}\n}}\nprovider \"drover\" {{\n config = {config}\n}}\n{}",
            own.data().join("admin.yaml"),
            pool("web", "web", "w1", tier, "")
        )
    };
    module.write(&aimed("\"\"", "a")).try_apply().exits(1).says(&["`config` is empty"]);
    module.write(&aimed("\"missing.yaml\"", "a")).try_apply().exits(1).says(&["missing.yaml"]);
    module.write(&aimed("terraform_data.path.output", "a")).apply();
    module.write(&pool("web", "web", "w1", "b", ""));
    for command in
        [&["apply"][..], &["apply", "-refresh=false"], &["destroy"], &["destroy", "-refresh=false"]]
    {
        module
            .run(&[command, &["-auto-approve"]].concat())
            .exits(1)
            .says(&["belongs to the cluster"]);
    }
    assert_eq!((other.outcomes().len(), agents[0].label("tier")), (0, Some("a".into())));
    module.config = own.data().join("admin.yaml");
    module.apply();
}

#[test]
fn a_retry_after_a_timeout_or_an_interrupt_rejoins_the_rollout() {
    for program in ["tofu", "terraform"] {
        let (coordinator, agents) = start(2);
        let module = Module::new(program, &coordinator);
        let slow = |team: &str, patience: &str| {
            format!(
                r#"resource "drover_node_pool" "web" {{
  name     = "web"
  nodes    = ["w1", "w2"]
  settings = {{ rollout = {{ soak = "8s" }} }}
  taint {{
    key    = "{team}"
    effect = "NoSchedule"
  }}
  timeouts {{
    create = "{patience}"
  }}
}}"#
            )
        };
        let trials = || Vec::from_iter(agents.iter().map(|it| it.host.trials.load(SeqCst)));
        module.write(&slow("a", "2s")).try_apply().exits(1).says(&["has not ended in 2s"]);
        module.write(&slow("a", "5m")).apply();
        assert_eq!((trials(), coordinator.outcomes()), (vec![1, 1], vec!["completed".into()]));

        let applying = module.write(&slow("b", "5m")).spawn(&["apply", "-auto-approve"]);
        eventually("the canary has it", 60, || trials() == [2, 1]);
        applying.signal(Signal::SIGINT);
        applying.wait().exits(1);
        module.apply();
        assert_eq!((trials(), coordinator.outcomes()), (vec![2, 2], vec!["completed".into(); 2]));
    }
}

fn token_in(text: &str) -> &str {
    text.split(['\'', '\n']).find(|it| it.starts_with("drover1")).unwrap()
}

#[test]
fn tokens_stay_out_of_the_state_and_no_plan_ends_one() {
    for program in ["tofu", "terraform"] {
        let coordinator = Coordinator::start("127.0.0.1", &[]);
        let module = Module::new(program, &coordinator);
        let ephemeral = pool("web", "web", "w1", "a", "")
            + r#"ephemeral "drover_token" "one" {
  pool = drover_node_pool.web.name
}
ephemeral "drover_cloud_init" "one" {
  pool = drover_node_pool.web.name
}
resource "terraform_data" "machine" {
  provisioner "local-exec" {
    command     = "printenv TOKEN >token; printenv DATA >user-data"
    environment = { TOKEN = ephemeral.drover_token.one.token, DATA = ephemeral.drover_cloud_init.one.user_data }
  }
}
"#;
        module.write(&ephemeral).apply();
        assert!(!module.state().contains("drover1"));

        let stored =
            "resource \"drover_cloud_init\" \"stored\" {\n pool = drover_node_pool.web.name\n}";
        module.write(&(ephemeral + stored)).apply();
        let read = |name| std::fs::read_to_string(module.folder.path().join(name)).unwrap();
        let user_data = module.stored("stored")["user_data"].as_str().unwrap().to_owned();
        for (at, text) in [read("token"), read("user-data"), user_data].iter().enumerate() {
            let join = |name: &str| {
                RUNTIME.block_on(Agent::new(name).join(&coordinator.address, token_in(text)))
            };
            join(&format!("new{at}")).unwrap();
            assert!(join("second").is_err());
        }
        assert!(!module.run(&["plan"]).ok().stdout.contains("# drover_cloud_init.stored"));
        let within = jiff::Timestamp::now() + std::time::Duration::from_mins(31);
        let unused = coordinator.drover(&["token", "list", "-o", "json"]).json();
        let ends = Vec::from_iter(
            unused.as_array().unwrap().iter().map(|it| it["expires"].as_str().unwrap()),
        );
        assert!(
            !ends.is_empty()
                && ends.iter().all(|it| it.parse::<jiff::Timestamp>().unwrap() < within)
        );
    }
}

#[test]
fn no_other_user_can_call_the_provider() {
    let mut command = Command::new(binary("terraform-provider-drover"));
    let provider = Background::start(command.env("TF_PLUGIN_MAGIC_COOKIE", "any"), "");
    eventually("it names its socket", 30, || provider.so_far().stdout.ends_with('\n'));
    let socket = std::path::PathBuf::from(provider.so_far().stdout.split('|').nth(3).unwrap());
    let call = |user| {
        let mut curl = Command::new("curl");
        curl.args([
            "--disable",
            "--silent",
            "--fail",
            "--max-time",
            "10",
            "--http2-prior-knowledge",
            "--unix-socket",
        ]);
        run(curl.arg(&socket).arg("http://localhost/tfplugin6.Provider/StopProvider").uid(user), "")
            .code
    };
    assert_eq!(call(0), Some(0));
    assert_eq!(call(65534), Some(7));
    for path in [socket.parent().unwrap(), &socket] {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    assert_ne!(call(65534), Some(0));
    std::fs::remove_dir_all(socket.parent().unwrap()).unwrap();
}
